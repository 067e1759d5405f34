"""Model-written rows never silently replace the real rows of an unavailable source."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, assert_cli_error, make_labeled_rows, write_csv


@pytest.mark.parametrize("change", ["removed", "replaced"])
def test_evaluate_requires_the_real_test_rows(run_cli, change):
    shutil.copytree(REPOSITORY_ROOT / "tests/released/format1", ".", dirs_exist_ok=True)
    Path("messages.csv").rename("moved.csv")
    if change == "replaced":
        write_csv("messages.csv", make_labeled_rows(5, 5, seed=9))
    arguments = ["evaluate", "--checkpoint", "checkpoint", "--json"]
    assert_cli_error(run_cli(*arguments), "messages.csv", "--data builtin")
    assert json.loads(run_cli(*arguments, "--data", "moved.csv").stdout)["rows"] == 30


@pytest.mark.parametrize(
    "arguments",
    [
        ["evaluate", "--checkpoint", "builtin"],
        ["distill", "--checkpoint", "builtin"],
        ["train", "--from", "builtin", "--data", "a.csv", "--max-false-alarms", 0.05],
    ],
    ids=lambda arguments: arguments[0],
)
def test_invalid_uci_override_is_an_error(run_cli, monkeypatch, arguments):
    monkeypatch.setenv("SPAMSIFT_UCI", "missing.zip")
    write_csv("a.csv", make_labeled_rows(2, 2))
    assert_cli_error(run_cli(*arguments), "SPAMSIFT_UCI", "missing.zip")
