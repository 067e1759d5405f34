"""Render campaigns as a text table, or as a self-contained HTML page with timelines."""

import textwrap
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

import jinja2

from spamsift.campaigns.analysis import MANY_DOMAINS, MANY_SENDERS, Campaign
from spamsift.campaigns.traffic import TrafficMessage
from spamsift.escaping import escape_control_characters
from spamsift.labels import Action

MAX_TABLE_EXAMPLE_LENGTH, MAX_TABLE_DOMAIN_COUNT = 200, 3
TABLE_WIDTH = 100
MAX_BIN_COUNT = 60
BIN_WIDTHS = {
    "minute": timedelta(minutes=1),
    "10 minutes": timedelta(minutes=10),
    "hour": timedelta(hours=1),
    "6 hours": timedelta(hours=6),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
}


class TimeAxis(NamedTuple):
    """The histogram bins that all timelines share."""

    start: datetime
    end: datetime
    bin_name: str
    bin_width: timedelta

    @classmethod
    def from_dates(cls, dates: list[datetime]) -> Self:
        start, end = min(dates), max(dates)
        day_count = (end - start).days // MAX_BIN_COUNT + 1
        bin_widths = BIN_WIDTHS | {f"{day_count} days": timedelta(days=day_count)}
        bin_name, bin_width = next(
            item for item in bin_widths.items() if end - start < item[1] * MAX_BIN_COUNT
        )
        return cls(start, end, bin_name, bin_width)

    @property
    def bin_count(self) -> int:
        return (self.end - self.start) // self.bin_width + 1

    def count_dates(self, dates: list[datetime]) -> Counter[int]:
        return Counter((date - self.start) // self.bin_width for date in dates)


def format_summary(row_count: int, campaigns: list[Campaign], displayed_count: int) -> str:
    summary = (
        f"Messages: {row_count:,}. In campaigns: {sum(item.count for item in campaigns):,}. "
        f"Campaigns: {len(campaigns):,}. Flagged: {sum(bool(item.flags) for item in campaigns):,}."
    )
    if displayed_count < len(campaigns):
        summary += f" Shown: {displayed_count:,}, the largest and the largest flagged."
    return summary


def render_table(campaigns: list[Campaign]) -> str:
    """Each campaign has a row of figures, followed by its example and its domains."""
    row_format = "{:>9} {:>8} {:>8} {:>8} {:>8}  {:<10}  {:<10}  {}"
    header = ("Messages", "Allow", "Review", "Block", "Senders", "First", "Last", "Flags")
    lines = [row_format.format(*header)]
    for campaign in campaigns:
        prefix = "~" if campaign.scored_count < campaign.count else ""
        dates = campaign.dates
        row = row_format.format(
            f"{campaign.count:,}",
            *([f"{prefix}{count:,}" for count in campaign.actions.values()] or ["-"] * len(Action)),
            f"{campaign.sender_count:,}" if campaign.sender_count else "-",
            *((f"{dates[0]:%F}", f"{dates[-1]:%F}") if dates else ("-", "-")),
            ", ".join(campaign.flags).replace("_", " "),
        )
        details = [_truncate_text(campaign.example, MAX_TABLE_EXAMPLE_LENGTH)]
        if campaign.domains:
            details.append(f"Domains: {_format_domains(campaign.domains, MAX_TABLE_DOMAIN_COUNT)}")
        lines.append(row.rstrip())
        for detail in map(escape_control_characters, details):
            lines += [f"    {line}" for line in textwrap.wrap(detail, TABLE_WIDTH - 4)]
        lines.append("")
    return "\n".join(lines)


def render_page(
    title: str, summary: str, messages: list[TrafficMessage], campaigns: list[Campaign]
) -> bytes:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    dates = [message.date for message in messages if message.date]
    html: str = template.render(
        title=title,
        summary=summary,
        campaigns=campaigns,
        dates=dates,
        axis=TimeAxis.from_dates(dates) if dates else None,
        many_senders=MANY_SENDERS,
        many_domains=MANY_DOMAINS,
        escape_control_characters=escape_control_characters,
        format_domains=_format_domains,
        truncate_text=_truncate_text,
    )
    return html.encode(errors="replace")


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def _format_domains(domains: list[str], max_count: int) -> str:
    suffix = f", and {len(domains) - max_count:,} more" if len(domains) > max_count else ""
    return ", ".join(domains[:max_count]) + suffix
