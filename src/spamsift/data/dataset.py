"""A model's data sources and their train, validation and test splits."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

from spamsift.checkpoint.manifest import (
    SourceRecord,
    SourceRole,
    describe_row_origins,
    read_checkpoint_json,
    read_manifest,
)
from spamsift.checkpoint.paths import SPLITS_FILE
from spamsift.data.correction_log import CorrectionLog, get_latest_labels, read_correction_log
from spamsift.data.message import BUILTIN_SOURCE, Message
from spamsift.data.sources import Source, merge_messages, reload_sources
from spamsift.data.splits import Split, SplitAssignment, drop_duplicates
from spamsift.errors import SpamsiftError
from spamsift.inference.adapter import NgramAdapter
from spamsift.labels import BINARY_CLASSES, KIND_CLASSES, ClassMap
from spamsift.readers.records import ReaderOptions
from spamsift.text.near_duplicates import compute_sketches, match_sketches


@dataclass(frozen=True)
class DatasetSpec:
    """The data options of a command."""

    locations: list[str] = field(default_factory=list)  # --data
    validation_location: str | None = None  # --val-data
    reader_options: ReaderOptions = field(default_factory=ReaderOptions)
    parent_directory: Path | None = None  # the checkpoint whose dataset is extended


@dataclass(frozen=True)
class Dataset:
    sources: list[Source]
    assignment: SplitAssignment  # includes rows that are no longer in any source
    notes: list[str] = field(default_factory=list)
    parent_directory: Path | None = None  # the checkpoint that this dataset was loaded from
    correction_log: CorrectionLog = field(default_factory=list)

    @classmethod
    def from_checkpoint(cls, directory: Path, sources: list[Source] | None = None) -> Self:
        """Apply a checkpoint's splits to `sources`, or to its reloaded sources if that is None."""
        manifest = read_manifest(directory)
        if sources is None:
            sources, _ = reload_sources(manifest.sources, directory, [], ReaderOptions())
            dataset = cls.from_checkpoint(directory, sources)
            dataset._require_real_test_rows(manifest.sources)
            return dataset
        fingerprints = read_checkpoint_json(directory / SPLITS_FILE)
        assignment = {fingerprint: split for split in Split for fingerprint in fingerprints[split]}
        return cls(sources, assignment, manifest.notes, directory, read_correction_log(directory))

    def _require_real_test_rows(self, records: list[SourceRecord]) -> None:
        """Raise if model-written rows would replace the real test rows of an unavailable source."""
        unavailable_names = [
            record.name
            for record, source in zip(records, self.sources, strict=True)
            if record.role == SourceRole.DATA
            and record.name != BUILTIN_SOURCE
            and (not source.messages or source.sha256 != record.sha256)
        ]
        if unavailable_names and self.test and not any(row.is_real for row in self.test):
            raise SpamsiftError(
                f"found 0 real test rows, because {', '.join(unavailable_names)} is unavailable or "
                "has changed; pass it with --data, or pass --data builtin for model-written rows"
            )

    @cached_property
    def merged_messages(self) -> list[Message]:
        """All rows, with duplicates, except those that a newer correction relabels."""
        return merge_messages(self.sources, get_latest_labels(self.correction_log))

    @cached_property
    def messages(self) -> list[Message]:
        return drop_duplicates(self.merged_messages)

    def get_split(self, split: Split) -> list[Message]:
        """Return all messages assigned to `split`; `validation` and `test` filter them further."""
        return [
            message
            for message in self.messages
            if self.assignment.get(message.fingerprint) == split
        ]

    @cached_property
    def train(self) -> list[Message]:
        return self.get_split(Split.TRAIN)

    @cached_property
    def validation(self) -> list[Message]:
        """With --val-data, only the rows of the latest such source, not their near-duplicates."""
        messages = self.get_split(Split.VALIDATION)
        if names := [source.name for source in self._validation_sources if source.messages]:
            messages = [message for message in messages if message.source == names[0]]
        return exclude_adapted_messages(messages, self.parent_adapter)

    @cached_property
    def test(self) -> list[Message]:
        return exclude_adapted_messages(self.get_split(Split.TEST), self.parent_adapter)

    @property
    def is_validation_available(self) -> bool:
        """Whether every source of the latest validation rows was loaded."""
        sources = self._validation_sources[:1] or self.sources
        return all(source.messages for source in sources if source.role != SourceRole.CORRECTIONS)

    @property
    def _validation_sources(self) -> list[Source]:
        """The --val-data sources, latest first."""
        return [source for source in self.sources if source.role == SourceRole.VALIDATION]

    @cached_property
    def parent_adapter(self) -> NgramAdapter | None:
        if self.parent_directory is None:
            return None
        return NgramAdapter.load(self.parent_directory, read_manifest(self.parent_directory))

    @property
    def classes(self) -> ClassMap:
        """One class per kind if the train split has every kind. User rows have only a label."""
        kinds = {message.kind for message in self.train}
        return KIND_CLASSES if kinds.issuperset(KIND_CLASSES.names) else BINARY_CLASSES

    @cached_property
    def origin_description(self) -> str:
        return describe_row_origins({message.is_real for message in self.train + self.validation})


def exclude_adapted_messages(
    messages: list[Message], adapter: NgramAdapter | None
) -> list[Message]:
    """Drop the near-duplicates of the training examples of `adapter`, whatever their split."""
    if adapter is None:
        return messages
    sketches = compute_sketches([message.canonical_text for message in messages])
    return list(compress(messages, ~match_sketches(sketches, adapter.examples["sketch"])))
