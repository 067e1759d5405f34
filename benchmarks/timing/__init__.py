"""Timers, input generators and table output that the speed benchmarks share."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from spamsift.data.dataset import Dataset
from spamsift.data.message import Message, prefer_real_messages
from spamsift.data.sources import load_source
from spamsift.labels import Kind
from spamsift.readers.records import ReaderOptions

CLI_COMMAND = [sys.executable, "-m", "spamsift"]
TEXTS_PER_LONG_MESSAGE = 5


class ResourceUsage(NamedTuple):
    seconds: float
    peak_rss_mb: float


class TrainedPeer(NamedTuple):
    classifier: Any
    training_seconds: float


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the minimum duration of `repeat_count` calls, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_command(*command: object) -> ResourceUsage:
    start_time, peak_rss = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_rss = max(peak_rss, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} failed with exit code {process.returncode}")
    return ResourceUsage(time.perf_counter() - start_time, peak_rss / 1e6)


def generate_unique_texts(texts: list[str], count: int, texts_per_message: int = 1) -> list[str]:
    """Return `count` unique texts. Each joins `texts_per_message` texts and replaces one word."""
    rng = random.Random(count)
    all_words = [word for text in texts for word in text.split()]
    unique_texts: dict[str, None] = {}
    while len(unique_texts) < count:
        words = " ".join(rng.choices(texts, k=texts_per_message)).split()
        words[rng.randrange(len(words))] = rng.choice(all_words)
        while " ".join(words) in unique_texts:  # a small dataset has too few replacements
            words.append(rng.choice(all_words))
        unique_texts[" ".join(words)] = None
    return list(unique_texts)


def load_workloads(dataset: Dataset, notice_paths: list[Path]) -> dict[str, list[Message]]:
    """Return held-out messages by workload. Training rows would inflate the early exit rate."""
    file_notices = [
        message
        for path in notice_paths
        for message in load_source(str(path), ReaderOptions()).messages
    ]
    test_notices = [message for message in dataset.test if message.kind in (Kind.NOTICE, Kind.SCAM)]
    return {"chat": prefer_real_messages(dataset.test), "notices": file_notices or test_notices}


def print_table_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table_header(title: str, *column_names: str) -> None:
    print(f"\n## {title}\n")
    print_table_row(column_names)
    print_table_row(["---"] * len(column_names))
