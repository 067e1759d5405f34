"""Parse the chat exports of WhatsApp, Telegram, Messenger, Instagram and Google Chat."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spamsift.errors import SpamsiftError
from spamsift.readers.exports import MILLISECONDS_PER_SECOND, build_export_record, format_timestamp
from spamsift.readers.records import NumberedRecord, ReadStatistics, Record, format_cell

# "3/2/26, 9:14 PM - Ann: hi" on Android, "[03.02.26, 21:14:05] Ann: hi" on iOS, and
# "3/2/16, 9:14:05 PM: Ann: hi" on older iOS. Right-to-left locales insert U+200F into the date.
_ENTRY_START_PATTERN = re.compile(
    r"(?P<attachment_marker>\u200e)?\u200f?\[?"
    r"(?P<date>\d{1,4}(?:\u200f?[./-] ?\d{1,4}){2}\D{1,8}\d\d?[:.]\d\d(?:[:.]\d\d)?[^\d\]]{0,12}?)"
    r"(?:\]|\s[-–]|(?:(?<=\d)|(?<=\W[AaPp][Mm]))(?P<colon>:))\s"
    # The colon of a link or a time, in a system notice, does not end a sender.
    r"(?:(?P<sender>[^:]{1,100}):(?!//|(?<=\d:)\d\d\b)\s?)?(?P<text>.*)"
)
# "<Media omitted>" in any language.
_MEDIA_PLACEHOLDER_PATTERN = re.compile(r"<[^\W\d]{1,20}(?: [^\W\d]{1,20}){1,3}>")


class _WhatsAppEntry(NamedTuple):
    line_number: int
    match: re.Match[str]
    continuation_lines: list[str]


def is_whatsapp_export(first_lines: list[str]) -> bool:
    matches = list(map(_ENTRY_START_PATTERN.match, first_lines))
    senders = [match["sender"] for match in matches if match and match["sender"]]
    # In a log file, the text before the first colon contains fields.
    return bool(matches[0]) and any(not re.search(r"[=\[{]", sender) for sender in senders)


def read_whatsapp_records(
    lines: Iterable[str], statistics: ReadStatistics
) -> Iterator[NumberedRecord]:
    """Dates are not parsed, because the export specifies neither field order nor time zone."""
    for line_number, match, continuation_lines in _split_whatsapp_entries(lines):
        if not match["sender"]:
            statistics.record_skip("with no sender", line_number)
            continue
        first_line = match["text"]
        is_attachment = match["attachment_marker"] and first_line.startswith("\u200e")
        if is_attachment or _MEDIA_PLACEHOLDER_PATTERN.fullmatch(first_line.strip()):
            first_line = ""
        sender = match["sender"].strip("\u200e\u200f\u202a\u202b\u202c\u202f~ ")
        text_parts = [first_line, "\n".join(continuation_lines).rstrip("\n")]
        yield from build_export_record(line_number, sender, match["date"], text_parts, statistics)


def _split_whatsapp_entries(lines: Iterable[str]) -> Iterator[_WhatsAppEntry]:
    """Group each line that starts with a timestamp with its continuation lines."""
    entry: _WhatsAppEntry | None = None
    for line_number, line in enumerate(lines, 1):
        match = _ENTRY_START_PATTERN.match(line)
        if match and (not entry or match["colon"] == entry.match["colon"]):
            if entry:
                yield entry
            entry = _WhatsAppEntry(line_number, match, [])
        elif entry:
            entry.continuation_lines.append(line)
        elif line.strip():
            raise SpamsiftError(f"line {line_number} has no timestamp; export the chat again")
    if entry:
        yield entry


def is_telegram_export(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    chats = document.get("chats")
    return {"type", "id", "messages"} <= document.keys() or (
        isinstance(chats, dict) and "list" in chats
    )


def read_telegram_records(
    document: dict[str, Any], statistics: ReadStatistics
) -> Iterator[NumberedRecord]:
    """`document` is the export of a single chat or of a whole account."""
    chats = [document] if "messages" in document else document["chats"]["list"]
    chats += document.get("left_chats", {}).get("list", [])
    entries = (entry for chat in chats for entry in chat.get("messages", []))
    for entry_number, entry in enumerate(entries, 1):
        # A text with links or formatting is stored as a list of segments.
        segments = entry["text"] if isinstance(entry.get("text"), list) else [entry.get("text")]
        text = "".join(
            format_cell(segment.get("text") if isinstance(segment, dict) else segment)
            for segment in segments
        )
        date = format_timestamp(entry.get("date_unixtime")) or entry.get("date")
        yield from build_export_record(entry_number, entry.get("from"), date, [text], statistics)


def convert_json_export(
    batch: list[NumberedRecord], statistics: ReadStatistics
) -> list[NumberedRecord]:
    """Convert a batch of Meta or Google Chat records. Any other batch is returned unchanged."""
    if all(_is_meta_record(fields) for _, fields in batch):
        parse_fields = _parse_meta_fields
    elif all(_is_google_chat_record(fields) for _, fields in batch):
        parse_fields = _parse_google_chat_fields
    else:
        return batch
    return [
        record
        for line_number, fields in batch
        for record in build_export_record(line_number, *parse_fields(fields), statistics)
    ]


def repair_meta_encoding(fields: Record) -> Record:
    """Decode the strings of a Meta record, which has one Latin-1 character per UTF-8 byte."""
    if not _is_meta_record(fields):
        return fields
    try:
        return {
            name: value.encode("latin-1").decode() if isinstance(value, str) else value
            for name, value in fields.items()
        }
    except UnicodeError:  # already repaired by another tool
        return fields


def _is_meta_record(fields: Record) -> bool:
    return "sender_name" in fields and "timestamp_ms" in fields and "text" not in fields


def _is_google_chat_record(fields: Record) -> bool:
    has_creator = isinstance(fields.get("creator"), dict)
    is_deleted = fields.get("message_state") == "DELETED"
    return is_deleted or (has_creator and "created_date" in fields)


def _parse_meta_fields(fields: Record) -> tuple[str | None, str | None, list[Any]]:
    date = format_timestamp(fields["timestamp_ms"], MILLISECONDS_PER_SECOND)
    return fields["sender_name"], date, [fields.get("content")]


def _parse_google_chat_fields(fields: Record) -> tuple[str | None, str | None, list[Any]]:
    return fields.get("creator", {}).get("name"), fields.get("created_date"), [fields.get("text")]
