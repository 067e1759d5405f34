import csv
import json
import os
import pty
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import (
    CLI_COMMAND,
    HAM_TEXT,
    SPAM_TEXT,
    assert_cli_error,
    parse_json_lines,
    read_csv,
    run_cli_subprocess,
    write_csv,
)

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def default_checkpoint(trained_run, monkeypatch):
    monkeypatch.setenv("SPAMSIFT_CHECKPOINT", str(trained_run.checkpoint_directory))


def classify_to_records(*arguments, **options):
    result = run_cli_subprocess("classify", "--format", "jsonl", *arguments, **options)
    return parse_json_lines(result.stdout)


def test_arguments_stdin_and_files_give_the_same_record(classifier):
    text = "café at six\u2028or later?"
    Path("crlf.txt").write_bytes(f"{text}\r\n".encode())
    Path("unterminated.txt").write_bytes(text.encode())
    expected = [
        {"text": text, **classifier.examine(text)._asdict(), "model": "tiny", "domains": []}
    ]
    assert classify_to_records(text) == expected
    assert classify_to_records(stdin=text + "\n") == expected
    assert classify_to_records("--input", "crlf.txt") == expected
    assert classify_to_records("--input", "unterminated.txt") == expected


def test_blank_messages_and_special_characters_keep_their_rows():
    texts = ["see you <|endoftext|> at six", "", "nul\0here", "surrogate \ud83d", "  "]
    jsonl = "\n".join(map(json.dumps, texts))
    records = classify_to_records("--input-format", "jsonl", stdin=jsonl)
    assert [record["text"] for record in records] == texts
    records = classify_to_records(stdin=f"{SPAM_TEXT}\n\n \n")
    assert [record["label"] for record in records] == ["spam", "ham", "ham"]


@pytest.mark.parametrize("text", [" " * 10**6 + "x", "z" * 5 * 10**6], ids=["spaces", "letters"])
def test_oversized_row_is_rejected_and_other_rows_are_classified(run_cli, text):
    write_csv("in.csv", [(1, HAM_TEXT), (2, f'{text}"'), (3, SPAM_TEXT)], ("id", "text"))
    result = run_cli("classify", "--input", "in.csv", "--format", "jsonl")
    assert_cli_error(result, "line 3", "50,000")
    assert [record["label"] for record in parse_json_lines(result.stdout)] == ["ham", None, "spam"]


def test_input_columns_are_preserved_and_conflicts_are_renamed():
    write_csv("in.csv", [("007", "x", "y", SPAM_TEXT)], ("id", "label", "input_label", "body"))
    [record] = classify_to_records("--input", "in.csv")
    assert (record["id"], record["label"], record["input_label"]) == ("007", "spam", "y")
    assert record["input_input_label"] == "x"


def test_only_filters_output_and_exit_code_reports_spam(run_cli):
    result = run_cli("classify", HAM_TEXT, SPAM_TEXT, "--only", "spam", "--exit-code")
    assert (result.returncode, result.stdout.count("\n")) == (1, 1)
    assert result.stdout.startswith("spam\t")
    assert run_cli("classify", HAM_TEXT, "--exit-code").returncode == 0
    assert run_cli("classify", SPAM_TEXT).returncode == 0


def test_csv_header_is_complete_when_the_first_batch_is_filtered_out(run_cli):
    write_csv("in.csv", [*[(1, HAM_TEXT)] * 5000, (2, SPAM_TEXT)], ("id", "text"))
    result = run_cli("classify", "--input", "in.csv", "--only", "spam", "--format", "csv")
    assert [record["id"] for record in csv.DictReader(result.stdout.splitlines())] == ["2"]


def test_formulas_and_control_characters_are_escaped(run_cli):
    texts = ["=1+1", " @SUM(A1)", "+44 7", "\x1b[2Jwipe\x9b\u202e", "café; two\nlines"]
    run_cli("classify", *texts, "--output", "out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    cells = [record["text"] for record in read_csv("out.csv")]
    assert cells == ["'=1+1", "' @SUM(A1)", "'+44 7", r"\x1b[2Jwipe\x9b\u202e", texts[4]]
    for output_format in ("text", "jsonl"):
        result = run_cli("classify", *texts, "--format", output_format, "--explain")
        lines = result.stdout.splitlines()
        assert len(lines) == 5
        assert all(line.replace("\t", "").isprintable() for line in lines)


@pytest.mark.slow
def test_output_is_atomic_and_never_overwrites_the_input(run_cli):
    Path("in.jsonl").write_text('"hi"\n' * 10**5 + "{invalid")
    Path("link.jsonl").symlink_to("in.jsonl")
    Path("out.txt").write_text("original")
    arguments = ["classify", "--input", "in.jsonl", "--output"]
    assert_cli_error(run_cli(*arguments, "link.jsonl"), "is an input")
    assert_cli_error(run_cli(*arguments, "out.txt"), "line 100001", "JSON")
    assert Path("out.txt").read_text() == "original"
    assert len(list(Path().iterdir())) == 3


def test_classify_output_is_rejected_as_training_data(run_cli):
    run_cli("classify", HAM_TEXT, SPAM_TEXT, "--output", "out.csv")
    assert_cli_error(run_cli("train", "--data", "out.csv"), "--label-column")


def test_stdin_is_classified_line_by_line():
    with subprocess.Popen([*CLI_COMMAND, "classify"], text=True, **PIPES) as process:
        for text, expected_label in ((SPAM_TEXT, "spam"), (HAM_TEXT, "ham")):
            print(text, file=process.stdin, flush=True)
            assert process.stdout.readline().startswith(expected_label)


def test_broken_pipe_exits_without_an_error():
    Path("large.txt").write_text(f"{HAM_TEXT}\n" * 50_000)
    with subprocess.Popen([*CLI_COMMAND, "classify", "--input", "large.txt"], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_explain_highlights_words_on_a_terminal():
    parent_fd, child_fd = pty.openpty()
    arguments = ["classify", "--checkpoint", "builtin", "--explain", "Claim your prize now"]
    subprocess.run([*CLI_COMMAND, *arguments], stdout=child_fd, env={**os.environ, "NO_COLOR": ""})
    assert b"\x1b[1;31mClaim\x1b[0m" in os.read(parent_fd, 1000)


def test_copied_checkpoint_loads_without_a_cache(trained_run, tmp_path):
    shutil.copytree(trained_run.checkpoint_directory, "copy/tiny")
    environment = {"HOME": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    records = classify_to_records("--checkpoint", "copy/tiny", SPAM_TEXT, env=environment)
    assert records == classify_to_records(SPAM_TEXT) != []


def test_version_flag_prints_the_package_version(run_cli):
    assert run_cli("--version").stdout == f"spamsift {version('spamsift')}\n"


def test_missing_input_or_checkpoint_is_reported(run_cli, monkeypatch):
    assert_cli_error(run_cli("classify", "--input", "missing.txt"), "missing.txt")
    monkeypatch.setenv("SPAMSIFT_CHECKPOINT", "deleted-run")
    assert_cli_error(run_cli("classify", "hi"), "deleted-run", "spamsift train")
