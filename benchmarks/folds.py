"""Cross-validate: for each fold, train on the other folds and the built-in corpus.

Unknown options are passed to `spamsift train`.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import peers
from timing import CLI_COMMAND

from spamsift import Classifier
from spamsift.checkpoint.paths import MANIFEST_FILE


def train_fold(table: pd.DataFrame, fold: int, work_directory: Path, options: list[str]) -> Path:
    """Return the checkpoint that holds out `fold`. An existing one is reused."""
    data_path = work_directory / f"without-{fold}.csv"
    table[table["fold"] != fold][["label", "text"]].to_csv(data_path, index=False)
    name_parts = [f"fold{fold}", *(Path(option).name.lstrip("-") for option in options)]
    checkpoint_directory = work_directory / "-".join(name_parts)
    if not (checkpoint_directory / MANIFEST_FILE).exists():
        arguments = ["--data", data_path, "--data", "builtin", "--out", checkpoint_directory]
        subprocess.run([*CLI_COMMAND, "train", *arguments, *options], stdout=sys.stderr, check=True)
    return checkpoint_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folds", type=Path, help="a CSV file with label, text and fold")
    parser.add_argument("--only", type=int, nargs="+", help="run only these folds")
    parser.add_argument("--peers", nargs="+", choices=peers.PEER_NAMES, default=[])
    parser.add_argument("--work", type=Path, default=Path("data/folds"), help="for checkpoints")
    args, training_options = parser.parse_known_args()

    args.work.mkdir(parents=True, exist_ok=True)
    table, error_counts = pd.read_csv(args.folds, keep_default_na=False), Counter()
    for fold in args.only or sorted(set(table["fold"])):
        checkpoint_directory = train_fold(table, fold, args.work, training_options)
        scorers = {"spamsift": Classifier.load(checkpoint_directory).compute_log_odds}
        for name in args.peers:
            scorers[name] = peers.train_peer(name, checkpoint_directory).compute_scores
        rows = table[table["fold"] == fold]
        for name, compute_scores in scorers.items():
            is_error = (compute_scores(rows["text"].tolist()) > 0) != (rows["label"] == "spam")
            error_counts.update((name, label) for label in rows["label"][is_error])
    for name in ["spamsift", *args.peers]:
        ham_count, spam_count = error_counts[name, "ham"], error_counts[name, "spam"]
        print(f"{name}: {ham_count + spam_count} errors ({ham_count} ham + {spam_count} spam)")


if __name__ == "__main__":
    main()
