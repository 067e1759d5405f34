"""Group the misclassified messages of an evaluation, so that the report shows each text once."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from spamsift.data.message import Message
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.inference.decision import Verdict

MAX_LISTED_ROW_COUNT = 5


@dataclass(frozen=True)
class ErrorGroup:
    """Misclassified messages with one fingerprint and one label, the largest error first."""

    messages: list[Message] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.messages[0].text

    def format_actions(self) -> str:
        action_counts = Counter(verdict.action for verdict in self.verdicts)
        if len(action_counts) == 1:
            return self.verdicts[0].action
        return ", ".join(f"{action} ({count:,})" for action, count in action_counts.items())

    def format_locations(self) -> str:
        """Return each source with its first row numbers, such as "a.csv, rows 2, 7"."""
        row_numbers_by_source: dict[str, list[int]] = defaultdict(list)
        for message in self.messages:
            row_numbers_by_source[message.source].append(message.line_number)
        return "; ".join(
            source + _format_row_numbers(sorted(filter(None, row_numbers)))
            for source, row_numbers in row_numbers_by_source.items()
        )


def group_errors(result: EvaluationResult) -> dict[str, list[ErrorGroup]]:
    """Return false positives and false negatives, by descending distance from the threshold."""
    groups_by_title = {}
    for title, is_spam in (("Ham called spam", False), ("Spam missed", True)):
        groups: dict[str, ErrorGroup] = defaultdict(ErrorGroup)
        for index in np.argsort(result.log_odds if is_spam else -result.log_odds, kind="stable"):
            message, verdict = result.messages[index], result.verdicts[index]
            if message.is_spam == is_spam and verdict.label != message.label:
                groups[message.fingerprint].messages.append(message)
                groups[message.fingerprint].verdicts.append(verdict)
        if groups:
            groups_by_title[title] = list(groups.values())
    return groups_by_title


def _format_row_numbers(row_numbers: list[int]) -> str:
    if not row_numbers:  # a built-in message
        return ""
    text = ", ".join(map(str, row_numbers[:MAX_LISTED_ROW_COUNT]))
    if (omitted_count := len(row_numbers) - MAX_LISTED_ROW_COUNT) > 0:
        text += f" and {omitted_count:,} more"
    return f", {'rows' if len(row_numbers) > 1 else 'row'} {text}"
