"""Checkpoints of earlier releases load with the same scores, although the corpus has changed."""

import json
from pathlib import Path

import pytest
from helpers import make_labeled_rows, parse_json_lines, read_manifest_json, write_csv

from spamsift import Classifier
from spamsift.checkpoint.manifest import FORMAT_VERSION

RECORDED_VERDICTS = parse_json_lines(
    (Path(__file__).parent / "verdicts.jsonl").read_text(encoding="utf-8")
)
CHECKPOINTS = {
    "format1": "format1/checkpoint",
    "checkpoint": "format2/checkpoint",
    "adapted": "format2/adapted",
}


def test_format_1_returns_the_scores_of_its_release():
    scores = json.loads(Path("format1/scores.json").read_text(encoding="utf-8"))
    predictions = Classifier.load("format1/checkpoint").classify_many(list(scores))
    expected = pytest.approx(list(scores.values()), abs=1e-3)
    assert [prediction.spam_probability for prediction in predictions] == expected


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_returns_recorded_verdicts(name):
    texts = [row["text"] for row in RECORDED_VERDICTS]
    verdicts = Classifier.load(CHECKPOINTS[name]).examine_many(texts)
    for verdict, row in zip(verdicts, RECORDED_VERDICTS, strict=True):
        label, probability, kind, action = row[name]
        assert verdict[:4] == (label, pytest.approx(probability, abs=1e-4), kind, action)


def test_format_1_is_evaluated_on_its_test_split_only(run_cli):
    metrics = json.loads(run_cli("evaluate", "--checkpoint", "format1/checkpoint", "--json").stdout)
    assert (metrics["rows"], metrics["accuracy"]) == (30, 1)
    assert 100 < metrics["by_source"]["builtin"]["rows"] <= 850


@pytest.mark.parametrize("checkpoint", ["format1/checkpoint", "format2/checkpoint"])
def test_checkpoint_recognizes_near_duplicates_of_its_training_rows(run_cli, checkpoint):
    path = write_csv("quoted.csv", [(label, f'"{text}"') for label, text in make_labeled_rows()])
    result = run_cli("evaluate", "--checkpoint", checkpoint, "--data", path, "--json")
    assert 20 <= json.loads(result.stdout)["rows"] <= 30


@pytest.mark.slow
@pytest.mark.parametrize("parent", ["format1/checkpoint", "format2/checkpoint", "builtin"])
def test_checkpoint_can_be_adapted(run_cli, parent):
    text = "the raffle at school has a prize voucher"
    path = write_csv("corrections.csv", [("spam", text)])
    result = run_cli("train", "--from", parent, "--data", path, "--out", "child")
    assert result.returncode == 0, result.stderr
    classifiers = [Classifier.load(checkpoint) for checkpoint in (parent, "child")]
    assert [classifier.classify(text).label for classifier in classifiers] == ["ham", "spam"]
    parent_splits, child_splits = (
        json.loads((classifier.directory / "splits.json").read_text()) for classifier in classifiers
    )
    assert set(child_splits["test"]) <= set(parent_splits["test"])
    # The child has the current format, and its model still runs as the parent's did.
    texts = [row["text"] for row in RECORDED_VERDICTS]
    parent_margins, child_margins = (c.compute_base_margins(texts).tolist() for c in classifiers)
    assert child_margins == parent_margins


@pytest.mark.slow
@pytest.mark.usefixtures("short_exit_training")
def test_format_1_can_be_distilled(run_cli):
    result = run_cli("distill", "--checkpoint", "format1/checkpoint", "--out", "student")
    assert result.returncode == 0, result.stderr
    metrics = json.loads(run_cli("evaluate", "--checkpoint", "student", "--json").stdout)
    assert metrics["accuracy"] > 0.9
    assert read_manifest_json("student")["format"] == FORMAT_VERSION
