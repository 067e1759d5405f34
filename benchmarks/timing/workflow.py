"""End-to-end time and peak memory of the other commands, on the packaged model."""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from spamsift.data.message import Message
from timing import (
    CLI_COMMAND,
    generate_unique_texts,
    measure_command,
    print_table_header,
    print_table_row,
)

DASK_SCRIPT = Path(__file__).parents[2] / "scripts/score_dask.py"
RULES_TOML = "[allow]\npatterns = ['code is \\d+']\n[block]\npatterns = ['(?i)jackpot']\n"
CHECKPOINT_OPTION = ["--checkpoint", "builtin"]
SMALL_ROW_COUNT = 500


def run_benchmark(messages: list[Message], message_count: int, work_directory: Path) -> None:
    def print_usage_row(title: str, row_count_cell: str, command: list[object]) -> None:
        usage = measure_command(*command)
        print_table_row(
            [f"`{title}`", row_count_cell, f"{usage.seconds:.1f}", f"{usage.peak_rss_mb:.0f}"]
        )

    print_table_header("Other commands", "Command", "Rows", "Seconds", "Peak MB")
    for row_count in (SMALL_ROW_COUNT, message_count // 20):
        with tempfile.TemporaryDirectory(dir=work_directory) as directory:
            for title, command in prepare_commands(messages, row_count, Path(directory)).items():
                print_usage_row(title, f"{row_count:,}", command)
    with tempfile.TemporaryDirectory(dir=work_directory) as directory:
        command = [*CLI_COMMAND, "export", *CHECKPOINT_OPTION, "--out", Path(directory, "export")]
        print_usage_row("export", "", command)


def prepare_commands(
    messages: list[Message], row_count: int, directory: Path
) -> dict[str, list[object]]:
    """Write the input files into `directory`, and return each command by its title."""
    rows = []
    for label, count in (("ham", row_count - row_count // 8), ("spam", row_count // 8)):
        texts = [message.text for message in messages if message.label == label]
        rows += [(label, text) for text in generate_unique_texts(texts, count)]
    input_path, rules_path = directory / "input.csv", directory / "rules.toml"
    pd.DataFrame(rows, columns=["label", "text"]).to_csv(input_path, index=False)
    rules_path.write_text(RULES_TOML, encoding="utf-8")
    input_options = [*CHECKPOINT_OPTION, "--input", input_path]
    data_options = [*CHECKPOINT_OPTION, "--data", input_path]
    adapter_options = ["--from", "builtin", "--data", input_path]
    arguments = {
        "classify --output out.csv": [
            "classify",
            *input_options,
            "--output",
            directory / "out.csv",
        ],
        "classify --rules": ["classify", *input_options, "--rules", rules_path],
        "evaluate": ["evaluate", *data_options],
        "pick": ["pick", *input_options, "--output", directory / "picks.csv"],
        "calibrate": ["calibrate", *data_options, "--out", directory / "calibrated"],
        "train --from": ["train", *adapter_options, "--out", directory / "adapted"],
    }
    if row_count <= SMALL_ROW_COUNT:  # --explain runs the model once per word
        arguments["classify --explain"] = ["classify", *input_options, "--explain"]
    commands = {title: [*CLI_COMMAND, *values] for title, values in arguments.items()}
    dask_arguments = [input_path, directory / "scored", *CHECKPOINT_OPTION]
    return commands | {"score_dask.py": [sys.executable, DASK_SCRIPT, *dask_arguments]}
