"""The order in which a checkpoint received its corrections, so that the newest label applies."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from spamsift.checkpoint.manifest import read_checkpoint_json
from spamsift.checkpoint.paths import CORRECTIONS_FILE
from spamsift.data.message import Message, MessageId
from spamsift.filesystem import write_json


class LogEntry(NamedTuple):
    """The rows of one message in one source. The field order is part of the checkpoint format."""

    source_index: int  # among the sources that are not --val-data
    fingerprint: str
    text_hash: str
    is_spam: bool  # the label of the last row
    row_count: int  # 0 if the message is no longer in the source

    @property
    def message_id(self) -> MessageId:
        return self.fingerprint, self.text_hash


type CorrectionLog = list[LogEntry]  # oldest first


def read_correction_log(directory: Path) -> CorrectionLog:
    path = directory / CORRECTIONS_FILE
    return [LogEntry(*fields) for fields in read_checkpoint_json(path)] if path.exists() else []


def write_correction_log(directory: Path, log: CorrectionLog) -> None:
    if log:
        write_json(directory / CORRECTIONS_FILE, log)


def update_correction_log(
    log: CorrectionLog, messages_by_source: Mapping[int, list[Message]]
) -> CorrectionLog:
    """Append the messages whose rows have changed in a source. The others keep their order."""
    current_entries: dict[tuple[int, MessageId], LogEntry] = {}
    for source_index, messages in messages_by_source.items():
        row_counts = Counter(message.id for message in messages)
        for message in messages:
            current_entries[source_index, message.id] = LogEntry(
                source_index, *message.id, message.is_spam, row_counts[message.id]
            )
    retained_entries = []
    for entry in log:
        key = entry.source_index, entry.message_id
        if key not in current_entries:
            was_removed = entry.source_index in messages_by_source
            retained_entries.append(entry._replace(row_count=0) if was_removed else entry)
        elif current_entries[key] == entry:
            retained_entries.append(current_entries.pop(key))
    return [*retained_entries, *current_entries.values()]


def get_latest_labels(log: CorrectionLog) -> dict[MessageId, bool]:
    return {entry.message_id: entry.is_spam for entry in log}
