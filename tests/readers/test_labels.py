import json
from pathlib import Path

import msgspec
import pytest
from helpers import assert_cli_error
from reader_helpers import parse_labeled_rows, write_file

from spamsift import SpamsiftError
from spamsift.checkpoint.manifest import SourceRecord
from spamsift.data.sources import find_source_record, load_source, reload_sources
from spamsift.readers.records import ReaderOptions


def parse_labels(header, *cells, **options):
    rows = [f"message number {number},{cell}" for number, cell in enumerate(cells)]
    return [
        label for label, _ in parse_labeled_rows("\n".join([f"text,{header}", *rows]), **options)
    ]


@pytest.mark.parametrize("column_name", ["is_genuine", "safe", "not_spam", "read", "type", "flag"])
def test_boolean_column_with_unknown_name_requires_option(column_name):
    with pytest.raises(SpamsiftError, match="--label-column"):
        parse_labels(column_name, "yes", "no")
    assert parse_labels(column_name, "yes", "no", spam_labels=("no",)) == ["ham", "spam"]


def test_boolean_column_named_for_ham_requires_spam_label():
    with pytest.raises(SpamsiftError, match="--spam-label"):
        parse_labels("is_genuine", "1", "0", label_column="is_genuine")
    assert parse_labels("flag", "1", "0", label_column="flag") == ["spam", "ham"]


def test_column_of_only_normal_is_not_label_column():
    assert parse_labels("priority,is_scam", "normal,0", "normal,1") == ["ham", "spam"]
    with pytest.raises(SpamsiftError, match="--label-column"):
        parse_labels("priority", "normal", "normal")


def test_multiple_label_columns_must_agree():
    assert parse_labels("label,label_text", "0,ham", "1,spam") == ["ham", "spam"]
    with pytest.raises(SpamsiftError, match="label, label_text"):
        parse_labels("label,label_text", "1,ham", "0,spam")


@pytest.mark.parametrize(
    ("spam_labels", "cells", "expected"),
    [
        (["promo"], "promo scam chat", "spam spam ham"),
        (["promo"], "1 0", "spam ham"),
        (["0"], "1 1", "ham ham"),
        (["0"], "0 1", "spam ham"),
        (["1"], "true false", "spam ham"),
        (["2"], "1 2", "ham spam"),
        (["ham"], "ham spam", "spam ham"),
    ],
)
def test_spam_label_option_selects_spam_values(spam_labels, cells, expected):
    assert parse_labels("label", *cells.split(), spam_labels=tuple(spam_labels)) == expected.split()


def test_prodigy_answer_determines_label():
    answers = ("accept", "reject", "ignore")
    lines = [json.dumps({"text": answer, "label": "SPAM", "answer": answer}) for answer in answers]
    assert parse_labeled_rows("\n".join(lines), "a.jsonl") == [
        ("spam", "accept"),
        ("ham", "reject"),
    ]


def test_single_label_sources_are_reloaded_from_records():
    write_file("hi, there\n\nsee you\n", "ham.txt")
    write_file("id,body\n1,win now\n", "spam.csv")
    options = ReaderOptions(spam_labels=("ham",))
    sources = [load_source(location, options) for location in ("ham=ham.txt", "spam=spam.csv")]
    expected = [[("hi, there", False), ("see you", False)], [("win now", True)]]
    assert [
        [(message.text, message.is_spam) for message in source.messages] for source in sources
    ] == expected
    Path("run").mkdir()
    stored_json = json.dumps(
        msgspec.to_builtins([source.to_record(Path("run")) for source in sources])
    )
    records = msgspec.json.decode(stored_json, type=list[SourceRecord])

    def reload_messages(*locations):
        reloaded_sources, unmatched_locations = reload_sources(
            records, Path("run"), list(locations), ReaderOptions()
        )
        assert [source.to_record(Path("run")).label for source in reloaded_sources] == [
            "ham",
            "spam",
        ]
        return [source.messages for source in reloaded_sources], unmatched_locations

    original_messages = [source.messages for source in sources]
    assert reload_messages() == (original_messages, [])
    assert reload_messages("spam=ham.txt") == (original_messages, ["spam=ham.txt"])
    Path("spam.csv").rename("moved.csv")
    assert reload_messages() == ([original_messages[0], []], [])
    assert (
        reload_messages("spam=moved.csv") == reload_messages("moved.csv") == (original_messages, [])
    )
    assert find_source_record("ham=moved.csv", records) is None


def test_existing_path_takes_precedence_over_label_prefix():
    write_file("label,text\nham,hi\n", "spam=1.csv")
    assert [message.is_spam for message in load_source("spam=1.csv", ReaderOptions()).messages] == [
        False
    ]


def test_report_does_not_overwrite_single_label_source(run_cli):
    write_file("win now\n", "spam.txt")
    assert_cli_error(
        run_cli("evaluate", "--data", "spam=spam.txt", "--report", "spam.txt"), "is an input"
    )
