"""Simulate active learning, and measure the adapter's error rate on new and previous data.

Each file is split at random into a candidate pool, labeled in rounds, and a test half. This calls
the same functions as `pick`, `train --from` and `calibrate`, but caches the base margins.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import peers

from spamsift import Classifier
from spamsift.adaptation.active_learning import CandidatePool
from spamsift.adaptation.fit import fit_adapter
from spamsift.arrays import BoolArray, FloatArray
from spamsift.data.dataset import Dataset, exclude_adapted_messages
from spamsift.data.message import UCI_SOURCE, Message, get_spam_mask
from spamsift.data.sources import load_source
from spamsift.evaluation.fpr_limit import compute_min_ham_count, fit_fpr_threshold
from spamsift.readers.records import ReaderOptions

ROUND_COUNT = 5
LABELS_PER_ROUND = 20
MAX_FPR = 0.01


class CachedClassifier:
    """Runs the base model once on `messages`, and reuses its margins for every adapter."""

    def __init__(self, classifier: Classifier, messages: list[Message]) -> None:
        self.base_classifier, texts = classifier, get_texts(messages)
        self.margins_by_text = dict(zip(texts, classifier.compute_base_margins(texts), strict=True))

    def get_base_margins(self, messages: list[Message]) -> FloatArray:
        return np.array([self.margins_by_text[message.text] for message in messages])

    def build_adapted_classifier(self, examples: list[Message]) -> Classifier:
        adapter = fit_adapter(
            examples, self.get_base_margins(examples), self.base_classifier.policy
        )
        return self.base_classifier.with_adapter(adapter)

    def compute_error_percent(self, classifier: Classifier, messages: list[Message]) -> float:
        scores = classifier.score_margins(get_texts(messages), self.get_base_margins(messages))
        return compute_error_percent(scores.is_spam, messages)


def get_texts(messages: list[Message]) -> list[str]:
    return [message.text for message in messages]


def compute_error_percent(predicted_spam: BoolArray, messages: list[Message]) -> float:
    return 100 * float(np.mean(predicted_spam != get_spam_mask(messages)))


def split_in_half(messages: list[Message], seed: int) -> list[list[Message]]:
    permutation = np.random.default_rng(seed).permutation(len(messages))
    return [[messages[index] for index in half] for half in np.array_split(permutation, 2)]


def run_active_learning(
    cache: CachedClassifier, candidates: list[Message]
) -> tuple[list[Message], Classifier]:
    """Return the selected messages, and the classifier adapted to them."""
    messages_by_text = {message.text: message for message in candidates}
    classifier, selected_indices = cache.base_classifier, []
    pool = CandidatePool.from_texts(classifier, get_texts(candidates))
    for _ in range(ROUND_COUNT):
        distances = pool.compute_threshold_distances(classifier)
        selected_indices += pool.select_candidates(distances, LABELS_PER_ROUND, selected_indices)
        examples = [messages_by_text[pool.texts[index]] for index in selected_indices]
        classifier = cache.build_adapted_classifier(examples)
    return examples, classifier


def report_error_rates(
    cache: CachedClassifier,
    messages: list[Message],
    regression_sets: dict[str, list[Message]],
    split_count: int,
    include_peers: bool,
) -> None:
    results, base_classifier = defaultdict(list), cache.base_classifier
    for seed in range(split_count):
        candidates, test_messages = split_in_half(messages, seed)
        picked_examples, adapted_classifier = run_active_learning(cache, candidates)
        random_examples = candidates[: ROUND_COUNT * LABELS_PER_ROUND]
        unseen_messages = exclude_adapted_messages(test_messages, adapted_classifier.adapter)
        for name, classifier, scored_messages in (
            ("before", base_classifier, test_messages),
            ("picked", adapted_classifier, test_messages),
            ("picked, near-duplicates excluded", adapted_classifier, unseen_messages),
            ("random", cache.build_adapted_classifier(random_examples), test_messages),
            ("all candidates labeled", cache.build_adapted_classifier(candidates), test_messages),
        ):
            results[name].append(cache.compute_error_percent(classifier, scored_messages))
        for peer in [peers.CharacterSVM(), peers.FastText()] if include_peers else []:
            for strategy, examples in (("random", random_examples), ("picked", picked_examples)):
                peer.fit(get_texts(examples), [example.is_spam for example in examples])
                predicted_spam = peer.compute_scores(get_texts(test_messages)) > 0
                error_percent = compute_error_percent(predicted_spam, test_messages)
                results[f"{type(peer).__name__}, {strategy}"].append(error_percent)
        for name, regression_messages in regression_sets.items():
            base_error = cache.compute_error_percent(base_classifier, regression_messages)
            adapted_error = cache.compute_error_percent(adapted_classifier, regression_messages)
            results[f"error increase on {name}"].append(adapted_error - base_error)
    for name, values in results.items():
        print(f"  {name:36}{np.mean(values):5.1f}   ({min(values):.1f} to {max(values):.1f})")


def report_fpr_coverage(cache: CachedClassifier, messages: list[Message], trial_count: int) -> None:
    """Fit the `MAX_FPR` threshold on one half, and count how often it holds on the other."""
    margins = cache.get_base_margins(messages)
    scores = cache.base_classifier.score_margins(get_texts(messages), margins)
    probability_by_message = dict(zip(messages, scores.probabilities, strict=True))
    is_within_limit = []
    for seed in range(trial_count):
        calibration_messages, test_messages = split_in_half(messages, seed)
        ham_count = sum(not message.is_spam for message in set(calibration_messages))
        if ham_count < compute_min_ham_count(MAX_FPR):
            continue
        calibration_probabilities, test_probabilities = (
            np.array([probability_by_message[message] for message in half])
            for half in (calibration_messages, test_messages)
        )
        threshold = fit_fpr_threshold(calibration_messages, calibration_probabilities, MAX_FPR)
        test_fpr = np.mean(test_probabilities[~get_spam_mask(test_messages)] > threshold)
        is_within_limit.append(test_fpr <= MAX_FPR)
    if is_within_limit:
        print(
            f"  the false-positive rate on the test half was at most {MAX_FPR} in "
            f"{sum(is_within_limit)} of {len(is_within_limit)} trials"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="labeled files; FILE:1,2 sets the spam labels")
    parser.add_argument(
        "--keep",
        dest="regression_locations",
        nargs="*",
        default=[],
        help="regression sets: labeled files, or uci for its test split",
    )
    parser.add_argument("--checkpoint", default="builtin", help="a checkpoint without an adapter")
    parser.add_argument("--splits", dest="split_count", type=int, default=3)
    parser.add_argument("--halvings", dest="fpr_trial_count", type=int, default=200)
    parser.add_argument("--no-peers", dest="include_peers", action="store_false")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    classifier, regression_sets = Classifier.load(args.checkpoint), {}
    for location in args.regression_locations:
        source = load_source(location, ReaderOptions())
        dataset = Dataset.from_checkpoint(classifier.directory, [source])
        messages = dataset.test if location == UCI_SOURCE else source.messages
        regression_sets[Path(location).name] = messages
    messages_by_file = {}
    for argument in args.files:
        path, _, spam_labels = argument.partition(":")
        options = ReaderOptions(spam_labels=tuple(filter(None, spam_labels.split(","))))
        messages_by_file[Path(path).name] = load_source(path, options).messages
    message_lists = (messages_by_file | regression_sets).values()
    all_messages = [message for messages in message_lists for message in messages]
    cache = CachedClassifier(classifier, all_messages)
    for file_name, messages in messages_by_file.items():
        print(f"{file_name}: error rate in percent, mean and range over {args.split_count} splits")
        report_error_rates(cache, messages, regression_sets, args.split_count, args.include_peers)
        report_fpr_coverage(cache, messages, args.fpr_trial_count)


if __name__ == "__main__":
    main()
