"""Training time: the whole `train` command against the peers, on the same rows."""

from functools import partial
from itertools import islice
from pathlib import Path

import peers

from spamsift.data.dataset import Dataset
from timing import (
    CLI_COMMAND,
    TrainedPeer,
    measure_command,
    print_table_header,
    print_table_row,
    time_call,
)

WARMUP_STEP_COUNT = 5
TIMED_STEP_COUNT = 60


def time_default_training(output_directory: Path) -> float:
    usage = measure_command(*CLI_COMMAND, "train", "--device", "cpu", "--out", output_directory)
    print(
        f"Default train: {usage.seconds:.0f} s, {usage.peak_rss_mb:,.0f} MB, in {output_directory}",
        flush=True,
    )
    return usage.seconds


def train_linear_peers(dataset: Dataset) -> dict[str, TrainedPeer]:
    texts, labels = peers.get_training_rows(dataset)
    classifiers = {"Character SVM": peers.CharacterSVM(), "fastText": peers.FastText()}
    return {
        name: TrainedPeer(classifier, time_call(partial(classifier.fit, texts, labels)))
        for name, classifier in classifiers.items()
    }


def run_benchmark(
    spamsift_seconds: float | None, dataset: Dataset, linear_peers: dict[str, TrainedPeer]
) -> None:
    title = f"Training on {len(dataset.train):,} rows"
    print_table_header(title, "Model", "Seconds", "Relative to spamsift")

    def print_duration(name: str, seconds: float) -> None:
        ratio = f"{seconds / spamsift_seconds:.2f}×" if spamsift_seconds else "-"
        print_table_row([name, f"{seconds:.1f}", ratio])

    for name, peer in linear_peers.items():
        print_duration(name, peer.training_seconds)
    distilbert = peers.DistilBERT()
    steps = distilbert.iterate_training_steps(*peers.get_training_rows(dataset))
    list(islice(steps, WARMUP_STEP_COUNT))
    step_seconds = time_call(lambda: list(islice(steps, TIMED_STEP_COUNT))) / TIMED_STEP_COUNT
    print_duration(
        f"DistilBERT, training steps only, extrapolated from {TIMED_STEP_COUNT}",
        step_seconds * distilbert.step_count,
    )
