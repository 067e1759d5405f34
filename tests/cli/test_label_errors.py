import json

import pytest
from helpers import assert_cli_error, make_oov_rows, write_csv


def test_flipped_labels_are_listed_first_with_row_numbers(run_cli):
    rows = make_oov_rows(80)
    rows[3], rows[40] = ("ham", rows[3][1] + " \x1b[2J"), ("spam", rows[40][1])
    arguments = ["evaluate", "--data", write_csv("a.csv", rows), "--label-errors"]
    errors = json.loads(run_cli(*arguments, "--json").stdout)["label_errors"]
    assert {(error["row"], error["label"], error["text"]) for error in errors[:2]} == {
        (5, *rows[3]),
        (42, *rows[40]),
    }
    assert len(errors) < 8
    text = run_cli(*arguments).stdout
    assert [line.split()[0] for line in text.splitlines()[3:]] == [
        f"a.csv:{error['row']}" for error in errors
    ]
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "requires --data"),
        (["--data", "a.csv"], "at least 5 ham rows, found 2"),
        (["--data", "a.csv", "--against", "builtin"], "remove --against"),
    ],
)
def test_invalid_options_are_errors(run_cli, options, expected_message):
    write_csv("a.csv", make_oov_rows(4))
    assert_cli_error(run_cli("evaluate", "--label-errors", *options), expected_message)
