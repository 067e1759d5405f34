import random

import numpy as np
import pytest
from helpers import make_labeled_rows, read_manifest_json, write_csv
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier, SpamsiftError
from spamsift.checkpoint.paths import EARLY_EXIT_FILE
from spamsift.data.builtin import load_builtin_messages
from spamsift.training.config import TrainingConfig
from spamsift.training.early_exit import fit_exit_threshold


def compute_full_model_log_odds(classifier, texts):
    return classifier.with_model(classifier.model, None).compute_log_odds(texts)


@given(st.integers(0, 10**6), st.sampled_from([0.001, 0.004, 0.1]), st.floats(0, 5))
def test_exit_threshold_limits_disagreement_with_full_model(seed, max_disagreement, noise_std):
    rng = np.random.default_rng(seed)
    full_margins = rng.normal(0, 4, 2000)
    exit_margins, is_spam = full_margins + rng.normal(0, noise_std, 2000), full_margins > 0
    config = TrainingConfig(max_exit_disagreement=max_disagreement, min_exit_margin=1)
    threshold = fit_exit_threshold(exit_margins, is_spam, config)
    assert threshold <= -1
    assert ((exit_margins < threshold) & is_spam).sum() <= max_disagreement * 2000
    # The threshold is tight: it is min_exit_margin, or the margin of a misclassified row.
    assert threshold == -1 or threshold in exit_margins[is_spam]


def test_small_validation_split_disables_early_exit(classifier):
    assert classifier.early_exit_model is None
    assert not (classifier.directory / EARLY_EXIT_FILE).exists()


@pytest.mark.slow
def test_early_exit_is_trained_inherited_and_validated(run_cli, tiny_gpt2_directory, tmp_path):
    data_path = write_csv("train.csv", make_labeled_rows(2000, 1000))
    options = ["--epochs", "1", "--lr", "3e-3", "--split", "0.5,0.4,0.1", "--out", "parent"]
    result = run_cli("train", "--base", tiny_gpt2_directory, "--data", data_path, *options)
    assert result.returncode == 0
    classifier, rows = Classifier.load("parent"), make_labeled_rows(seed=1)
    texts = [text for _, text in rows]
    log_odds = classifier.compute_log_odds(texts)
    exited_early = log_odds != compute_full_model_log_odds(classifier, texts)
    is_spam = np.array([label == "spam" for label, _ in rows])
    assert exited_early[~is_spam].mean() > 0.5
    assert not exited_early[is_spam].any()
    assert (log_odds[exited_early] < 0).all()

    corrections_path = write_csv("corrections.csv", [("spam", "see you at the raffle")])
    result = run_cli("train", "--from", "parent", "--data", corrections_path, "--out", "child")
    assert result.returncode == 0
    assert read_manifest_json("child")["exit_lines"] == read_manifest_json("parent")["exit_lines"]
    exit_path = tmp_path / "child" / EARLY_EXIT_FILE
    exit_path.write_bytes(exit_path.read_bytes()[::-1])
    with pytest.raises(SpamsiftError, match=EARLY_EXIT_FILE):
        Classifier.load("child")


def test_log_odds_are_independent_of_batch_with_and_without_early_exit():
    classifier = Classifier.load("builtin")
    texts = [message.text for message in random.Random(0).sample(load_builtin_messages(), 40)]
    batch_log_odds = classifier.compute_log_odds(texts)
    full_model_count = (batch_log_odds == compute_full_model_log_odds(classifier, texts)).sum()
    assert 0 < full_model_count < len(texts)
    single_log_odds = [classifier.compute_log_odds([text])[0] for text in texts]
    assert batch_log_odds == pytest.approx(single_log_odds, abs=1e-4)
