"""Split messages by near-duplicate group, so that no campaign or sender spans two splits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from random import Random

import numpy as np

from spamsift.data.message import Message
from spamsift.text.near_duplicates import group_near_duplicates, merge_groups

logger = logging.getLogger(__name__)


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


type SplitAssignment = dict[str, Split]  # keyed by fingerprint
type Stratum = tuple[str, bool]  # source name and `is_spam`

# A group above this fraction of its stratum would dominate the metrics of a small split. Such
# groups are assigned to the train split until they fill half of it.
LARGE_GROUP_FRACTION = 0.01


def drop_duplicates(messages: list[Message]) -> list[Message]:
    """Keep the first message with each combination of text and label."""
    unique_messages: dict[tuple[str, bool], Message] = {}
    for message in messages:
        unique_messages.setdefault((message.text, message.is_spam), message)
    return list(unique_messages.values())


def log_duplicates(messages: list[Message], unique_messages: list[Message]) -> None:
    """Log the rows that `drop_duplicates` removed, and the texts that have both labels."""
    duplicate_counts = Counter(message.source for message in messages)
    duplicate_counts -= Counter(message.source for message in unique_messages)
    for source_name, count in duplicate_counts.items():
        logger.info(f"{source_name}: merged {count:,} exact duplicates")
    ham_texts = {message.text for message in unique_messages if not message.is_spam}
    conflicts = [
        message.text for message in unique_messages if message.is_spam and message.text in ham_texts
    ]
    if conflicts:
        logger.warning(
            f"{len(conflicts):,} texts have both labels, such as {conflicts[0][:60]!r}; "
            "both rows are kept, in the same split"
        )


def balance_labels(messages: list[Message], seed: int) -> list[Message]:
    """Undersample the majority label to the row count of the minority label."""
    sorted_messages = sorted(messages, key=lambda message: message.fingerprint)
    ham = [message for message in sorted_messages if not message.is_spam]
    spam = [message for message in sorted_messages if message.is_spam]
    sample_size = min(len(ham), len(spam))
    return Random(seed).sample(ham, sample_size) + Random(seed).sample(spam, sample_size)


def assign_splits(
    messages: list[Message],
    split_fractions: Sequence[float],
    seed: int,
    fixed_assignment: SplitAssignment,
) -> SplitAssignment:
    """Assign each message to a split, approximating `split_fractions` per source and label.

    A message in `fixed_assignment` keeps its split, and its near-duplicates get the same one. The
    exception is a test row, which moves if its group has a fixed train or validation row.
    """
    stratum_sizes = Counter((message.source, message.is_spam) for message in messages)

    def is_large(group: list[Message]) -> bool:
        return len(group) > max(3, LARGE_GROUP_FRACTION * stratum_sizes[_get_stratum(group)])

    # Sort before shuffling, so that the result is independent of the input order.
    groups = _group_messages(messages)
    groups.sort(key=lambda group: min(message.fingerprint for message in group))
    Random(seed).shuffle(groups)
    groups.sort(key=lambda group: -len(group) if is_large(group) else 0)

    fractions = dict(zip(Split, split_fractions, strict=True))
    enabled_splits = [split for split in Split if fractions[split] > 0]
    split_sizes: dict[Stratum, Counter[Split]] = defaultdict(Counter)
    assignment = {}
    for group in groups:
        fixed_splits = {fixed_assignment.get(message.fingerprint) for message in group}
        split = next((split for split in Split if split in fixed_splits), None)
        if split is None:
            stratum = _get_stratum(group)
            sizes = split_sizes[stratum]
            split = min(enabled_splits, key=lambda split: sizes[split] / fractions[split])
            target_train_size = stratum_sizes[stratum] * fractions[Split.TRAIN]
            if is_large(group) and sizes[Split.TRAIN] < target_train_size / 2:
                split = Split.TRAIN
            sizes[split] += len(group)
        assignment.update({message.fingerprint: split for message in group})
    seen_assignment = {
        fingerprint: split for fingerprint, split in fixed_assignment.items() if split != Split.TEST
    }
    return fixed_assignment | assignment | seen_assignment


def _get_stratum(group: list[Message]) -> Stratum:
    return max((message.source, message.is_spam) for message in group)


def _group_messages(messages: list[Message]) -> list[list[Message]]:
    """Group near-duplicates, and merge the groups that share a built-in sender."""
    group_ids = group_near_duplicates([message.canonical_text for message in messages])
    first_group_by_sender: dict[str, int] = {}
    sender_group_ids = [
        first_group_by_sender.setdefault(message.sender, group_id) if message.sender else group_id
        for message, group_id in zip(messages, group_ids, strict=True)
    ]
    merged_ids = merge_groups(group_ids, group_ids, np.array(sender_group_ids))
    groups: dict[int, list[Message]] = defaultdict(list)
    for message, group_id in zip(messages, merged_ids, strict=True):
        groups[group_id].append(message)
    return list(groups.values())
