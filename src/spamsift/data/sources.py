"""Load data sources, and reload those recorded in a checkpoint.

A `location` is a SOURCE argument: `uci`, `builtin`, FILE or LABEL=FILE.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from spamsift.checkpoint.manifest import SourceRecord, SourceRole
from spamsift.data.builtin import load_builtin_messages
from spamsift.data.message import BUILTIN_SOURCE, UCI_SOURCE, Message, MessageId
from spamsift.data.uci import UCI_SHA256, UciOverrideError, load_uci_messages
from spamsift.errors import SpamsiftError
from spamsift.filesystem import compute_sha256, get_relative_path
from spamsift.labels import Label
from spamsift.readers.labels import is_label_file, read_labeled_texts
from spamsift.readers.records import ReaderOptions

logger = logging.getLogger(__name__)

RESERVED_NAMES = (UCI_SOURCE, BUILTIN_SOURCE)
BIASED_SAMPLE_WARNING = (
    "has the columns that pick and review write; they select uncertain messages, which give biased "
    "estimates; label a random sample with spamsift review --sample"
)


@dataclass(frozen=True)
class Source:
    name: str
    sha256: str
    messages: list[Message]
    path: Path | None = None
    reader_options: ReaderOptions = field(default_factory=ReaderOptions)
    role: SourceRole = SourceRole.DATA
    label: str | None = None  # of every row, for ham=FILE or spam=FILE
    is_argument: bool = False  # passed to this command, not only recorded in the checkpoint

    def with_name(self, name: str) -> Self:
        messages = [replace(message, source=name) for message in self.messages]
        return replace(self, name=name, messages=messages)

    def to_record(self, checkpoint_directory: Path) -> SourceRecord:
        reader_options, relative_path = None, None
        if self.path:
            reader_options = self.reader_options.to_json()
            relative_path = get_relative_path(self.path, checkpoint_directory) or self.name
        return SourceRecord(
            name=self.name,
            sha256=self.sha256,
            role=self.role,
            row_count=len(self.messages),
            reader_options=reader_options,
            path=relative_path,
            label=self.label,
        )


def parse_source_location(location: str) -> tuple[Path, str | None]:
    """Return the file path in `location`, and its LABEL= prefix or None."""
    label, _, file_name = location.partition("=")
    if label in Label and file_name and not Path(location).is_file():
        return Path(file_name).expanduser(), label
    return Path(location).expanduser(), None


def load_source(location: str, reader_options: ReaderOptions, label: str | None = None) -> Source:
    if location == UCI_SOURCE:
        source = Source(UCI_SOURCE, UCI_SHA256, load_uci_messages())
    elif location == BUILTIN_SOURCE:
        messages = load_builtin_messages()
        content = repr([(message.text, message.is_spam) for message in messages]).encode()
        source = Source(BUILTIN_SOURCE, hashlib.sha256(content).hexdigest(), messages)
    else:
        path, prefix_label = parse_source_location(location)
        source = _load_file_source(path, reader_options, prefix_label or label)
    row_count = len(source.messages)
    spam_count = sum(message.is_spam for message in source.messages)
    logger.info(
        f"{source.name}: read {row_count:,} rows "
        f"({row_count - spam_count:,} ham, {spam_count:,} spam)"
    )
    return source


def _load_file_source(path: Path, reader_options: ReaderOptions, label: str | None) -> Source:
    if not path.is_file():
        raise SpamsiftError(f"{path} is not a file; pass a file, or the name uci or builtin")
    name = path.name if path.is_absolute() else path.as_posix()
    name = f"./{name}" if name in RESERVED_NAMES else name
    name = f"{label}={name}" if label else name
    # Hash first: a row that is appended during the read then counts as a change in the next run.
    sha256 = compute_sha256(path)
    rows = read_labeled_texts(path, reader_options, label)
    messages = [Message(row.text, row.is_spam, name, line_number=row.line_number) for row in rows]
    return Source(name, sha256, messages, path, reader_options, label=label)


def find_source_record(location: str, records: list[SourceRecord]) -> SourceRecord | None:
    """Return the record for `location`. Files match by checksum, so they can be renamed."""
    if location in RESERVED_NAMES:
        return next((record for record in records if record.name == location), None)
    path, _ = parse_source_location(location)
    sha256 = compute_sha256(path) if path.is_file() else None
    for record in records:
        if record.sha256 == sha256 and _matches_label(location, record):
            return record
    return None


def _matches_label(location: str, record: SourceRecord) -> bool:
    """The same file with a different LABEL= prefix is a different source."""
    return parse_source_location(location)[1] in (None, record.label)


def _get_stored_options(record: SourceRecord) -> ReaderOptions:
    return ReaderOptions.from_json(record.reader_options or {})


def load_recorded_source(record: SourceRecord, location: str, overrides: ReaderOptions) -> Source:
    """Load `location` with the name, role and reader options in `record`, plus `overrides`."""
    reader_options = _get_stored_options(record).with_overrides(overrides)
    source = load_source(location, reader_options, record.label)
    if source.sha256 != record.sha256:
        logger.warning(
            f"{record.name} has changed since this model was trained: it had "
            f"{record.row_count:,} rows, and has {len(source.messages):,}"
        )
    return replace(source.with_name(record.name), role=record.role)


def reload_sources(
    records: list[SourceRecord],
    checkpoint_directory: Path,
    locations: list[str],
    reader_options: ReaderOptions,
    skipped_names: Container[str] = (),
) -> tuple[list[Source], list[str]]:
    """Return the current content of each recorded source, and the `locations` that match none.

    A source that is unreadable or in `skipped_names` keeps its metadata and has no messages.
    """
    sources, unmatched_locations = [], list(dict.fromkeys(locations))
    for record in records:
        stored_path = checkpoint_directory / record.path if record.path else None
        matches = _match_locations(record, stored_path, unmatched_locations)
        unmatched_locations = [
            location for location in unmatched_locations if location not in matches
        ]
        if matches:
            source = load_recorded_source(record, matches[0], reader_options)
            sources.append(replace(source, is_argument=True))
            continue
        if record.name not in skipped_names:
            try:
                is_found_by_name = find_source_record(record.name, [record])
                location = record.name if is_found_by_name else str(stored_path)
                sources.append(load_recorded_source(record, location, ReaderOptions()))
                continue
            except UciOverrideError:
                raise
            except SpamsiftError as error:
                logger.warning(f"{record.name}, a source of this model, is unavailable: {error}")
        stored_options = _get_stored_options(record)
        sources.append(
            Source(
                record.name,
                record.sha256,
                [],
                stored_path,
                stored_options,
                record.role,
                record.label,
            )
        )
    return sources, unmatched_locations


def _match_locations(
    record: SourceRecord, stored_path: Path | None, locations: list[str]
) -> list[str]:
    """Return the `locations` that match `record` by content, then those that match by path."""
    content_matches = [location for location in locations if find_source_record(location, [record])]
    path_matches = [
        location
        for location in locations
        if stored_path
        and parse_source_location(location)[0].resolve() == stored_path.resolve()
        and _matches_label(location, record)
    ]
    return content_matches + path_matches


def disambiguate_names(sources: list[Source]) -> list[Source]:
    """Append a checksum prefix to each source name that is not unique."""
    name_counts = Counter(source.name for source in sources)
    return [
        source.with_name(f"{source.name} ({source.sha256[:6]})")
        if name_counts[source.name] > 1
        else source
        for source in sources
    ]


def merge_messages(
    sources: list[Source], latest_labels: Mapping[MessageId, bool] | None = None
) -> list[Message]:
    """Concatenate the messages of `sources`, dropping those that a correction relabels.

    A message that is not in `latest_labels` has the label of its last row in a correction file.
    """
    messages = [message for source in sources for message in source.messages]
    labels = {
        message.id: message.is_spam
        for source in sources
        if source.role == SourceRole.CORRECTIONS
        for message in source.messages
    }
    labels.update(latest_labels or {})
    if not labels:
        return messages
    return [row for row in messages if labels.get(row.id, row.is_spam) == row.is_spam]


def find_label_file_names(sources: list[Source], messages: list[Message]) -> list[str]:
    """Return the names of the `pick` or `review` label files that contain any of `messages`."""
    names = {message.source for message in messages}
    return [
        source.name
        for source in sources
        if source.name in names and source.path and is_label_file(source.path)
    ]
