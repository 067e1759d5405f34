"""Print the progress and the results of a training run, for `train` and `distill`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from spamsift.arrays import BoolArray
from spamsift.checkpoint.paths import REPORT_FILE, RUNS_DIRECTORY, TRAINING_STATE_FILE
from spamsift.cli.summaries import format_classify_command
from spamsift.cli.terminal import print_diagnostic, quote_path
from spamsift.data.dataset import DatasetSpec
from spamsift.errors import SpamsiftError
from spamsift.evaluation.evaluate import EvaluationResult, evaluate_messages
from spamsift.evaluation.fpr_limit import format_fpr_bound, select_calibration_messages
from spamsift.inference.classifier import Classifier
from spamsift.labels import Label
from spamsift.report.formatting import format_percent
from spamsift.report.tables import format_comparison, format_evaluation
from spamsift.training.api import TrainedClassifier, execute_run
from spamsift.training.config import TrainingConfig
from spamsift.training.state import EvaluationRecord


def run_training(
    config: TrainingConfig, spec: DatasetSpec, output_directory: Path, device_name: str
) -> None:
    with print_resume_hint_on_failure(output_directory):
        result = execute_run(config, spec, output_directory, device_name, print_evaluation)
    print_training_summary(result, output_directory)


@contextmanager
def print_resume_hint_on_failure(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt, SystemExit, OSError:
        if (output_directory / TRAINING_STATE_FILE).exists():
            print_diagnostic(f"Resume with: spamsift train --resume {quote_path(output_directory)}")
        raise


def print_evaluation(record: EvaluationRecord, origin_description: str) -> None:
    position = f"Epoch {record.epoch}" if record.end_of_epoch else f"  step {record.step}"
    train, validation = record.train, record.validation
    tqdm.write(
        f"{position}: train loss {train.loss:.4f}, accuracy {train.accuracy:.2%} | "
        f"validation loss {validation.loss:.4f}, accuracy {validation.accuracy:.2%} | "
        f"over {train.rows:,} and {validation.rows:,} {origin_description}"
    )


def print_training_summary(result: TrainedClassifier, output_directory: Path) -> None:
    classifier, dataset, evaluation = result.classifier, result.dataset, result.evaluation
    split_name = "test" if dataset.test else "validation"
    print(f"\nBest epoch: {classifier.manifest.best_epoch}. On the {split_name} split:\n")
    print(format_evaluation(evaluation), end="\n\n")
    if dataset.parent_directory:
        after = evaluation.select_primary_rows()
        before = evaluate_messages(Classifier.load(dataset.parent_directory), after.messages)
        predictions = _get_spam_predictions(before), _get_spam_predictions(after)
        print(format_comparison(f"The {split_name} split", after.is_spam, *predictions))
    if notices := evaluation.notice_result:
        print(
            f"False positive rate on {len(notices.messages):,} unseen built-in codes and "
            f"notices (model-written): {format_percent(notices.metrics.false_positive_rate)}."
        )
    if max_fpr := classifier.manifest.max_fpr:
        messages = select_calibration_messages(dataset, dataset.validation, max_fpr)
        print(format_fpr_bound(messages, max_fpr, classifier.policy.threshold))
    for note in dataset.notes:
        print(note)
    _check_model_collapse(result, output_directory)
    print(f"Saved {quote_path(output_directory)}, with charts in {REPORT_FILE}. Next:")
    print(f"  {format_classify_command(output_directory)}")


def _get_spam_predictions(evaluation: EvaluationResult) -> BoolArray:
    return np.array([verdict.label == Label.SPAM for verdict in evaluation.verdicts])


def _check_model_collapse(result: TrainedClassifier, output_directory: Path) -> None:
    """Report a model that predicts a single label: as an error if it would be the default."""
    if not result.classifier.manifest.predicts_single_label:
        return
    message = (
        f"{quote_path(output_directory)} classifies every message as "
        f"{result.evaluation.verdicts[0].label}, so it is used only if --checkpoint names it; "
        "retrain with another --lr or more data"
    )
    if output_directory.resolve().parent == RUNS_DIRECTORY.resolve():
        raise SpamsiftError(message)
    print_diagnostic(message)
