import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import copyfile
from tempfile import mkdtemp

import pytest
from helpers import REPOSITORY_ROOT, read_csv
from hypothesis import given
from hypothesis import strategies as st

from spamsift import SpamsiftError
from spamsift.adaptation.label_file import (
    LABEL_FILE_OPTIONS,
    SAMPLE_FILE_COLUMNS,
    LabelFile,
    build_label_file_message,
)
from spamsift.labels import Label
from spamsift.readers.labels import read_labeled_texts

PATH = Path("labels.csv")


def read_pairs(path=PATH):
    """Return the (label, text) rows, and assert that `train --data` reads the same ones."""
    pairs = [(row.label, row.text) for row in LabelFile(path).read_rows()]
    training_rows = [row[:2] for row in read_labeled_texts(path, LABEL_FILE_OPTIONS)]
    assert [(text, label == "spam") for label, text in pairs] == training_rows
    return pairs


def test_file_saved_by_6de479d_is_read_and_extended():
    copyfile(REPOSITORY_ROOT / "tests/released/label_file/labels.csv", PATH)
    original_content = PATH.read_bytes()
    LabelFile(PATH).create()
    LabelFile(PATH).append_label("new", Label.HAM)
    assert PATH.read_bytes() == original_content + b'"ham","new",1\r\n'
    assert read_pairs() == [
        ("ham", 'she said "fine"; then left\nsecond line'),
        ("ham", "see you at home, mum"),
        ("spam", r"a\x1b[2Jb cash bonus"),
        ("spam", "'=1+1 claim your prize"),
        ("spam", "выиграй приз £500 🙂"),
        ("ham", "new"),
    ]


def test_new_file_has_mode_600_and_existing_file_keeps_its_mode():
    LabelFile(PATH).append_label("first", Label.HAM)
    assert stat.S_IMODE(PATH.stat().st_mode) == 0o600
    PATH.chmod(0o640)
    LabelFile(PATH).append_label("second", Label.HAM)
    assert stat.S_IMODE(PATH.stat().st_mode) == 0o640


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("delimiter", [";", ",", "\t"])
def test_file_saved_by_spreadsheet_keeps_delimiter_columns_and_rows(delimiter, encoding):
    content = 'note|text|label\r\nmine|"café for £5\nat noon"|ham\r\n|later|\r\n|win cash|spam'
    PATH.write_bytes(content.replace("|", delimiter).encode(encoding))
    label_file = LabelFile(PATH)
    label_file.create()
    label_file.append_label("да; нет, 🙂", Label.HAM)
    label_file.update_rows(lambda rows: rows[:1], Label.SPAM)
    label_file.update_rows(lambda rows: rows[1:2], None)
    assert read_pairs() == [("spam", "café for £5\nat noon"), ("ham", "да; нет, 🙂")]
    assert label_file.read_rows()[0].record["note"] == "mine"
    assert f"{delimiter}later{delimiter}" in PATH.read_text("utf-8")


@given(st.lists(st.text("ab\"',;\t\r\n\0 =\u2028é", max_size=12).map("x{}x".format), min_size=2))
def test_appended_texts_are_read_back_and_deleted_individually(texts):
    label_file = LabelFile(Path(mkdtemp(dir=".")) / PATH)
    for text in texts:
        label_file.append_label(text, Label.HAM)
    label_file.update_rows(lambda rows: rows[:1], None)
    expected_texts = [build_label_file_message(text).text for text in texts[1:]]
    assert [text for _, text in read_pairs(label_file.path)] == [
        text.replace("\r\n", "\n").replace("\r", "\n") for text in expected_texts
    ]


def test_concurrent_appends_and_rewrites_lose_no_row_and_expose_no_partial_row():
    texts = [f"message {index} {'x' * 5000} end" for index in range(40)]
    LabelFile(PATH).append_label("first end", Label.HAM)

    def modify_and_read(text):
        LabelFile(PATH).append_label(text, Label.HAM)
        LabelFile(PATH).update_rows(lambda rows: rows[:1], Label.SPAM)
        return all(row["text"].endswith("end") for row in read_csv(PATH))

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(modify_and_read, texts))
    assert sorted(text for _, text in read_pairs()[1:]) == sorted(texts)


@pytest.mark.parametrize("text", [" ", "x" * 60_000, "a,1\nham,b,1\nham,c,1\nham,d"])
def test_text_that_would_make_the_file_unreadable_is_rejected(text):
    LabelFile(PATH).append_label("first", Label.HAM)
    with pytest.raises(SpamsiftError):
        LabelFile(PATH).append_label(text, Label.SPAM)
    assert read_pairs() == [("ham", "first")]


def test_random_sample_and_corrections_cannot_share_a_file():
    LabelFile(PATH).create()
    LabelFile(Path("sample.csv"), SAMPLE_FILE_COLUMNS).create()
    for label_file in (LabelFile(PATH, SAMPLE_FILE_COLUMNS), LabelFile(Path("sample.csv"))):
        with pytest.raises(SpamsiftError, match="cannot share a file"):
            label_file.create()
