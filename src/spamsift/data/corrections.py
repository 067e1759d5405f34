"""Select the user corrections in a dataset that extends a parent checkpoint."""

from dataclasses import replace
from typing import NamedTuple

from spamsift.checkpoint.manifest import SourceRole, read_manifest
from spamsift.data.correction_log import get_latest_labels, update_correction_log
from spamsift.data.dataset import Dataset
from spamsift.data.message import Message, find_conflicting_keys
from spamsift.data.sources import Source
from spamsift.data.splits import Split


class SourceCorrections(NamedTuple):
    source_index: int
    source: Source
    messages: list[Message]  # the rows that are corrections, old and new
    new_messages: list[Message]  # all of `messages` for a new or changed correction file


def find_corrections(dataset: Dataset) -> list[SourceCorrections]:
    """Return the rows of each correction file, and the rows added to each data file."""
    assert dataset.parent_directory is not None
    parent_checksums = {record.sha256 for record in read_manifest(dataset.parent_directory).sources}
    parent = Dataset.from_checkpoint(dataset.parent_directory, sources=[])
    logged_rows = {(entry.source_index, entry.message_id) for entry in parent.correction_log}
    unlogged_examples = set()
    if not logged_rows and (adapter := dataset.parent_adapter):  # format 2 has no log
        unlogged_examples = set(adapter.examples[["fingerprint", "spam"]].tolist())
    sources = [source for source in dataset.sources if source.role != SourceRole.VALIDATION]
    corrections = []
    for source_index, source in enumerate(sources):
        is_changed, messages = source.sha256 not in parent_checksums, source.messages
        if source.role == SourceRole.CORRECTIONS:
            new_messages = messages if is_changed else []
        elif source.path:
            new_messages = _find_added_rows(messages, parent) if is_changed else []
            new_ids = {message.id for message in new_messages}
            messages = [
                message
                for message in messages
                if message.id in new_ids
                or (source_index, message.id) in logged_rows
                or (message.fingerprint.encode(), message.is_spam) in unlogged_examples
            ]
        else:
            continue
        if messages:
            corrections.append(SourceCorrections(source_index, source, messages, new_messages))
    return corrections


def _find_added_rows(messages: list[Message], parent: Dataset) -> list[Message]:
    """Return the rows of a data file that `parent` has not seen, or that have both labels."""
    conflicts = find_conflicting_keys((row.fingerprint, row.is_spam) for row in messages)
    return [
        message
        for message in messages
        if message.fingerprint not in parent.assignment or message.fingerprint in conflicts
    ]


def find_new_corrections(dataset: Dataset) -> list[Message]:
    return [message for entry in find_corrections(dataset) for message in entry.new_messages]


def record_corrections(dataset: Dataset) -> Dataset:
    """Return `dataset` with its new corrections appended to `correction_log`."""
    # Changed sources go last, which orders the corrections of a parent that has no log.
    corrections = sorted(find_corrections(dataset), key=lambda entry: bool(entry.new_messages))
    log = update_correction_log(
        dataset.correction_log, {entry.source_index: entry.messages for entry in corrections}
    )
    if not any(entry.new_messages for entry in corrections):
        # If no file has changed, passing one again makes its labels the newest.
        indices = {entry.source_index for entry in corrections if entry.source.is_argument}
        log.sort(key=lambda entry: entry.source_index in indices and entry.row_count > 0)
    return replace(dataset, correction_log=log)


def collect_given_corrections(dataset: Dataset) -> list[Message]:
    """Return the rows of the files that were passed or have changed, else those of all files.

    A row is omitted only if a later row of the same file relabels its message.
    """
    corrections = find_corrections(dataset)
    given_corrections = [
        entry for entry in corrections if entry.source.is_argument or entry.new_messages
    ]
    messages = []
    for entry in given_corrections or corrections:
        labels = {message.id: message.is_spam for message in entry.messages}
        messages += [row for row in entry.messages if labels[row.id] == row.is_spam]
    return messages


def collect_adapter_examples(dataset: Dataset) -> list[Message]:
    """Return the train split's corrections that have their newest label, in a canonical order."""
    latest_labels = get_latest_labels(dataset.correction_log)
    messages = {
        message.id: message
        for entry in find_corrections(dataset)
        for message in entry.messages
        if latest_labels.get(message.id, message.is_spam) == message.is_spam
        and dataset.assignment.get(message.fingerprint) == Split.TRAIN
    }
    return sorted(messages.values(), key=lambda message: (message.fingerprint, message.text))
