"""Write a trained model as a checkpoint: export, early exit, thresholds, report and manifest."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from spamsift.arrays import BoolArray
from spamsift.checkpoint.manifest import DecisionPolicy, Manifest, write_manifest
from spamsift.checkpoint.paths import EARLY_EXIT_FILE, KNOWN_WORDS_FILE, REPORT_FILE
from spamsift.data.dataset import Dataset
from spamsift.data.provenance import save_provenance
from spamsift.evaluation.evaluate import EvaluationResult, evaluate_messages
from spamsift.evaluation.fpr_limit import apply_fpr_limit, select_calibration_messages
from spamsift.evaluation.thresholds import fit_decision_policy
from spamsift.filesystem import write_atomically, write_json
from spamsift.inference.adapter import NgramAdapter
from spamsift.inference.classifier import Classifier
from spamsift.inference.onnx_model import OnnxModel
from spamsift.report.page import render_report
from spamsift.text.oov import find_common_words
from spamsift.text.tokenizer import Tokenizer
from spamsift.training.augmentation import build_epoch_examples
from spamsift.training.batches import sample_examples
from spamsift.training.config import TrainingConfig
from spamsift.training.early_exit import fit_exit_threshold, train_exit_head
from spamsift.training.export_onnx import convert_to_onnx, export_and_verify
from spamsift.training.model import SpamGPT
from spamsift.training.state import TrainingState


class TrainingResult(NamedTuple):
    classifier: Classifier
    dataset: Dataset
    evaluation: EvaluationResult  # on the test split or, if that is empty, the validation split


def write_checkpoint(
    model: SpamGPT,
    state: TrainingState,
    dataset: Dataset,
    tokenizer: Tokenizer,
    config: TrainingConfig,
    output_directory: Path,
    fit_adapter: Callable[[Classifier], NgramAdapter] | None = None,
) -> TrainingResult:
    manifest = _write_model_files(model, state, dataset, tokenizer, config, output_directory)
    train_texts = [message.text for message in dataset.train]
    min_word_count = max(2, round(len(train_texts) * config.min_word_frequency))
    known_words = find_common_words(train_texts, min_word_count)
    write_json(output_directory / KNOWN_WORDS_FILE, known_words)

    # The remaining steps run the ONNX export, so thresholds and metrics match inference.
    classifier = Classifier.from_manifest(output_directory, manifest)
    validation_texts = [message.text for message in dataset.validation]
    margins = classifier.compute_base_margins(validation_texts)
    # Fewer validation rows could not measure a rate as low as max_exit_disagreement.
    if len(validation_texts) * config.max_exit_disagreement >= 1:
        classifier = _add_early_exit(classifier, model, dataset, margins > 0, config)
    if fit_adapter:
        adapter = fit_adapter(classifier)
        adapter.save(output_directory)
        classifier = classifier.with_adapter(adapter)
        margins = adapter.adjust_margins(validation_texts, margins)
    policy = fit_decision_policy(margins, dataset.validation, frozenset(known_words), config)
    classifier = classifier.with_policy(policy)
    if max_fpr := config.max_false_positive_rate:
        calibration_messages = select_calibration_messages(dataset, dataset.validation, max_fpr)
        classifier = apply_fpr_limit(classifier, calibration_messages, max_fpr)

    evaluation = evaluate_messages(classifier, dataset.test or dataset.validation)
    predicted_labels = {verdict.label for verdict in evaluation.verdicts}
    predicts_single_label = len(predicted_labels) < len(set(evaluation.is_spam))
    manifest = replace(classifier.manifest, predicts_single_label=predicts_single_label)
    split_description = "its test split" if dataset.test else "its validation split"
    report = render_report(classifier.name, split_description, manifest, evaluation)
    write_atomically(output_directory / REPORT_FILE, report)
    write_manifest(output_directory, manifest)  # last, because it marks the run as finished
    return TrainingResult(classifier.with_manifest(manifest), dataset, evaluation)


def _write_model_files(
    model: SpamGPT,
    state: TrainingState,
    dataset: Dataset,
    tokenizer: Tokenizer,
    config: TrainingConfig,
    output_directory: Path,
) -> Manifest:
    """Write the vocabulary, provenance, weights and graph. Return an uncalibrated manifest."""
    tokenizer.save(output_directory)
    source_records = save_provenance(dataset, output_directory)
    examples = sample_examples(
        dataset.validation, config.activation_sample_size, tokenizer, config.seed
    )
    export_summary = export_and_verify(
        model.cpu().eval(), output_directory, examples, config.compact
    )
    # A checkpoint stores no absolute path.
    base_name = Path(config.base).name if Path(config.base).is_dir() else config.base
    return Manifest(
        model_config=msgspec.to_builtins(model.config),
        classes=model.classes,
        tokenizer_config=tokenizer.config,
        policy=DecisionPolicy(),
        training_config=msgspec.to_builtins(replace(config, base=base_name)),
        sources=source_records,
        history=msgspec.to_builtins(state.history),
        best_epoch=state.best_epoch,
        export_summary=export_summary,
        notes=dataset.notes,
        origin_description=dataset.origin_description,
    )


def _add_early_exit(
    classifier: Classifier,
    model: SpamGPT,
    dataset: Dataset,
    predicted_spam: BoolArray,
    config: TrainingConfig,
) -> Classifier:
    """Train the exit head, and fit its threshold to the GPT's validation `predicted_spam`."""
    build_examples = partial(
        build_epoch_examples, dataset.train, classifier.tokenizer, model.classes, config
    )
    exit_path = classifier.directory / EARLY_EXIT_FILE
    write_atomically(exit_path, convert_to_onnx(train_exit_head(model, build_examples, config)))
    exit_model = OnnxModel(exit_path, model.pad_id)
    validation_texts = [message.text for message in dataset.validation]
    exit_margins = classifier.with_model(exit_model, None).compute_base_margins(validation_texts)
    threshold = fit_exit_threshold(exit_margins, predicted_spam, config)
    manifest = replace(classifier.manifest, exit_thresholds=(threshold, None))
    return classifier.with_manifest(manifest).with_model(classifier.model, exit_model)
