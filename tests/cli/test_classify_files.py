"""Input and output handling of `classify`, with the packaged model."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import CLI_COMMAND, HAM_TEXT, assert_cli_error, parse_json_lines, run_cli_subprocess

from spamsift.readers.records import ReaderOptions
from spamsift.readers.table import TableReader

CSV_CONTENT = f"id,from,body\n7,Ann,{HAM_TEXT}\n"


def test_file_path_as_text_argument_suggests_the_input_flag(run_cli):
    Path("inbox.csv").write_text(CSV_CONTENT)
    Path("hello").write_text(CSV_CONTENT)
    result = run_cli("classify", "inbox.csv")
    assert_cli_error(result, "--input inbox.csv")
    assert not result.stdout
    assert run_cli("classify", "hello", "other.csv", "a." * 5000).stdout.count("\n") == 3


def test_column_option_parses_stdin_as_a_table():
    arguments = ["classify", "--text-column", "body", "--format", "jsonl"]
    [record] = parse_json_lines(run_cli_subprocess(*arguments, stdin=CSV_CONTENT).stdout)
    assert (record["id"], record["text"]) == ("7", HAM_TEXT)


def test_sender_column_is_read_and_validated(run_cli):
    Path("log.txt").write_text(CSV_CONTENT)
    [[row]] = TableReader(Path("log.txt"), ReaderOptions(sender_column="From"))
    assert (row.text, row.sender) == (HAM_TEXT, "Ann")
    arguments = ["classify", "--input", "log.txt", "--sender-column"]
    assert_cli_error(run_cli(*arguments, "to"), "id, from, body")
    assert_cli_error(run_cli(*arguments, "from", "--input-format", "lines"), "no columns")


@pytest.mark.parametrize("file_name", ["out.xlsx", "out.HTML", "out.xml", "out.csv.gz"])
def test_unsupported_output_extension_is_rejected(run_cli, file_name):
    assert_cli_error(run_cli("classify", HAM_TEXT, "--output", file_name), ".csv")
    assert not list(Path().iterdir())


def test_sigterm_deletes_the_temporary_output_file():
    command = [*CLI_COMMAND, "classify", "--output", "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        print(HAM_TEXT, file=process.stdin, flush=True)
        while process.poll() is None and not any(path.stat().st_size for path in Path().iterdir()):
            time.sleep(0.02)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("file_descriptor", "arguments"), [(0, []), (0, ["--output", "out.csv"]), (1, [HAM_TEXT])]
)
def test_closed_standard_stream_is_reported(file_descriptor, arguments):
    Path("out.csv").touch()
    result = run_cli_subprocess(
        "classify", *arguments, stdin=None, preexec_fn=lambda: os.close(file_descriptor)
    )
    assert_cli_error(result, "is closed")


def test_csv_on_stdout_is_not_translated_to_windows_newlines(run_cli, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), newline="\r\n")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        run_cli("classify", "two\nlines", "--format", "csv")
    content = stdout.buffer.getvalue()
    assert (content.count(b"\r"), content.count(b"\r\n")) == (2, 2)
    assert b'"two\nlines"' in content


def test_empty_csv_result_has_a_header(run_cli):
    Path("in.csv").write_text(CSV_CONTENT)
    Path("empty.txt").touch()
    arguments = ["classify", "--format", "csv", "--input"]
    header, _ = run_cli(*arguments, "in.csv").stdout.splitlines(keepends=True)
    assert run_cli(*arguments, "in.csv", "--only", "spam").stdout == header
    assert run_cli(*arguments, "empty.txt").stdout == header.replace('"id","from",', "")


def test_output_file_is_private(run_cli):
    run_cli("classify", HAM_TEXT, "--output", "out.jsonl")
    assert Path("out.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("action", "expected_text"), [("allow", "alpha"), ("block", "beta")])
def test_only_filters_by_action(run_cli, action, expected_text):
    Path("rules.toml").write_text("[allow]\npatterns = ['alpha']\n[block]\npatterns = ['beta']\n")
    arguments = ["classify", "alpha", "beta", "--rules", "rules.toml", "--format", "jsonl"]
    [record] = parse_json_lines(run_cli(*arguments, "--only", action).stdout)
    assert (record["text"], record["action"]) == (expected_text, action)
    assert run_cli(*arguments, "--only", "review").stdout == ""


def test_json_lines_list_the_domains_of_links(run_cli):
    Path("in.csv").write_text("domains,text\nx,pay at https://a.tolls.co.uk/p or b.top/1\ny,hi\n")
    records = parse_json_lines(run_cli("classify", "--input", "in.csv", "--format", "jsonl").stdout)
    assert [(record["domains"], record["input_domains"]) for record in records] == [
        (["tolls.co.uk", "b.top"], "x"),
        ([], "y"),
    ]
