"""Parse received messages from the Android apps SMS Backup & Restore and SMS Import / Export."""

import re
from collections.abc import Iterable, Iterator
from xml.parsers import expat

from spamsift.errors import SpamsiftError
from spamsift.readers.exports import MILLISECONDS_PER_SECOND, build_export_record, format_timestamp
from spamsift.readers.records import NumberedRecord, ReadStatistics, Record

# Constants of Android's telephony provider.
MESSAGE_BOX_INBOX = "1"
ADDRESS_TYPE_FROM = "137"

_CHARACTER_REFERENCES_PATTERN = re.compile(r"(?:&#(?:[0-9]{1,7}|x[0-9a-fA-F]{1,6});)+")
_INVALID_XML_CHARACTER_PATTERN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def convert_json_export(
    batch: list[NumberedRecord], statistics: ReadStatistics
) -> list[NumberedRecord]:
    """Convert a batch of SMS Import / Export records. Any other batch is returned unchanged."""
    if not all(_is_json_export_record(fields) for _, fields in batch):
        return batch
    records: list[NumberedRecord] = []
    for line_number, fields in batch:
        parts = fields.get("__parts") or fields.get("parts") or []
        sender_address = fields.get("__sender_address") or fields.get("sender_address") or {}
        ticks_per_second = 1 if "msg_box" in fields else MILLISECONDS_PER_SECOND
        records += _convert_message(
            line_number, fields, parts, [sender_address], ticks_per_second, statistics
        )
    return records


def read_xml_records(blocks: Iterable[str], statistics: ReadStatistics) -> Iterator[NumberedRecord]:
    handler = _BackupXmlHandler(statistics)
    try:
        for block in _strip_media_data(blocks):
            handler.parser.Parse(_CHARACTER_REFERENCES_PATTERN.sub(_repair_references, block))
            yield from handler.drain_records()
        handler.parser.Parse("", True)
    except expat.ExpatError as error:
        raise SpamsiftError(
            f"the XML is malformed or truncated ({error}); export the messages again"
        ) from error
    yield from handler.drain_records()


def _is_json_export_record(fields: Record) -> bool:
    return "_id" in fields and "thread_id" in fields and ("type" in fields or "msg_box" in fields)


def _convert_message(
    line_number: int,
    fields: Record,
    parts: list[Record],
    addresses: list[Record],
    ticks_per_second: int,
    statistics: ReadStatistics,
) -> Iterator[NumberedRecord]:
    """Yield the record of a received SMS or MMS, or record a skipped row."""
    if str(fields.get("msg_box", fields.get("type"))) != MESSAGE_BOX_INBOX:
        statistics.record_skip("not received", line_number)
        return
    senders = [
        entry.get("address") for entry in addresses if str(entry.get("type")) == ADDRESS_TYPE_FROM
    ]
    # In a group message, `address` lists all members, separated by "~".
    senders += [None if "~" in str(fields.get("address")) else fields.get("address")]
    date = format_timestamp(fields.get("date"), ticks_per_second)
    text_parts = [fields.get("sub"), fields.get("subject"), fields.get("body")]
    text_parts += [
        part.get("text") for part in parts if part.get("ct", "").startswith("text/plain")
    ]
    yield from build_export_record(line_number, senders[0], date, text_parts, statistics)


class _BackupXmlHandler:
    """Expat callbacks that collect the records of an SMS Backup & Restore file."""

    def __init__(self, statistics: ReadStatistics) -> None:
        self.statistics = statistics
        self.records: list[NumberedRecord] = []
        self.elements_by_tag: dict[str, list[Record]] = {}  # of the current message
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self.handle_root_start
        self.parser.EndElementHandler = self.handle_element_end
        self.parser.EntityDeclHandler = self.reject_entity_declaration

    def drain_records(self) -> list[NumberedRecord]:
        records, self.records = self.records, []
        return records

    def reject_entity_declaration(self, *declaration: object) -> None:
        raise SpamsiftError("XML entities are not supported; export the messages again")

    def handle_root_start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag != "smses":
            raise SpamsiftError(
                f"root element is <{tag}>, expected <smses>; pass an SMS Backup & Restore file"
            )
        self.parser.StartElementHandler = self.handle_element_start

    def handle_element_start(self, tag: str, attributes: dict[str, str]) -> None:
        # The app writes a missing value as "null". `body` is always present, so "null" is its text.
        fields = {
            name: value for name, value in attributes.items() if value != "null" or name == "body"
        }
        self.elements_by_tag.setdefault(tag, []).append(fields)

    def handle_element_end(self, tag: str) -> None:
        if tag in ("sms", "mms"):
            elements, self.elements_by_tag = self.elements_by_tag, {}
            self.records += _convert_message(
                self.parser.CurrentLineNumber,
                elements[tag][-1],
                elements.get("part", []),
                elements.get("addr", []),
                MILLISECONDS_PER_SECOND,
                self.statistics,
            )


def _strip_media_data(blocks: Iterable[str]) -> Iterator[str]:
    """Drop most attachment data, and realign blocks so that none splits a run of references."""
    pending_text, is_inside_value = "", False
    for block in blocks:
        was_inside_value = is_inside_value
        is_inside_value = not any(character in block for character in "\"'<&")
        # Expat would buffer a whole attachment and rescan it for every block. A message text of
        # this size exceeds the length limit even without the dropped blocks.
        if was_inside_value and is_inside_value:
            continue
        block = pending_text + block
        split_index = (
            len(block.rstrip("&#;x0123456789abcdefABCDEF"))
            or max(0, block.rfind("&"))
            or len(block)
        )
        pending_text = block[split_index:]
        yield block[:split_index]
    yield pending_text


def _repair_references(match: re.Match[str]) -> str:
    """Combine UTF-16 surrogate pairs, which phones write for emoji and XML does not allow."""
    code_points = [
        int(digits[1:], 16) if digits[0] == "x" else int(digits)
        for digits in re.findall(r"\w+", match[0])
    ]
    text = "".join(chr(value) if value < 0x110000 else "\ufffd" for value in code_points)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _INVALID_XML_CHARACTER_PATTERN.sub("\ufffd", text)
    return "".join(f"&#{ord(character)};" for character in text)
