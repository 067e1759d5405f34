"""The CLI: cold-start latency for one message, and throughput on files."""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

from spamsift import Classifier
from timing import (
    CLI_COMMAND,
    TEXTS_PER_LONG_MESSAGE,
    TrainedPeer,
    generate_unique_texts,
    measure_command,
    print_table_header,
    print_table_row,
    time_call,
)

PIPELINE_SCRIPT = (
    "from transformers import pipeline; print(pipeline('text-classification', {!r})('hi'))"
)
SVM_SCRIPT = "import pickle; print(pickle.load(open({!r}, 'rb')).predict(['hi']))"
FASTTEXT_SCRIPT = "import fasttext; print(fasttext.load_model({!r}).predict(['hi']))"
# The first text exits early. The second runs the full model.
COLD_START_TEXTS = {
    "chat": "see you at six",
    "notice": "Your licence expires soon. Renew at ab-permits.org/r",
}


def build_classify_command(classifier: Classifier) -> list[object]:
    return [*CLI_COMMAND, "classify", "--checkpoint", classifier.directory]


def measure_cold_start(
    classifiers: dict[str, Classifier],
    linear_peers: dict[str, TrainedPeer],
    distilbert_directory: Path,
    work_directory: Path,
) -> None:
    svm_path, fasttext_path = work_directory / "svm", work_directory / "fasttext"
    svm_path.write_bytes(pickle.dumps(linear_peers["Character SVM"].classifier.model))
    linear_peers["fastText"].classifier.model.save_model(str(fasttext_path))
    scripts = {
        "transformers pipeline": PIPELINE_SCRIPT.format(str(distilbert_directory)),
        "Character SVM": SVM_SCRIPT.format(str(svm_path)),
        "fastText": FASTTEXT_SCRIPT.format(str(fasttext_path)),
    }
    commands = {name: [sys.executable, "-c", script] for name, script in scripts.items()}
    for name, classifier in classifiers.items():
        for workload, text in COLD_START_TEXTS.items():
            commands[f"{name}, {workload}"] = [*build_classify_command(classifier), text]

    print_table_header("Cold start, one message", "Model", "Seconds", "Speedup over the pipeline")
    durations = {}
    for name, command in commands.items():
        run_command = partial(subprocess.run, command, capture_output=True, check=True)
        durations[name] = time_call(run_command, repeat_count=5)
        speedup = durations["transformers pipeline"] / durations[name]
        print_table_row([name, f"{durations[name]:.3f}", f"{speedup:.1f}×"])


def measure_file_throughput(
    classifiers: dict[str, Classifier], texts: list[str], message_count: int, work_directory: Path
) -> None:
    column_names = ("Model", "Lines", "Lines per second", "Relative to the Python API", "Peak MB")
    print_table_header("classify --input", *column_names)
    input_path = work_directory / "lines.txt"
    for name, line_count, texts_per_message in (
        ("default", 1000, 1),
        ("default", 300, TEXTS_PER_LONG_MESSAGE),
        ("packaged", 1000, 1),
        ("packaged", 1000, TEXTS_PER_LONG_MESSAGE),
        ("packaged", message_count, 1),
    ):
        classifier = classifiers[name]
        lines = generate_unique_texts(texts, line_count, texts_per_message)
        input_path.write_text("\n".join(lines), encoding="utf-8")
        usage = measure_command(*build_classify_command(classifier), "--input", input_path)
        throughput, sample = line_count / usage.seconds, lines[:10_000]
        api_throughput = len(sample) / time_call(partial(classifier.classify_many, sample))
        print_table_row(
            [
                name,
                f"{line_count:,} {'short' if texts_per_message == 1 else 'long'}",
                f"{throughput:,.0f}",
                f"{throughput / api_throughput:.0%}",
                f"{usage.peak_rss_mb:.0f}",
            ]
        )
