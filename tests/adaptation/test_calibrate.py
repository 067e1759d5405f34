import numpy as np
import pytest
from helpers import (
    SPAM_TEXT,
    assert_cli_error,
    make_labeled_rows,
    make_oov_rows,
    read_manifest_json,
    write_csv,
)

from spamsift import Classifier
from spamsift.data.dataset import Dataset
from spamsift.data.message import Message
from spamsift.evaluation.fpr_limit import (
    fit_fpr_threshold,
    format_fpr_bound,
    select_calibration_messages,
)


@pytest.fixture
def run_calibrate(run_cli):
    return lambda data_path, *options, checkpoint="builtin": run_cli(
        "calibrate", "--checkpoint", checkpoint, "--data", data_path, "--out", "out", *options
    )


def test_calibrate_updates_thresholds_and_preserves_scores(run_calibrate):
    texts = [text for _, text in make_labeled_rows(0, 400)]
    parent = Classifier.load("builtin")
    assert sum(prediction.label == "spam" for prediction in parent.classify_many(texts)) > 40
    result = run_calibrate(write_csv("mine.csv", [("ham", text) for text in texts]))
    assert "within 0.01" in result.stdout
    assert "your own messages" in result.stdout
    calibrated = Classifier.load("out")
    assert calibrated.compute_log_odds(texts).tolist() == parent.compute_log_odds(texts).tolist()
    verdicts = calibrated.examine_many(texts)
    assert sum(verdict.label == "spam" for verdict in verdicts) <= 4
    assert sum(verdict.action == "block" for verdict in verdicts) <= 2


def test_duplicate_messages_count_once_per_occurrence(run_calibrate):
    data_path = write_csv("a.csv", make_labeled_rows(200, 0) + [("ham", SPAM_TEXT)] * 40)
    run_calibrate(data_path, "--max-false-alarms", 0.1)
    assert Classifier.load("builtin").classify(SPAM_TEXT).label == "spam"
    assert Classifier.load("out").classify(SPAM_TEXT).label == "ham"


def test_small_sample_defaults_to_minimum_provable_fpr(run_calibrate):
    data_path = write_csv("small.csv", make_labeled_rows(40, 5))
    assert_cli_error(run_calibrate(data_path, "--max-false-alarms", 0.01), "299")
    assert_cli_error(run_calibrate(data_path, "--max-false-alarms", 0), "between")
    assert run_calibrate(data_path).returncode == 0
    max_fpr = read_manifest_json("out")["settings"]["max_false_alarms"]
    assert max_fpr == pytest.approx(0.073, abs=0.005)


def test_label_files_and_adapter_examples_are_rejected(run_cli, run_calibrate):
    rows = [(label, text, 1) for label, text in make_labeled_rows(400)]
    label_path = write_csv("labels.csv", rows, ["label", "text", "count"])
    assert_cli_error(run_calibrate(label_path), "random sample")
    corrections_path = write_csv("corrections.csv", make_oov_rows(9))
    run_cli("train", "--from", "builtin", "--data", corrections_path, "--out", "adapted")
    assert_cli_error(run_calibrate(corrections_path, checkpoint="adapted"), "trained on every row")


def test_highest_scoring_ham_kind_sets_threshold_without_user_rows():
    dataset = Dataset([], {})
    uci_messages = [Message(f"chat {index}", False, "uci") for index in range(400)]
    messages = select_calibration_messages(dataset, uci_messages, 0.01)
    probabilities = np.array([0.9 if message.kind == "notice" else 0.1 for message in messages])
    assert 0.9 < fit_fpr_threshold(messages, probabilities, 0.01) < 0.92
    description = format_fpr_bound(messages, 0.01, 0.9)
    assert "uci (SMS of 2011), 400 ham" in description
    assert "notice messages (model-written), 299 ham" in description
    user_messages = [Message(f"mine {index}", False, "mine.csv") for index in range(299)]
    assert select_calibration_messages(dataset, uci_messages + user_messages, 0.01) == user_messages
