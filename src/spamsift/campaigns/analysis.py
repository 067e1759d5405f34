"""Group messages into campaigns, and score a bounded sample of each campaign."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise
from random import Random

from spamsift.campaigns.traffic import TrafficMessage
from spamsift.data.message import Message
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import Verdict
from spamsift.labels import Action, Label
from spamsift.text.domains import find_link_domains
from spamsift.text.near_duplicates import group_near_duplicates
from spamsift.text.placeholders import LINK_PATTERN

MANY_SENDERS, MANY_DOMAINS = 5, 3  # the counts at which a campaign is flagged
# The model is far slower than grouping, so these bound its work to about 4,000 texts in any file.
MAX_SAMPLE_SIZE = 30
FULL_SAMPLE_RANK = 10  # after this rank, the sample size is inversely proportional to the rank
MAX_SCORED_RANK = 3000
MIN_LINKLESS_LENGTH = 15  # a shorter remainder of a text does not identify its campaign


@dataclass(frozen=True)
class Campaign:
    count: int
    example: str  # the most frequent text
    sender_count: int
    domains: list[str]  # most frequent first
    dates: list[datetime]  # sorted
    scored_count: int  # if less than `count`, `labels` and `actions` are estimates; if 0, empty
    labels: dict[str, int]
    actions: dict[str, int]

    @property
    def flags(self) -> list[str]:
        conditions = {
            "many_senders": self.sender_count >= MANY_SENDERS,
            "many_domains": len(self.domains) >= MANY_DOMAINS,
        }
        return [flag for flag, is_set in conditions.items() if is_set]

    def to_json(self) -> dict[str, object]:
        return {
            "count": self.count,
            "example": self.example,
            "sender_count": self.sender_count,
            "domains": self.domains,
            "actions": self.actions,
            "labels": self.labels,
            "scored_count": self.scored_count,
            "first_date": self.dates[0].isoformat() if self.dates else None,
            "last_date": self.dates[-1].isoformat() if self.dates else None,
            "flags": self.flags,
        }


def find_campaigns(
    classifier: Classifier, messages: list[TrafficMessage], min_count: int
) -> list[Campaign]:
    """Return the groups of at least `min_count` near-duplicates, largest first."""
    groups = [group for group in _group_messages(messages) if len(group) >= min_count]
    groups.sort(key=len, reverse=True)
    samples = [_sample_texts(group, rank) for rank, group in enumerate(groups, 1)]
    sampled_texts = list(dict.fromkeys(text for sample in samples for text in sample))
    verdicts = dict(zip(sampled_texts, classifier.examine_many(sampled_texts), strict=True))
    return [
        _build_campaign(group, [verdicts[text] for text in sample])
        for group, sample in zip(groups, samples, strict=True)
    ]


def select_displayed_campaigns(campaigns: list[Campaign], top_count: int) -> list[Campaign]:
    """Return the `top_count` largest campaigns, and up to `top_count` more for each flag."""
    selected_campaigns = campaigns[:top_count]
    flag_counts: Counter[str] = Counter()
    for campaign in campaigns[top_count:]:
        if any(flag_counts[flag] < top_count for flag in campaign.flags):
            flag_counts.update(campaign.flags)
            selected_campaigns.append(campaign)
    return selected_campaigns


def _group_messages(messages: list[TrafficMessage]) -> Iterable[list[TrafficMessage]]:
    if not messages:
        return []
    keys = {text: _build_grouping_key(text) for text in {message.text for message in messages}}
    distinct_keys = sorted(set(keys.values()))
    group_ids = dict(zip(distinct_keys, group_near_duplicates(distinct_keys).tolist(), strict=True))
    groups = defaultdict(list)
    for message in messages:
        groups[group_ids[keys[message.text]]].append(message)
    return groups.values()


def _build_grouping_key(text: str) -> str:
    """Links are removed, because a campaign varies its domain and its path in each message."""
    linkless_text = LINK_PATTERN.sub(" ", text) if "." in text else text
    text = linkless_text if len(linkless_text.strip()) >= MIN_LINKLESS_LENGTH else text
    return Message(text, False, "").canonical_text


def _sample_texts(group: list[TrafficMessage], rank: int) -> list[str]:
    """Return a uniform sample of `group`, or all of its texts if few of them are distinct."""
    if rank > MAX_SCORED_RANK:
        return []
    sample_size = max(1, MAX_SAMPLE_SIZE * FULL_SAMPLE_RANK // max(rank, FULL_SAMPLE_RANK))
    texts = [message.text for message in group]
    return texts if len(set(texts)) <= sample_size else Random(0).sample(texts, sample_size)


def _build_campaign(group: list[TrafficMessage], verdicts: list[Verdict]) -> Campaign:
    text_counts = Counter(message.text for message in group)
    domain_counts: Counter[str] = Counter()
    for text, text_count in text_counts.items():
        domain_counts.update(dict.fromkeys(find_link_domains(text), text_count))
    return Campaign(
        count=len(group),
        example=text_counts.most_common(1)[0][0],
        sender_count=len({message.sender for message in group} - {None}),
        domains=[domain for domain, _ in domain_counts.most_common()],
        dates=sorted(message.date for message in group if message.date),
        scored_count=len(verdicts),
        labels=_estimate_counts([verdict.label for verdict in verdicts], list(Label), len(group)),
        actions=_estimate_counts(
            [verdict.action for verdict in verdicts], list(Action), len(group)
        ),
    )


def _estimate_counts(sample: list[str], names: list[str], total_count: int) -> dict[str, int]:
    """Scale the count of each name in `sample`. Cumulative rounding preserves `total_count`."""
    if not sample:
        return {}
    cumulative_counts = accumulate(map(sample.count, names), initial=0)
    bounds = pairwise(round(count * total_count / len(sample)) for count in cumulative_counts)
    return {str(name): end - start for name, (start, end) in zip(names, bounds, strict=True)}
