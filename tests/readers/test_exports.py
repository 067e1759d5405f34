import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from reader_helpers import build_zip, parse_rows, parse_texts, write_file

from spamsift import SpamsiftError
from spamsift.readers.decoding import BLOCK_SIZE
from spamsift.readers.records import ReaderOptions
from spamsift.readers.table import TableReader

ISO_DATE = "2024-01-01T12:00:00+00:00"
UNIX_TIMESTAMP = 1_704_110_400


def parse_export(content, file_name):
    return [
        (row.sender, row.other_fields["date"], row.text) for row in parse_rows(content, file_name)
    ]


def test_android_xml_yields_received_messages_and_counts_skipped_rows():
    emoji_xml = "&#55357;&#56832;"
    reader = TableReader(
        write_file(
            f"""<?xml version='1.0' encoding='UTF-8' standalone='yes' ?><smses count="5">
            <sms address="+15550100" date="1700000000000" type="1"
              body="done {emoji_xml}&#10;&#0;" />
            <sms address="+15550100" date="1" type="2" body="sent by me" />
            <mms address="null" date="null" msg_box="1"><parts>
              <part ct="image/jpeg" text="null" data="{"QUJD" * BLOCK_SIZE}" />
              <part ct="text/plain" text="{emoji_xml * 20_000}" /></parts></mms>
            <mms msg_box="1"><parts><part ct="image/png" text="null" /></parts></mms></smses>""",
            "backup.xml",
        ),
        ReaderOptions(),
    )
    assert [(row.text, row.other_fields) for batch in reader for row in batch] == [
        ("done 😀\n\ufffd", {"sender": "+15550100", "date": "2023-11-14T22:13:20+00:00"}),
        ("😀" * 20_000, {"sender": None, "date": None}),
    ]
    assert reader.statistics.skipped_counts == {"not received": 1, "with no text": 1}


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ('<!DOCTYPE x [<!ENTITY a "aa">]><smses/>', "entities"),
        ('<smses><sms type="1" body="cut', "truncated"),
        ("<calls/>", "<calls>"),
    ],
)
def test_invalid_xml_is_rejected(content, expected_error):
    with pytest.raises(SpamsiftError, match=expected_error):
        parse_texts(content, "backup.xml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_android_group_mms_has_single_sender_and_subject(encoding):
    xml = f"""<smses><mms date="{UNIX_TIMESTAMP}000" msg_box="1" address="+1~+2"
        sub="Tolls &#55357;&#56832;">
        <parts><part ct="text/plain" text="pay now"/></parts>
        <addrs><addr address="+1" type="151"/><addr address="+2" type="137"/></addrs></mms>
        <mms msg_box="1" address="+1~+2" sub="only a subject"/></smses>"""
    expected = [("+2", ISO_DATE, "Tolls 😀\npay now"), (None, None, "only a subject")]
    assert parse_export(xml.encode(encoding), "a.xml") == expected


def test_character_references_spanning_blocks_are_preserved():
    references = "&#1044;" * (BLOCK_SIZE // 2)
    xml = f'<smses><sms type="1" body="{references}"/><sms type="1" body="hi"/></smses>'
    assert parse_texts(xml, "a.xml") == ["Д" * (BLOCK_SIZE // 2), "hi"]


def test_android_json_export_yields_received_messages():
    sms = {"_id": "1", "thread_id": "1", "address": "+1", "date": f"{UNIX_TIMESTAMP}000"}
    mms = {"_id": "2", "thread_id": "1", "date": str(UNIX_TIMESTAMP), "msg_box": "1"}
    mms["__sender_address"] = {"address": "+2", "type": "137"}
    mms["__parts"] = [
        {"ct": "application/smil", "text": "<a/>"},
        {"ct": "text/plain", "text": "yo"},
    ]
    rows = [sms | {"type": "1", "body": "hi"}, sms | {"type": "2", "body": "mine"}, mms]
    content = build_zip({"messages.ndjson": "\n".join(map(json.dumps, rows)), "data/PART_1": "x"})
    assert parse_export(content, "a.zip") == [("+1", ISO_DATE, "hi"), ("+2", ISO_DATE, "yo")]


def encode_attributed_body(text):
    encoded_text = text.encode()
    length = (
        bytes([len(encoded_text)])
        if len(encoded_text) < 128
        else b"\x81" + len(encoded_text).to_bytes(2, "little")
    )
    header = b"\x04\x0bstreamtyped\x81\xe8\x03\x84\x01@\x84\x84\x84\x08NSString\x01\x94\x84\x01+"
    return header + length + encoded_text + b"\x86\x84\x02iI\x01"


def test_iphone_database_is_read_with_and_without_write_ahead_log():
    apple_timestamp, long_text = UNIX_TIMESTAMP - 978_307_200, "é" * 200
    rows = [
        ("plain", None, 0, apple_timestamp),
        ("mine", None, 1, apple_timestamp),
        (None, encode_attributed_body("\ufffc"), 0, apple_timestamp),
        (None, encode_attributed_body("short"), 0, apple_timestamp * 10**9),
        (None, encode_attributed_body(long_text), 0, apple_timestamp * 10**9),
    ]
    expected = [("+1", ISO_DATE, text) for text in ("plain", "short", long_text)]
    with closing(sqlite3.connect("chat.db", isolation_level=None)) as connection:
        connection.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE handle (id); INSERT INTO handle VALUES ('+1');
            CREATE TABLE message (text, attributedBody, is_from_me, date, handle_id)"""
        )
        connection.executemany("INSERT INTO message VALUES (?, ?, ?, ?, 1)", rows)
        [batch] = TableReader(Path("chat.db"), ReaderOptions())
        assert [(row.sender, row.other_fields["date"], row.text) for row in batch] == expected
    assert parse_export(Path("chat.db").read_bytes(), "3d0d7e5f") == expected
    assert sorted(path.name for path in Path().iterdir()) == ["3d0d7e5f", "chat.db"]


@pytest.mark.parametrize(
    ("date", "prefix_template"),
    [
        ("31/01/2024, 21:05", "{} - "),
        ("1/31/24, 9:05\u202fPM", "{} - "),
        ("31/1/24 9:05 p. m.", "{} - "),
        ("2024-01-31 21.05", "{} - "),
        ("31.01.24, 21:05:09", "[{}] "),
    ],
)
def test_whatsapp_export_is_parsed_in_each_date_format(date, prefix_template):
    entries = ["Al joined", "Al: note: one\n\ntwo", "Bo: <Medien ausgeschlossen>", "+1 555: <b>"]
    chat = "".join(f"{prefix_template.format(date)}{entry}\n" for entry in entries)
    chat += f"\u200e{prefix_template.format(date)}Bo: \u200eimage omitted\n"
    expected = [("Al", date, "note: one\n\ntwo"), ("+1 555", date, "<b>")]
    assert parse_export(chat, "chat.txt") == expected
    assert parse_export(build_zip({"_chat.txt": chat, "1.jpg": "x"}), "chat.zip") == expected


def test_timestamped_lines_without_sender_are_plain_lines():
    lines = ["31/01/2024, 21:05 - your parcel is here", "see you"]
    assert parse_texts("\n".join(lines), "a.txt") == lines


def test_telegram_chat_and_account_exports_are_parsed():
    segments = ["see ", {"type": "link", "text": "a.example"}]
    entries = [{"text": ""}, {"from": "Al", "date_unixtime": str(UNIX_TIMESTAMP), "text": segments}]
    chat = {"type": "personal_chat", "id": 1, "messages": entries}
    expected = [("Al", ISO_DATE, "see a.example")]
    assert parse_export(json.dumps(chat, indent=1), "result.json") == expected
    assert (
        parse_export(json.dumps({"chats": {"list": [chat, chat]}}), "result.json") == expected * 2
    )
