"""Build a `Dataset` from a `DatasetSpec`: load its sources and assign their rows to splits."""

import logging
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from spamsift.checkpoint.manifest import SourceRole, read_manifest
from spamsift.data.corrections import find_new_corrections, record_corrections
from spamsift.data.dataset import Dataset, DatasetSpec
from spamsift.data.message import BUILTIN_SOURCE
from spamsift.data.provenance import SeenIndex
from spamsift.data.sources import disambiguate_names, load_source, reload_sources
from spamsift.data.splits import (
    Split,
    assign_splits,
    balance_labels,
    log_duplicates,
)
from spamsift.data.uci import DownloadError
from spamsift.errors import SpamsiftError
from spamsift.labels import Label

logger = logging.getLogger(__name__)

BUILTIN_ONLY_NOTE = "Trained on builtin alone, which is model-written: the uci download failed."


def load_dataset(
    spec: DatasetSpec,
    default_locations: Sequence[str],
    split_fractions: Sequence[float],
    seed: int,
    balance: bool = False,
) -> Dataset:
    """Load and split the sources of a new model."""
    if split_fractions[1] == 0 and not spec.validation_location:
        raise SpamsiftError(
            "--split leaves no validation rows; increase its second value, or pass --val-data"
        )
    try:
        locations = dict.fromkeys(spec.locations or default_locations)
        dataset = Dataset(
            [load_source(location, spec.reader_options) for location in locations], {}
        )
    except DownloadError as error:
        if spec.locations or BUILTIN_SOURCE not in default_locations:
            raise
        logger.warning(f"Training on builtin alone, because {error}")
        source = load_source(BUILTIN_SOURCE, spec.reader_options)
        dataset = Dataset([source], {}, [BUILTIN_ONLY_NOTE])
    dataset = _add_validation_source(dataset, spec)
    dataset = _split_dataset(dataset, spec, split_fractions, seed, balance)
    for split in [Split.TRAIN] if spec.validation_location else [Split.TRAIN, Split.VALIDATION]:
        present_labels = {message.label for message in dataset.get_split(split)}
        for label in Label:
            if label not in present_labels:
                raise SpamsiftError(
                    f"the {split} split would contain no {label}; provide at least "
                    f"{np.count_nonzero(split_fractions)} {label} messages that are not "
                    "near-duplicates, or add --data builtin"
                )
    return dataset


def extend_parent_dataset(
    spec: DatasetSpec,
    role: SourceRole,
    split_fractions: Sequence[float],
    seed: int,
    skipped_names: Container[str] = (),
) -> Dataset:
    """Reload the dataset of `spec.parent_directory`, and add the new sources with `role`.

    Existing rows keep their splits. The parent's sources in `skipped_names` are not read.
    """
    parent_directory, reader_options = spec.parent_directory, spec.reader_options
    assert parent_directory is not None
    records = read_manifest(parent_directory).sources
    sources, new_locations = reload_sources(
        records, parent_directory, spec.locations, reader_options, skipped_names
    )
    sources += [
        replace(load_source(location, reader_options), role=role, is_argument=True)
        for location in new_locations
    ]
    dataset = _add_validation_source(Dataset.from_checkpoint(parent_directory, sources), spec)
    if role == SourceRole.CORRECTIONS or dataset.parent_adapter:
        dataset = record_corrections(dataset)
    if role == SourceRole.CORRECTIONS and split_fractions[0] == 1:
        # Train on every correction, even if the parent held out a row with the same fingerprint.
        for message in find_new_corrections(dataset):
            dataset.assignment[message.fingerprint] = Split.TRAIN
    # A near-duplicate of a row that the parent has seen must not become a test row.
    new_messages = [
        message for message in dataset.messages if message.fingerprint not in dataset.assignment
    ]
    holdout_candidates = [
        message
        for message in new_messages
        if message.is_real or message.source == spec.validation_location
    ]
    unseen_fingerprints = {
        message.fingerprint for message in SeenIndex(dataset).filter_unseen(holdout_candidates)
    }
    train_assignment = {
        message.fingerprint: Split.TRAIN
        for message in new_messages
        if message.fingerprint not in unseen_fingerprints
    }
    dataset = replace(dataset, assignment=dataset.assignment | train_assignment)
    return _split_dataset(dataset, spec, split_fractions, seed)


def _add_validation_source(dataset: Dataset, spec: DatasetSpec) -> Dataset:
    """Prepend the --val-data source, replacing an earlier validation source of the same name."""
    if not spec.validation_location:
        return dataset
    new_source = load_source(spec.validation_location, spec.reader_options)
    other_sources = [
        source
        for source in dataset.sources
        if (source.role, source.name) != (SourceRole.VALIDATION, new_source.name)
    ]
    validation_source = replace(new_source, role=SourceRole.VALIDATION)
    return replace(dataset, sources=[validation_source, *other_sources])


def _split_dataset(
    dataset: Dataset,
    spec: DatasetSpec,
    split_fractions: Sequence[float],
    seed: int,
    balance: bool = False,
) -> Dataset:
    sources, fixed_assignment = disambiguate_names(dataset.sources), dataset.assignment
    if spec.validation_location:
        fingerprints = (message.fingerprint for message in sources[0].messages)
        fixed_assignment = dict.fromkeys(fingerprints, Split.VALIDATION) | fixed_assignment
        train_fraction, validation_fraction, test_fraction = split_fractions
        split_fractions = (train_fraction + validation_fraction, 0, test_fraction)
    dataset = replace(dataset, sources=sources)
    messages = dataset.messages
    if not messages:
        return dataset
    log_duplicates(dataset.merged_messages, messages)
    if balance:
        assigned_messages = [
            message for message in messages if message.fingerprint in fixed_assignment
        ]
        unassigned_messages = [
            message for message in messages if message.fingerprint not in fixed_assignment
        ]
        messages = assigned_messages + balance_labels(unassigned_messages, seed)
    assignment = assign_splits(messages, split_fractions, seed, fixed_assignment)
    dataset = replace(dataset, assignment=assignment)
    split_sizes = [f"{len(dataset.get_split(split)):,} {split}" for split in Split]
    logger.info(f"Split: {', '.join(split_sizes)}")
    return dataset
