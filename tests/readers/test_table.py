import csv
import gzip
import io
import json
import struct

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reader_helpers import build_zip, parse_labeled_rows, parse_rows, parse_texts, write_file

from spamsift import SpamsiftError
from spamsift.readers.decoding import BLOCK_SIZE

LABELED_ROWS = [
    ("ham", 'She said "soon"; I doubt it, really'),
    ("spam", "Win £100, café voucher | reply now"),
    ("ham", "first line\nsecond line"),
    *(("ham", text) for text in ("NA", "None", "null", "007")),
    ("spam", "Final notice about your unpaid toll"),
]
DATA_FRAME = pd.DataFrame(LABELED_ROWS, columns=["label", "text"])


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@given(
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    header=st.sampled_from([None, ("label", "text"), (" CATEGORY", "Message "), ("Art", "Inhalt")]),
    title_rows=st.sampled_from([[], [["Messages"]], [["Export of May", ""], []]]),
    is_text_first=st.booleans(),
    has_blank_rows=st.booleans(),
)
def test_rows_are_independent_of_dialect_encoding_and_layout(
    tmp_path_factory,
    delimiter,
    quoting,
    encoding,
    header,
    title_rows,
    is_text_first,
    has_blank_rows,
):
    rows = [
        row[::-1] if is_text_first else row for row in ([header] if header else []) + LABELED_ROWS
    ]
    rows = title_rows + rows[:3] + [[], ["", ""]] * has_blank_rows + rows[3:]
    content = format_csv(rows, delimiter=delimiter, quoting=quoting).encode(encoding)
    assert (
        parse_labeled_rows(content, str(tmp_path_factory.getbasetemp() / "saved.csv"))
        == LABELED_ROWS
    )


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r")), max_size=6))
def test_arbitrary_text_round_trips_through_csv(tmp_path_factory, texts):
    rows = [("ham", f"x{text}") for text in ["hello", *texts]]
    file_name = str(tmp_path_factory.getbasetemp() / "any.csv")
    assert parse_labeled_rows(format_csv([("label", "text"), *rows]), file_name) == rows


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "values", "table"])
def test_json_is_parsed_in_each_pandas_orient(orient):
    assert parse_labeled_rows(DATA_FRAME.to_json(orient=orient), "file.json") == LABELED_ROWS


def test_rows_are_identical_across_formats_and_archives():
    lines = DATA_FRAME.to_json(orient="records", lines=True)
    workbook = io.BytesIO()
    DATA_FRAME.to_excel(workbook, startrow=2)
    assert (
        parse_labeled_rows(lines, "file.jsonl")
        == parse_labeled_rows(lines, "file.json")
        == LABELED_ROWS
    )
    assert parse_labeled_rows(DATA_FRAME.to_json(orient="records"), "file.jsonl") == LABELED_ROWS
    assert parse_labeled_rows(workbook.getvalue(), "file.xlsx") == LABELED_ROWS
    assert parse_labeled_rows(DATA_FRAME.to_parquet(), "file.parquet") == LABELED_ROWS
    assert parse_labeled_rows(gzip.compress(lines.encode()), "file.jsonl.gz") == LABELED_ROWS
    members = {"README.txt": "hi", "__MACOSX/._a": "x", "in/a.csv": DATA_FRAME.to_csv()}
    assert parse_labeled_rows(build_zip(members), "file.zip") == LABELED_ROWS


@pytest.mark.parametrize(
    ("delimiter", "last_text"), [(",", "ok"), ("\t", "ok"), ("\t", 'a quote"')]
)
def test_unterminated_quote_does_not_merge_rows(delimiter, last_text):
    rows = [("ham", '"so she said'), ("spam", "win"), ("ham", last_text)]
    assert parse_labeled_rows("\n".join(map(delimiter.join, rows))) == rows


def test_other_columns_distinguish_stray_quote_from_multiline_cell():
    assert parse_labeled_rows('label,text\nno,"Coming?\nno, sorry"\n') == [
        ("ham", "Coming?\nno, sorry")
    ]
    assert parse_labeled_rows('label,text\nham,"Tea?\nyes,please"\n') == [
        ("ham", "Tea?\nyes,please")
    ]
    assert parse_texts('id,text\n1,"stray\n2,"two\nlines"\n') == ['"stray', "two\nlines"]
    assert parse_labeled_rows('label,text\n0,"Paid 1,200\n1,500 left"\n') == [
        ("ham", "Paid 1,200\n1,500 left")
    ]
    frame = DATA_FRAME.assign(id=range(len(LABELED_ROWS)))[["id", "text", "label"]]
    assert parse_labeled_rows(frame.to_csv(sep="\t", index=False)) == LABELED_ROWS


@pytest.mark.parametrize(
    ("content", "file_name"),
    [
        (",channel,text\n0,sms,hi there\n1,sms,win now\n", "a.csv"),
        ("channel,Body\nsms,hi there\nsms,win now\n", "a.csv"),
        ("No.,Message\n1,hi there\n2,win now\n", "a.csv"),
        ("id,wording,comment\n1,hi there,\n2,win now,\n", "a.csv"),
    ],
)
def test_text_column_detection_ignores_channel_values_and_empty_columns(content, file_name):
    assert parse_texts(content, file_name) == ["hi there", "win now"]


def test_single_json_message_preserves_list_field():
    [row] = parse_rows('{"text": "hi", "to": ["a", "b"]}', "a.json")
    assert (row.text, row.other_fields) == ("hi", {"to": ["a", "b"]})


def test_unnamed_worksheet_column_is_not_merged_into_text():
    workbook = io.BytesIO()
    DATA_FRAME.assign(**{" ": ["checked"] + [""] * 7}).to_excel(workbook, index=False)
    assert parse_labeled_rows(workbook.getvalue(), "file.xlsx") == LABELED_ROWS


def test_text_split_by_unquoted_commas_is_merged():
    assert parse_labeled_rows("v1,v2,,\nham,one, two, three\nspam,win,,\n")[0] == (
        "ham",
        "one, two, three",
    )
    assert parse_labeled_rows('v1,v2,\nham,"a ""b""", c\nspam,win,\n')[0] == ("ham", 'a "b", c')
    assert parse_labeled_rows('label, text\nham, "one, two"\nspam, win\n') == [
        ("ham", "one, two"),
        ("spam", "win"),
    ]
    assert parse_labeled_rows("text,label\none, two,ham\nwin,spam\n")[0] == ("ham", "one, two")
    assert parse_labeled_rows("ham,one, two\nspam,win\n")[0] == ("ham", "one, two")


def test_labels_are_parsed_in_any_spelling_and_order():
    labels = [" spam", "SPAM", "1", "true", "Ham ", "0", "FALSE"]
    for ordered_labels in (labels, labels[::-1]):
        rows = parse_labeled_rows(
            format_csv([("label", "text"), *((label, f"a {label}") for label in ordered_labels)])
        )
        assert {text[2:] for label, text in rows if label == "spam"} == set(labels[:4])


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("label,text\nham,hi\nspma,win\n", "line 3.*'spma'.*--spam-label"),
        ("spma,win now\nham,hi there\nspam,win big\n", "line 1.*'spma'"),
        ("label,text\n1,hi\n2,win\n", "line 3.*'2'.*--spam-label"),
        ("<!DOCTYPE html>\n<html>\n", "line 1.*web page"),
        ("text,label,spam_probability\nhi,ham,0.1\n", "--label-column"),
        ("ham\t0.0012\thi there\nspam\t0.9900\twin\n", "--label-column"),
        ("text,is_ham\nhi,1\nwin,0\n", "text, is_ham.*--label-column"),
        ("label,first,second\nham,some words,other words\n", "--text-column"),
        ('label,text\n0,"Hello\n1,win\n0,bye"\n', "line 2 opens a quote that ends on line 4"),
        ('text,label\n"Hello,ham\nbye",spam\n', "line 2 opens a quote"),
        ('who,text\nAl,"Hello\nBo,win\nCy,bye"\n', "line 2 opens a quote"),
        ("label,text\nham,dear Al\nsee you soon\nspam,win\n", "line 3 has too few cells"),
        ("label,text,from\nham,hi,Lee, Al\n", "line 2 has 4 cells"),
        ("% note\n@RELATION a\n@data\nham,'hi'\n", "ARFF"),
        ("__label__ham __label__spam hi\n", "line 1.*one __label__"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "image/png"),
        ("label\nham\nspam\n", "no messages"),
        ("", "no labelled message"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        (build_zip({"a": "ham,hi", "b": "spam,win"}), "2 data files"),
    ],
)
def test_ambiguous_or_invalid_input_raises_actionable_error(content, expected_error):
    with pytest.raises(SpamsiftError, match=expected_error):
        parse_labeled_rows(content, "file.tsv")


def test_options_resolve_ambiguous_columns_and_labels():
    content = "a,b,c,d\nhello there,good day,0,x\nwin now,cash here,2,y\n"
    rows = parse_labeled_rows(content, text_column="B", label_column="3", spam_labels=("1", "2"))
    assert rows == [("ham", "good day"), ("spam", "cash here")]


def test_skipped_rows_are_logged_by_reason(run_cli, trained_run):
    write_file("May\nlabel,text\nham,hi\n\nham,\n,hello\nlabel,text\n", "file.csv")
    stderr = run_cli(
        "evaluate", "--checkpoint", trained_run.checkpoint_directory, "--data", "file.csv"
    ).stderr
    for reason in ("above the table", "blank", "with no text", "with no label", "repeating"):
        assert f"1 {reason}" in stderr


def test_single_column_file_preserves_commas():
    texts = ["Hi, how are you", "Fine, thanks", "a; b"]
    for header in ([], ["Message"]):
        assert parse_texts("\n".join(header + texts), "one.csv") == texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encoding_is_detected_after_first_block(encoding):
    texts = ["plain words"] * (BLOCK_SIZE // 10) + ["£5 café, naïve" * 2] * (BLOCK_SIZE // 10)
    assert parse_texts("\r\n".join(texts).encode(encoding), "a.txt") == texts


def test_archive_above_size_limit_is_rejected():
    content = bytearray(build_zip({"a": "ham,hi"}))
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, 3 * 10**9)
    with pytest.raises(SpamsiftError, match="2 GB"):
        parse_labeled_rows(bytes(content), "file.zip")


def test_invalid_json_error_includes_line_number():
    with pytest.raises(SpamsiftError, match="line 2"):
        parse_texts(json.dumps({"text": "hi"}) + "\n{oops\n", "file.jsonl")


@pytest.mark.parametrize(
    "row_prefixes",
    [
        ["AD-SHOP,", "+15550100,", "+15550101,"],
        ["Al,SMS,", "Bo,RCS,", "Cy,SMS,"],
        ["Al,SMS,", "Bo,RCS,", "Cy,RCS,"],
    ],
)
def test_first_data_row_is_not_detected_as_header(row_prefixes):
    texts = ["Half price on everything this week", "home in ten minutes", "did you feed the cat"]
    assert parse_texts("\n".join(map(str.__add__, row_prefixes, texts, strict=True))) == texts


def test_comment_column_is_not_detected_as_text():
    assert parse_texts("sms_content,comment\nhi there,checked twice by the night shift\n") == [
        "hi there"
    ]
    with pytest.raises(SpamsiftError, match="wording, comment"):
        parse_texts("wording,comment\nhome in ten,checked twice\n")


def test_footer_row_is_skipped():
    assert parse_texts("id,text\n1,hi\n2\n3,bye\nExported in May\n") == ["hi", "", "bye"]


def test_fasttext_lines_are_parsed():
    content = "__label__spam win, now\n\n__label__ham\tsee you\n"
    assert parse_labeled_rows(content, "a.txt") == [("spam", "win, now"), ("ham", "see you")]
    assert parse_texts(content, "a.txt") == ["win, now", "see you"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Позвони мне вечером, когда освободишься"),
        ("gbk", "明天下午三点在学校门口见面，别忘了带书"),
        ("shift_jis", "あしたの午後、駅の前で待っています"),
        ("cp1250", "Zadzwoń, kiedy będziesz już w pociągu, proszę"),
        ("cp1252", "Just £3 at the café"),
        ("mac_roman", "Je suis déjà à la gare, le train a été annulé"),
        ("utf-16-le", "call me later"),
        ("utf-16-be", "Позвони мне вечером"),
        ("utf-8", "a NUL \0 and an escape \x1b[2J"),
    ],
)
def test_encoding_is_detected(encoding, text):
    assert parse_texts(f"{text}\nok\n".encode(encoding), "a.txt") == [text, "ok"]


def test_encoding_option_overrides_detection():
    assert parse_texts("text\nда\n".encode("cp866"), encoding="cp866") == ["да"]
    for encoding in ("klingon", "hex"):
        with pytest.raises(SpamsiftError, match="not an encoding"):
            parse_texts("hi", encoding=encoding)


def test_truncated_utf8_character_raises_error_with_line_number():
    with pytest.raises(SpamsiftError, match="line 3 is not utf-8"):
        parse_texts("text\nпривет\n€".encode()[:-1] + b"\nbye\n")
