"""Input that is not one message per row is either parsed correctly or rejected."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import assert_cli_error
from hypothesis import given
from hypothesis import strategies as st
from reader_helpers import parse_labeled_rows, parse_rows, parse_texts, write_file

from spamsift import SpamsiftError
from spamsift.readers.hexadecimal import decode_ucs2_hex

TEXTS = ["the kettle is on, come up", "Зайди после обеда 🙂", "Ça coûte 5 € à l'entrée"]


def encode_hex(text, encoding="utf-16-be"):
    return text.encode(encoding).hex().upper()


def format_json_lines(records):
    return "\n".join(map(json.dumps, records))


def test_decoded_column_is_preferred_to_hexadecimal_column():
    texts = ["明天下午三点在学校门口见面", "ok"]
    lines = [f"{encode_hex(text)},Unicode_No_Compression,{text}" for text in texts]
    assert parse_texts("\n".join(["Text,Coding,TextDecoded", *lines])) == texts


def test_ucs2_hexadecimal_is_decoded_per_row():
    plain_texts = ["4111111111111111", "d41d8cd98f00b204e9800998ecf8427e", "0042"]
    records = [{"text": text} for text in [*map(encode_hex, TEXTS), *plain_texts]]
    assert parse_texts(format_json_lines(records), "a.jsonl") == TEXTS + plain_texts


@given(st.text(st.characters(min_codepoint=0x20, max_codepoint=0x7E), min_size=4))
def test_ucs2_hexadecimal_round_trips_and_hexadecimal_ascii_is_unchanged(text):
    assert decode_ucs2_hex(encode_hex(text)) == text
    assert decode_ucs2_hex(encode_hex(text, "ascii")) == encode_hex(text, "ascii")


@pytest.mark.parametrize(("header", "file_name"), [([], "a.txt"), (["body"], "a.csv")])
def test_other_hexadecimal_is_rejected(header, file_name):
    lines = [encode_hex(text, "utf-8") for text in TEXTS]
    with pytest.raises(SpamsiftError, match="is hexadecimal"):
        parse_texts("\n".join(header + lines), file_name)


@pytest.mark.parametrize("options", [{}, {"text_column": "content"}])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_meta_export_is_decoded_and_attachments_are_skipped(options, encoding):
    fields = {"sender_name": "Zoë".encode().decode(encoding), "timestamp_ms": 1_704_110_400_000}
    messages = [fields | {"content": text.encode().decode(encoding)} for text in TEXTS]
    messages.append(fields | {"photos": [{"uri": "1.jpg"}]})
    export = {"participants": [{"name": "Al"}], "messages": messages, "title": "Al", "tags": []}
    for document in (export, messages):
        rows = parse_rows(json.dumps(document), "message_1.json", **options)
        assert [row.text for row in rows] == TEXTS
        assert "Zoë" in rows[0].other_fields.values()


@pytest.mark.parametrize("options", [[], ["--text-column", "text"]])
def test_deleted_google_chat_message_is_skipped_and_counted(run_cli, options):
    fields = {"creator": {"name": "Al"}, "created_date": "Monday, May 6, 2024 at 8:00:00 AM UTC"}
    messages = [fields | {"text": text} for text in TEXTS]
    messages.insert(1, {"creator": {"name": "Bo"}, "message_state": "DELETED"})
    write_file(json.dumps({"messages": messages}), "messages.json")
    result = run_cli("classify", "--input", "messages.json", *options)
    assert [line.split("\t")[-1] for line in result.stdout.splitlines()] == TEXTS
    assert "1 with no text (from line 2)" in result.stderr


def test_record_with_differently_named_text_field_is_rejected():
    with pytest.raises(SpamsiftError, match="line 2 has no string in field 'text'"):
        parse_texts(format_json_lines([{"text": TEXTS[0]}, {"body": "hi"}]), "a.jsonl")


@pytest.mark.parametrize(
    "prefix",
    [
        "٦\u200f/٥\u200f/٢٠٢٤، ٨:٠٥ م - Al: ",
        "5/6/15, 8:05:00 PM: Al: ",
        "2024-05-06\xa020:05\xa0–\xa0Al:\xa0",
        "06.05.15 20:05:00: Al: ",
        "[5/6/24, 8:05:00 PM] Al:",
    ],
)
def test_whatsapp_variant_is_parsed(prefix):
    texts = ["first\nsecond", "10:30 suits me", "https://a.example"]
    rows = parse_rows("\n".join(prefix + text for text in texts), "chat.txt")
    assert [(row.sender, row.text) for row in rows] == [("Al", text) for text in texts]


def test_whatsapp_notices_and_quoted_timestamps_do_not_start_messages():
    entries = [
        "Al: agenda\n7/5/24 9:00: dentist",
        "Al named it 10:30 club",
        "See https://a.example",
    ]
    chat = "\n".join(f"6/5/24, 20:05 - {entry}" for entry in entries)
    assert parse_texts(chat, "chat.txt") == ["agenda\n7/5/24 9:00: dentist"]


@pytest.mark.parametrize(
    "template",
    [
        "May 06, 2024  8:05:00 PM\n+15550100\n{}\nand a second line\n",
        "Row: 7 address=+15550100, body={}\nand a second line",
        "2024-05-06 20:05:00 Receive SMS [SMSC:a] [from:+15550100] [msg:9:{}]",
        "2024-05-06 20:05:00 - INFO [from:+15550100] {}",
        "May  6 20:05:00 modem smsd[12] {}",
        "[2024-05-06T20:05:00Z] {}",
        "From: +15550100\nText: {}\n",
        "src=+15550100 dst=60100 msg={}",
        '{{"text": "{}"}}',
        "+15550100123: {}",
        "ham\t{}",
    ],
)
def test_unparsed_records_are_rejected(template):
    with pytest.raises(SpamsiftError, match=r"lines 1 and \d are records"):
        parse_texts("\n".join(map(template.format, TEXTS)), "a.txt")


def test_records_that_split_into_cells_are_rejected():
    lines = [f"Row: {index} address=+15550100, body=running late" for index in range(3)]
    with pytest.raises(SpamsiftError, match="records with named fields"):
        parse_texts("\n".join(lines), "a.log")


@pytest.mark.parametrize(
    "template",
    ["Acme Bank: {}", "482913 is your code. {}", "{} https://a.example/?a=1&b=2", "Text, call: {}"],
)
def test_messages_with_a_common_prefix_are_accepted(template):
    lines = list(map(template.format, TEXTS))
    assert parse_texts("\n".join(lines), "a.txt") == lines


def test_advised_options_resolve_the_rejection(run_cli):
    lines = [f"06/05/2024 20:05 card purchase of {amount} USD" for amount in (5, 80)]
    write_file("\n".join(lines), "a.txt")
    arguments = ["classify", "--input", "a.txt"]
    assert_cli_error(run_cli(*arguments), "--input-format lines", "column named text")
    assert run_cli(*arguments, "--input-format", "lines").stdout.count("\n") == 2
    assert parse_texts("\n".join(["text", *lines])) == lines
    assert "--input-format" not in run_cli("pick", "--input", "a.txt").stderr

    write_file("id,body\n1,running late\n", "a.txt")
    assert_cli_error(run_cli(*arguments), "--text-column 'body'")
    assert run_cli(*arguments, "--text-column", "body").stdout.endswith("\t1\trunning late\n")


def test_message_that_resembles_a_header_does_not_drop_earlier_rows():
    content = "Al,the kettle is on\nBo,Message\nCy,back by noon\n"
    with pytest.raises(SpamsiftError, match="line 2 is either the header or a message"):
        parse_texts(content)
    assert parse_texts(f"who,text\n{content}") == ["the kettle is on", "Message", "back by noon"]
    assert parse_texts("Owner,Al\nsender,text\nBo,back by noon\n") == ["back by noon"]
    assert parse_texts("Export of May\n\ntext\nback by noon\n") == ["back by noon"]


@pytest.mark.parametrize(
    "content",
    [
        "id,sender,date\n1,the corner shop,2024-05-06\n2,Bo,2024-05-07\n",
        "nr,kunde\n1,Ada Obi\n2,Bo Lind\n",
        "1,Ada,2024-05-06\n2,Bo,2024-05-07\n",
    ],
)
def test_table_without_text_column_is_rejected(content):
    with pytest.raises(SpamsiftError, match=r"no messages.*--text-column"):
        parse_texts(content)
    assert len(parse_texts(content, text_column="2")) == 2


def build_label_studio_task(text, labels):
    annotations = [{"result": [{"value": {"choices": [label]}}]} for label in labels]
    annotations.append({"was_cancelled": True, "result": [{"value": {"choices": ["spam"]}}]})
    return {"id": 1, "annotations": annotations, "data": {"text": text}}


def build_doccano_record(text, labels):
    return {"id": 1, "text": text, "label": labels}


@pytest.mark.parametrize("build_record", [build_label_studio_task, build_doccano_record])
def test_annotation_tool_export_is_parsed(build_record):
    content = json.dumps(list(map(build_record, TEXTS, [["ham"], ["Spam"], []], strict=True)))
    assert parse_labeled_rows(content, "a.json") == [("ham", TEXTS[0]), ("spam", TEXTS[1])]
    assert parse_texts(content, "a.json") == TEXTS
    content = json.dumps(
        list(map(build_record, TEXTS[:2], [["ham"], ["ham", "spam"]], strict=True))
    )
    with pytest.raises(SpamsiftError, match="line 2: found 2 labels"):
        parse_labeled_rows(content, "a.json")


def test_android_database_is_rejected():
    with closing(sqlite3.connect("source.db")) as connection:
        connection.execute("CREATE TABLE sms (address, body)")
    with pytest.raises(SpamsiftError, match="export it as CSV"):
        parse_texts(Path("source.db").read_bytes(), "mmssms.db")
