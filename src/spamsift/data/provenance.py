"""Record which messages a checkpoint was trained or validated on, without storing their text."""

from copy import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spamsift.checkpoint.manifest import SourceRecord, read_manifest
from spamsift.checkpoint.paths import SKETCHES_FILE, SPLITS_FILE
from spamsift.data.correction_log import write_correction_log
from spamsift.data.dataset import Dataset, exclude_adapted_messages
from spamsift.data.message import Message
from spamsift.data.sources import reload_sources
from spamsift.data.splits import Split
from spamsift.filesystem import replace_atomically, write_json
from spamsift.readers.records import ReaderOptions
from spamsift.text.near_duplicates import compute_sketches, match_sketches


class SeenIndex:
    """The train and validation rows of a dataset and its parent checkpoint."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    @classmethod
    def from_checkpoint(cls, directory: Path) -> Self:
        return cls(Dataset.from_checkpoint(directory, sources=[]))

    def filter_unseen(self, messages: list[Message]) -> list[Message]:
        """Drop train and validation rows, adapter examples, and the near-duplicates of those."""
        if not messages:
            return []
        sketches = compute_sketches([message.canonical_text for message in messages])
        unseen_messages = []
        for message, is_match in zip(
            messages, match_sketches(sketches, self.sketches), strict=True
        ):
            split = self._dataset.assignment.get(message.fingerprint)
            if split == Split.TEST or (split is None and not is_match):
                unseen_messages.append(message)
        return exclude_adapted_messages(unseen_messages, self._dataset.parent_adapter)

    @cached_property
    def sketches(self) -> NDArray[np.void]:
        """Includes the parent's sketches, because its rows may no longer be in any source."""
        dataset, parent_sketches = self._dataset, []
        if parent_directory := dataset.parent_directory:
            if (parent_directory / SKETCHES_FILE).exists():
                parent_sketches.append(np.load(parent_directory / SKETCHES_FILE))
            elif not dataset.sources:  # format 1 stores no sketches, so reload its sources
                records = read_manifest(parent_directory).sources
                sources, _ = reload_sources(records, parent_directory, [], ReaderOptions())
                dataset = Dataset.from_checkpoint(parent_directory, sources)
        texts = [message.canonical_text for message in dataset.train + dataset.validation]
        return np.unique(np.concatenate([*parent_sketches, compute_sketches(texts)]))


def save_provenance(dataset: Dataset, directory: Path) -> list[SourceRecord]:
    """Write the splits, sketches and correction log, and return the manifest's source records."""
    fingerprints: dict[Split, list[str]] = {split: [] for split in Split}
    for fingerprint, split in sorted(dataset.assignment.items()):
        fingerprints[split].append(fingerprint)
    write_json(directory / SPLITS_FILE, fingerprints)
    write_correction_log(directory, dataset.correction_log)
    with replace_atomically(directory / SKETCHES_FILE) as path, path.open("wb") as file:
        np.save(file, SeenIndex(dataset).sketches)

    # A source that was not loaded keeps the row count that the parent recorded.
    parent_directory = dataset.parent_directory
    parent_records = read_manifest(parent_directory).sources if parent_directory else []
    parent_row_counts = {record.sha256: record.row_count for record in parent_records}
    records = [source.to_record(directory) for source in dataset.sources]
    return [
        replace(record, row_count=record.row_count or parent_row_counts.get(record.sha256, 0))
        for record in records
    ]
