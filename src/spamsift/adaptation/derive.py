"""Derive a checkpoint without training the model: fit an adapter, or recalibrate thresholds."""

import logging
import shutil
from copy import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spamsift.adaptation.conflicts import log_rows, mark_conflicts
from spamsift.adaptation.fit import fit_adapter
from spamsift.checkpoint.manifest import SourceRole, read_manifest, write_manifest
from spamsift.checkpoint.output_directory import publish_directory
from spamsift.checkpoint.paths import ALL_FILES, SKETCHES_FILE
from spamsift.data.correction_log import get_latest_labels
from spamsift.data.corrections import (
    collect_adapter_examples,
    collect_given_corrections,
    find_new_corrections,
)
from spamsift.data.dataset import Dataset, DatasetSpec, exclude_adapted_messages
from spamsift.data.loading import extend_parent_dataset
from spamsift.data.message import BUILTIN_SOURCE, UCI_SOURCE, Message
from spamsift.data.provenance import save_provenance
from spamsift.data.uci import is_uci_available_locally
from spamsift.errors import SpamsiftError
from spamsift.evaluation import fpr_limit
from spamsift.evaluation.thresholds import recalibrate_policy
from spamsift.inference.adapter import NgramAdapter
from spamsift.inference.classifier import Classifier

logger = logging.getLogger(__name__)

TRAIN_ONLY_SPLIT = (1.0, 0.0, 0.0)
DEFAULT_MAX_FPR = 0.01


class DerivedCheckpoint(NamedTuple):
    parent: Classifier
    classifier: Classifier
    dataset: Dataset
    calibration_messages: list[Message]  # empty if the threshold is inherited from `parent`


def adapt_checkpoint(
    spec: DatasetSpec,
    output_directory: Path,
    split_fractions: tuple[float, ...] = TRAIN_ONLY_SPLIT,
    seed: int = 0,
    max_fpr: float | None = None,
) -> DerivedCheckpoint:
    parent = Classifier.load(spec.parent_directory)
    derived = fit_adaptation(parent, spec, split_fractions, seed, max_fpr)
    return write_derived_checkpoint(derived, output_directory)


def fit_adaptation(
    parent: Classifier,
    spec: DatasetSpec,
    split_fractions: tuple[float, ...] = TRAIN_ONLY_SPLIT,
    seed: int = 0,
    max_fpr: float | None = None,
) -> DerivedCheckpoint:
    """Fit an adapter for `parent`, in memory, on the new and all previous corrections.

    If `max_fpr` is None, the parent's limit is applied, provided that its validation rows suffice.
    """
    is_limit_required = max_fpr is not None
    if max_fpr is None:
        max_fpr = parent.manifest.max_fpr
    has_validation_source = spec.validation_location or any(
        record.role == SourceRole.VALIDATION for record in parent.manifest.sources
    )
    # These two sources are needed only to verify `max_fpr`, which does not justify a download.
    is_unused = (max_fpr is None or has_validation_source) and _has_sketches(parent)
    skipped_names = {UCI_SOURCE, BUILTIN_SOURCE} if is_unused else set()
    if not is_uci_available_locally():
        skipped_names.add(UCI_SOURCE)
    dataset = extend_parent_dataset(
        spec, SourceRole.CORRECTIONS, split_fractions, seed, skipped_names
    )
    if not collect_adapter_examples(dataset):
        raise SpamsiftError(
            "--split leaves 0 corrections in the training split; remove --split"
            if find_new_corrections(dataset)
            else "--from found 0 new corrections; pass --data with a file that was not used to "
            "train or calibrate this checkpoint"
        )
    latest_labels = get_latest_labels(dataset.correction_log)
    log_rows(
        "Another file has a newer label for these rows; append a row again to make it the newest",
        [row for row in collect_given_corrections(dataset) if latest_labels[row.id] != row.is_spam],
    )
    classifier = parent.with_adapter(refit_adapter(parent, dataset, parent.adapter))

    calibration_messages: list[Message] = []
    if max_fpr is not None:
        messages = exclude_adapted_messages(dataset.validation, classifier.adapter)
        if is_limit_required:
            fpr_limit.require_sample_size(dataset, messages, max_fpr)
        if is_limit_required or (
            dataset.is_validation_available
            and not fpr_limit.get_sample_size_error(dataset, messages, max_fpr)
        ):
            calibration_messages = fpr_limit.select_calibration_messages(dataset, messages, max_fpr)
            classifier = fpr_limit.apply_fpr_limit(classifier, calibration_messages, max_fpr)
    classifier = classifier.with_manifest(classifier.manifest.with_max_fpr(max_fpr))
    return DerivedCheckpoint(parent, classifier, dataset, calibration_messages)


def refit_adapter(
    classifier: Classifier, dataset: Dataset, previous_adapter: NgramAdapter | None
) -> NgramAdapter:
    """Fit from zero if `dataset` has all previous examples, so the result is path-independent.

    Otherwise, fit incrementally on top of `previous_adapter`.
    """
    examples, policy = collect_adapter_examples(dataset), classifier.policy
    if previous_adapter:
        # Reuse the fit's threshold, or each FPR calibration would shift the next fit's target.
        policy = replace(policy, threshold=previous_adapter.threshold)
        fingerprints = np.array([message.fingerprint for message in examples], "S16")
        previous_fingerprints = previous_adapter.examples["fingerprint"]
        if missing_count := np.isin(previous_fingerprints, fingerprints, invert=True).sum():
            logger.warning(
                f"{missing_count:,} previous corrections are in no source file, and remain in the "
                "adapter; to remove them, pass --from a checkpoint that precedes them"
            )
        if not examples:
            return previous_adapter
        if not missing_count:
            previous_adapter = None
    base_margins = classifier.compute_base_margins([message.text for message in examples])
    adapter = fit_adapter(examples, base_margins, policy, previous_adapter)
    return mark_conflicts(
        classifier.with_adapter(adapter).with_policy(policy),
        examples,
        base_margins,
        dataset.correction_log,
        previous_adapter.review_fingerprints if previous_adapter else frozenset(),
    )


def calibrate_checkpoint(
    spec: DatasetSpec, output_directory: Path, max_fpr: float | None = None
) -> DerivedCheckpoint:
    derived = fit_calibration(Classifier.load(spec.parent_directory), spec, max_fpr)
    return write_derived_checkpoint(derived, output_directory)


def fit_calibration(
    parent: Classifier, spec: DatasetSpec, max_fpr: float | None = None
) -> DerivedCheckpoint:
    """Fit the spam and action thresholds, in memory, on `spec.validation_location`."""
    source_names = {record.name for record in parent.manifest.sources}
    skipped_names = source_names if _has_sketches(parent) else set()
    dataset = extend_parent_dataset(spec, SourceRole.DATA, TRAIN_ONLY_SPLIT, 0, skipped_names)
    if not dataset.validation:
        raise SpamsiftError(
            f"the checkpoint was trained on every row of {spec.validation_location}; pass --data "
            "with a labelled random sample of other messages"
        )
    if max_fpr is None:
        ham_count = sum(not message.is_spam for message in dataset.validation)
        min_provable_fpr = fpr_limit.compute_min_provable_fpr(ham_count)
        max_fpr = max(parent.manifest.max_fpr or DEFAULT_MAX_FPR, min_provable_fpr)
    fpr_limit.require_sample_size(dataset, dataset.validation, max_fpr)
    messages = fpr_limit.select_calibration_messages(dataset, dataset.validation, max_fpr)
    probabilities = parent.compute_probabilities([message.text for message in messages])
    policy = recalibrate_policy(parent.policy, messages, probabilities, max_fpr)

    classifier = parent.with_policy(policy)
    if parent.adapter:
        classifier = classifier.with_adapter(replace(parent.adapter, threshold=policy.threshold))
    classifier = classifier.with_manifest(classifier.manifest.with_max_fpr(max_fpr))
    return DerivedCheckpoint(parent, classifier, dataset, messages)


def _has_sketches(classifier: Classifier) -> bool:
    """Format 1 stores no sketches, so they must be computed from its sources."""
    return (classifier.directory / SKETCHES_FILE).exists()


def write_derived_checkpoint(
    derived: DerivedCheckpoint, output_directory: Path
) -> DerivedCheckpoint:
    """Write the checkpoint, and return `derived` with its classifier in `output_directory`."""
    classifier, manifest = derived.classifier, derived.classifier.manifest
    with publish_directory(output_directory) as directory:
        for file_name in manifest.file_sizes.keys() & ALL_FILES:
            shutil.copyfile(classifier.directory / file_name, directory / file_name)
        if classifier.adapter:
            classifier.adapter.save(directory)
        source_records = save_provenance(derived.dataset, directory)
        write_manifest(directory, replace(manifest, sources=source_records, completed_at=None))
    classifier = classifier.with_manifest(read_manifest(output_directory), output_directory)
    return derived._replace(classifier=classifier)
