"""Plant ten campaigns in generated traffic, and measure whether `spamsift campaigns` finds them.

    python benchmarks/campaigns.py --rows 10000 100000

The background is model-written: each message joins the halves of two built-in messages, except
for a fifth that are built-in templates with new slot values, which form groups of their own.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from string import ascii_lowercase, digits

from spamsift.data.builtin import load_builtin_messages
from spamsift.data.templates import fill_template

# Each template, with its number of messages.
PLANTED_CAMPAIGNS = {
    "{name}, your ferry crossing on the {number}th is unpaid. Avoid the surcharge: {link}": 500,
    "Hi {name}! The orchard co-op owes you a ${number} dividend, collect it at {link}": 350,
    "Locker {number} will be emptied tonight unless you extend the rental: {link}": 250,
    "{name}, we liked your CV. Rate podcasts from home for ${number} a day, reply OK": 150,
    "Your pet's microchip record lapses in {number} hours. Keep it listed: {link}": 100,
    "Tu medidor de gas {number} necesita una revisión urgente, agenda aquí {link}": 70,
    "Boiler grant approved for {name}. Ring 0800{number} before Friday to keep it": 50,
    "Ваш абонемент в бассейн заблокирован, {name}. Восстановите доступ: {link}": 35,
    "{name}, a choir bursary of {number} is waiting. Sign here {link}": 25,
    "Unclaimed luggage sale ends soon {link}": 20,
}
PLANTED_ROW_COUNT = sum(PLANTED_CAMPAIGNS.values())
NAMES = ["Ada", "Bogdan", "Chiara", "Dev", "Eleni", "Farid", "Gwen", "Hiro", "Imani", "Joaquin"]
SENDER_COUNT, DOMAIN_COUNT = 15, 5  # per planted campaign
START_DATE = datetime(2026, 1, 1, tzinfo=UTC)

type TrafficRow = tuple[datetime, str, str]  # date, sender, text


def generate_token(rng: Random) -> str:
    return "".join(rng.choices(ascii_lowercase + digits, k=9))


def generate_campaign(template: str, row_count: int, rng: Random) -> list[TrafficRow]:
    senders = [f"+1555{rng.randrange(10**7):07}" for _ in range(SENDER_COUNT)]
    domains = [f"{generate_token(rng)}.example" for _ in range(DOMAIN_COUNT)]
    start_date = START_DATE + timedelta(days=rng.randrange(27))
    return [
        (
            start_date + timedelta(minutes=rng.randrange(3 * 24 * 60)),
            senders[index % SENDER_COUNT],
            template.format(
                name=rng.choice(NAMES),
                number=rng.randrange(10, 999),
                link=f"https://{rng.choice(domains)}/{generate_token(rng)}",
            ),
        )
        for index in range(row_count)
    ]


def generate_background(row_count: int, rng: Random) -> list[TrafficRow]:
    messages = load_builtin_messages()
    rows = []
    for index in range(row_count):
        if index % 5 == 0:
            text = fill_template(rng.choice(messages).template, rng)
        else:
            first, second = (message.text for message in rng.sample(messages, 2))
            text = f"{first[: len(first) // 2]} {second[len(second) // 2 :]}"
        date = START_DATE + timedelta(seconds=rng.randrange(30 * 24 * 3600))
        rows.append((date, f"+1555{rng.randrange(10**7):07}", text))
    return rows


def measure_campaigns(row_count: int, checkpoint: str, input_path: Path) -> list[object]:
    rng = Random(0)
    planted = [generate_campaign(*item, rng) for item in PLANTED_CAMPAIGNS.items()]
    rows = [row for campaign in planted for row in campaign]
    rows += generate_background(row_count - PLANTED_ROW_COUNT, rng)
    with input_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("date", "sender", "text"), *sorted(rows)])

    command = [sys.executable, "-m", "spamsift", "campaigns", "--json", "--checkpoint", checkpoint]
    start_time = time.perf_counter()
    with subprocess.Popen([*command, "--input", input_path], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        raise SystemExit(f"{command} failed")
    campaigns = json.loads(output)["campaigns"]

    # A planted campaign is found if it is one group, with its exact size and sender count.
    found_count = 0
    for planted_rows in planted:
        texts = {text for _, _, text in planted_rows}
        groups = [
            (campaign["count"], campaign["sender_count"])
            for campaign in campaigns
            if campaign["example"] in texts
        ]
        found_count += groups == [(len(planted_rows), SENDER_COUNT)]
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [
        f"{row_count:,}",
        found_count,
        f"{len(campaigns):,}",
        f"{seconds:.1f}",
        peak_bytes // 10**6,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--checkpoint", default="builtin")
    arguments = parser.parse_args()
    if min(arguments.rows) < PLANTED_ROW_COUNT:
        parser.error(f"--rows must be at least {PLANTED_ROW_COUNT}")
    print("| Messages | Planted campaigns found, of 10 | All campaigns | Seconds | Peak MB |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        for row_count in arguments.rows:
            cells = measure_campaigns(row_count, arguments.checkpoint, Path(directory, "in.csv"))
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
