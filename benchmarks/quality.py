"""Evaluate checkpoints on labeled CSV files, with peers that are trained on the same rows.

The peers use the training rows of the first checkpoint.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import peers
from equal_error_rate import compute_eer, compute_eer_interval
from obfuscations import HAM_OBFUSCATIONS, SPAM_OBFUSCATIONS
from timing import print_table_header, print_table_row

from spamsift import Classifier
from spamsift.arrays import FloatArray

type Scorer = Callable[[list[str]], FloatArray]  # a score above 0 means spam

VERDICT_VALUES = ["spam", "allow", "review", "block", "advert", "scam"]


def read_texts_by_label(path: Path) -> dict[str, list[str]]:
    """The texts are in the column `text`, or else in the column with the most characters."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    column = "text" if "text" in table else table.map(len).sum().idxmax()
    return {label: rows[column].tolist() for label, rows in table.groupby("label")}


def read_text_sets(paths: list[Path], label: str) -> list[list[str]]:
    return [sets[label] for sets in map(read_texts_by_label, paths) if label in sets]


def report_eer(scorers: dict[str, Scorer], paths: list[Path]) -> None:
    print_table_header("Equal error rate", "Model", "EER", "95% interval")
    for name, compute_scores in scorers.items():
        score_sets = [
            [compute_scores(texts) for texts in read_text_sets(paths, label)]
            for label in ("ham", "spam")
        ]
        lower, upper = compute_eer_interval(*score_sets)
        print_table_row([name, f"{compute_eer(*score_sets):.1%}", f"{lower:.1%} to {upper:.1%}"])


def report_verdicts(name: str, classifier: Classifier, paths: list[Path]) -> None:
    print_table_header(f"Verdicts of {name}", "Set", "Rows", *VERDICT_VALUES)
    for path in paths:
        for label, texts in read_texts_by_label(path).items():
            counts = Counter(
                value
                for verdict in classifier.examine_many(texts)
                for value in (verdict.label, verdict.kind, verdict.action)
            )
            rates = [f"{counts[value] / len(texts):.1%}" for value in VERDICT_VALUES]
            print_table_row([f"{path.name}: {label}", len(texts), *rates])


def report_obfuscations(
    name: str, classifier: Classifier, paths: list[Path], sample_size: int
) -> None:
    column_names = ("Label", "Obfuscation", "Accuracy", "Points lost", "allow")
    print_table_header(f"Robustness of {name}", *column_names)
    for label, obfuscations in (("spam", SPAM_OBFUSCATIONS), ("ham", HAM_OBFUSCATIONS)):
        rng, accuracies = Random(0), {}
        texts = [text for text_set in read_text_sets(paths, label) for text in text_set]
        texts = rng.sample(texts, min(sample_size, len(texts)))
        for obfuscation, transform in ({"none": lambda text, _: text} | obfuscations).items():
            verdicts = classifier.examine_many([transform(text, rng) for text in texts])
            accuracy = accuracies[obfuscation] = np.mean([v.label == label for v in verdicts])
            points_lost = 100 * (accuracies["none"] - accuracy)
            allow_rate = np.mean([verdict.action == "allow" for verdict in verdicts])
            print_table_row(
                [label, obfuscation, f"{accuracy:.1%}", f"{points_lost:.1f}", f"{allow_rate:.1%}"]
            )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+", help="directories, or builtin")
    parser.add_argument("--peers", nargs="+", choices=peers.PEER_NAMES, default=[])
    for flag, description in (
        ("--eer", "the sets of the equal error rate; each label of a file is one set"),
        ("--files", "the sets whose verdicts are counted"),
        ("--obfuscate", "the sets whose samples are obfuscated"),
    ):
        parser.add_argument(flag, type=Path, nargs="+", metavar="CSV", help=description)
    parser.add_argument("--sample-size", type=int, default=160, help="per label, for --obfuscate")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    classifiers = {checkpoint: Classifier.load(checkpoint) for checkpoint in args.checkpoints}
    if args.eer:
        scorers = {name: classifier.compute_log_odds for name, classifier in classifiers.items()}
        first_directory = classifiers[args.checkpoints[0]].directory
        for name in args.peers:
            scorers[name] = peers.train_peer(name, first_directory).compute_scores
        report_eer(scorers, args.eer)
    for name, classifier in classifiers.items():
        if args.files:
            report_verdicts(name, classifier, args.files)
        if args.obfuscate:
            report_obfuscations(name, classifier, args.obfuscate, args.sample_size)


if __name__ == "__main__":
    main()
