import json
import shutil

import pytest
from helpers import HAM_TEXT, SPAM_TEXT, assert_cli_error, make_labeled_rows, write_csv


@pytest.fixture
def run_evaluate(run_cli, trained_run):
    arguments = ["evaluate", "--checkpoint", trained_run.checkpoint_directory]
    return lambda *options: run_cli(*arguments, *options)


@pytest.fixture
def evaluate_to_json(run_evaluate):
    return lambda *options: parse_metrics(run_evaluate(*options, "--json"))


def parse_metrics(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_metrics_match_the_training_summary(run_evaluate, evaluate_to_json, trained_run):
    assert run_evaluate().stdout.split("\n\nExcluded")[0] in trained_run.stdout
    metrics = evaluate_to_json()
    assert metrics["rows"] == sum(metrics["confusion"].values()) == 300 - metrics["seen"]


@pytest.mark.parametrize("perturb_text", [str.upper, '"{}"'.format, "{} xx".format])
def test_near_duplicates_of_seen_rows_are_excluded(evaluate_to_json, perturb_text):
    rows = [(label, perturb_text(text)) for label, text in make_labeled_rows()]
    data_path = write_csv("near_duplicates.csv", rows)
    metrics = evaluate_to_json("--data", data_path)
    assert metrics["seen"] == pytest.approx(272, abs=5)
    assert metrics["rows"] == 300 - metrics["seen"]
    assert evaluate_to_json("--data", data_path, "--include-seen")["rows"] == 300


def test_excluding_every_row_is_an_error(run_evaluate):
    rows = make_labeled_rows()[:5]
    results = (run_evaluate("--data", write_csv("one.csv", [row])) for row in rows)
    assert_cli_error(next(result for result in results if result.returncode), "--include-seen")


def test_inverting_labels_complements_accuracy(evaluate_to_json):
    rows = [*make_labeled_rows(20, 20, seed=5), ("ham", SPAM_TEXT)]
    inverted_rows = [("ham" if label == "spam" else "spam", text) for label, text in rows]
    accuracy = evaluate_to_json("--data", write_csv("a.csv", rows))["accuracy"]
    inverted_accuracy = evaluate_to_json("--data", write_csv("b.csv", inverted_rows))["accuracy"]
    assert accuracy == pytest.approx(1 - inverted_accuracy)
    assert accuracy > 0.8


@pytest.mark.slow
def test_top_level_metrics_use_real_rows_and_undefined_metrics_are_null(evaluate_to_json):
    data_path = write_csv("ham.csv", [("ham", HAM_TEXT)])
    metrics = evaluate_to_json("--data", data_path, "--data", "builtin")
    assert (metrics["rows"], metrics["recall"], metrics["mcc"]) == (1, None, None)
    assert metrics["by_source"]["builtin"]["rows"] > 2000


def test_training_source_with_column_options_uses_the_test_split(evaluate_to_json, trained_run):
    metrics = evaluate_to_json("--data", trained_run.data_path, "--text-column", "text")
    assert metrics == evaluate_to_json()


def test_files_with_the_same_name_are_separate_sources(evaluate_to_json, tmp_path):
    (tmp_path / "other").mkdir()
    first_path = write_csv(tmp_path / "a.csv", [("ham", HAM_TEXT)])
    second_path = write_csv(tmp_path / "other/a.csv", [("spam", SPAM_TEXT)])
    assert len(evaluate_to_json("--data", first_path, "--data", second_path)["by_source"]) == 2


def test_threshold_option_overrides_the_stored_threshold(evaluate_to_json):
    assert evaluate_to_json("--threshold", 1)["recall"] == 0


def test_renamed_source_is_identified_by_its_hash(run_cli, evaluate_to_json, trained_run):
    shutil.copytree(trained_run.checkpoint_directory, "tiny")
    write_csv("messages.csv", make_labeled_rows(seed=9))
    assert_cli_error(run_cli("evaluate", "--checkpoint", "tiny"), "messages.csv", "--data")
    shutil.copy(trained_run.data_path, "renamed.csv")
    result = run_cli("evaluate", "--checkpoint", "tiny", "--data", "renamed.csv", "--json")
    assert parse_metrics(result) == evaluate_to_json()
