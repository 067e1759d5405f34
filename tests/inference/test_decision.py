import json
from collections import Counter
from copy import replace

import numpy as np
import pytest
from helpers import HAM_TEXT, SPAM_TEXT, make_labeled_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier
from spamsift.data.dataset import Dataset
from spamsift.inference.decision import ModelOutput, compute_margins
from spamsift.labels import KIND_CLASSES, KIND_LABELS

LOGIT_ROWS = st.lists(st.lists(st.floats(-20, 20), min_size=5, max_size=5), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def classifier_with_actions(classifier):
    """The tiny run has too few validation rows to enable `allow` and `block` itself."""
    return classifier.with_policy(replace(classifier.policy, allow_below=0.2, block_above=0.8))


@given(LOGIT_ROWS, st.floats(0, 1))
def test_kind_and_action_are_consistent_with_label(classifier_with_actions, logit_rows, threshold):
    classifier = classifier_with_actions
    policy = replace(classifier.policy, threshold=threshold)
    manifest = replace(classifier.manifest, classes=KIND_CLASSES, policy=policy)
    logits = np.array(logit_rows)
    output = ModelOutput(compute_margins(logits, KIND_CLASSES), logits)
    verdicts = classifier.with_manifest(manifest).build_verdicts([HAM_TEXT] * len(logits), output)
    assert len(verdicts) == len(logits)
    for verdict in verdicts:
        assert KIND_LABELS[verdict.kind] == verdict.label
        assert verdict.action in ("review", "block" if verdict.label == "spam" else "allow")


def test_run_with_few_validation_rows_reviews_every_message(classifier):
    verdicts = classifier.examine_many([HAM_TEXT, SPAM_TEXT])
    assert [verdict.action for verdict in verdicts] == ["review"] * 2


def test_confident_predictions_are_allowed_or_blocked(classifier_with_actions):
    verdicts = classifier_with_actions.examine_many([HAM_TEXT, SPAM_TEXT, ""])
    assert [verdict.action for verdict in verdicts] == ["allow", "block", "allow"]


def test_high_oov_rate_forces_review(classifier_with_actions):
    oov_text = "tafadhali nitumie hiyo pesa kwenye namba nyingine"
    confident_output = ModelOutput(np.array([-20.0, 20.0]), np.zeros((2, 2)))
    verdicts = classifier_with_actions.build_verdicts([oov_text] * 2, confident_output)
    assert [verdict.action for verdict in verdicts] == ["review"] * 2


def test_binary_checkpoint_has_no_kind(run_cli, classifier):
    assert classifier.examine(SPAM_TEXT).kind is None
    result = run_cli("classify", "--checkpoint", classifier.directory, "--details", SPAM_TEXT)
    assert result.stdout.split("\t")[2:4] == ["-", "review"]


def predict_most_common_kind(classifier, messages, true_kind):
    verdicts = classifier.examine_many(
        message.text for message in messages if message.kind == true_kind
    )
    return Counter(verdict.kind for verdict in verdicts).most_common(1)[0][0]


@pytest.mark.slow
def test_model_trained_on_builtin_predicts_and_reports_kinds(run_cli, tiny_llama_directory):
    arguments = ["--base", tiny_llama_directory, "--data", "builtin", "--split", "0.3,0.05,0.65"]
    arguments += ["--epochs", 5, "--lr", 1e-2, "--from-scratch", "--out", "run"]
    assert run_cli("train", *arguments).returncode == 0
    metrics = json.loads(run_cli("evaluate", "--checkpoint", "run", "--json").stdout)
    assert metrics["by_kind"].keys() == {"personal", "code", "notice"}
    assert sum(metrics["actions"]["spam"].values()) == sum(metrics["kinds"]["spam"].values())
    classifier = Classifier.load("run")
    dataset = Dataset.from_checkpoint(classifier.directory)
    # The tiny model fits every kind on its train split, but generalizes only on the frequent ones.
    for kind in KIND_LABELS:
        assert predict_most_common_kind(classifier, dataset.train, kind) == kind
    for kind in ("personal", "notice", "scam"):
        assert predict_most_common_kind(classifier, dataset.messages, kind) == kind
    data_path = write_csv("a.csv", make_labeled_rows(9, 9))
    result = run_cli("evaluate", "--checkpoint", "run", "--data", data_path)
    assert "kind by the model" in result.stdout
