import random
import stat
from pathlib import Path

import pytest
from helpers import (
    OOV_WORDS,
    assert_cli_error,
    make_labeled_rows,
    make_oov_rows,
    read_csv,
    write_csv,
)

from spamsift import Classifier
from spamsift.adaptation import active_learning


def write_input_file(texts):
    return write_csv("input.csv", [(text,) for text in texts], ["text"])


def run_pick(run_cli, input_path, output_path="labels.csv"):
    result = run_cli("pick", "--input", input_path, "--output", output_path)
    assert result.returncode == 0, result.stderr
    return read_csv(output_path)


def test_near_duplicates_are_grouped_into_one_row_with_count(run_cli):
    near_duplicates = [
        f"Parcel {index} is held, pay the fee at parcel.example{'!' * (index % 3)}"
        for index in range(40)
    ]
    input_path = write_input_file([*near_duplicates, "lunch?", "lunch?", " ", "z" * 60_000])
    rows = run_pick(run_cli, input_path)
    assert sorted((row["label"], int(row["count"])) for row in rows) == [("", 2), ("", 40)]
    assert stat.S_IMODE(Path("labels.csv").stat().st_mode) == 0o600


def test_pick_selects_cluster_confidently_predicted_as_ham(run_cli):
    rng, classifier = random.Random(0), Classifier.load("builtin")
    words = OOV_WORDS["spam"].split()
    cluster_texts = [
        f"ok sorry mum i'll be late, {' '.join(rng.sample(words, 4))}" for _ in range(25)
    ]
    alphabet = "abcdefghijklmnopqrstuvwxyz0123456789   "
    noise_texts = ["".join(rng.choices(alphabet, k=40)) for _ in range(600)]
    min_cluster_confidence = abs(classifier.compute_log_odds(cluster_texts)).min()
    # Uncertainty sampling alone would select over 100 noise texts before any cluster text.
    assert (abs(classifier.compute_log_odds(noise_texts)) < min_cluster_confidence).sum() > 100
    rows = run_pick(run_cli, write_input_file(noise_texts + cluster_texts))
    assert {row["text"] for row in rows} & set(cluster_texts)


def test_size_limited_pool_includes_large_group(monkeypatch):
    max_pool_size = active_learning.RANDOM_SAMPLE_SIZE + 20
    monkeypatch.setattr(active_learning, "MAX_POOL_SIZE", max_pool_size)
    texts = [text for _, text in make_labeled_rows(1500, 0)] + ["one loud campaign"] * 50
    pool = active_learning.CandidatePool.from_texts(Classifier.load("builtin"), texts)
    assert len(pool.texts) == max_pool_size
    assert "one loud campaign" in pool.texts


def test_pick_excludes_rows_adapted_from_partially_labeled_file(run_cli):
    texts = [text for _, text in make_oov_rows(8)] + ["=1+1", "+1", "a\x1b[2Jb"]
    input_path = write_input_file(texts)
    selected_texts = [row["text"] for row in run_pick(run_cli, input_path)]
    assert {"'=1+1", "'+1", r"a\x1b[2Jb"} < set(selected_texts)
    unlabeled_texts = [text for text in selected_texts if not text.isascii()][:3]
    rows = [("" if text in unlabeled_texts else "ham", text, 1) for text in selected_texts]
    write_csv("labels.csv", rows, ["label", "text", "count"])
    assert "no label" in run_cli("train", "--from", "builtin", "--data", "labels.csv").stderr
    remaining_rows = run_pick(run_cli, input_path, output_path="remaining.csv")
    assert sorted(row["text"] for row in remaining_rows) == sorted(unlabeled_texts)


@pytest.mark.parametrize(
    ("output_path", "expected_error"),
    [("labeled.csv", "overwritten"), ("input.csv", "is an input"), ("a.xlsx", ".csv")],
)
def test_pick_rejects_unsafe_output_path(run_cli, output_path, expected_error):
    original_content = write_csv("labeled.csv", [("ham", "hello")]).read_bytes()
    result = run_cli("pick", "--input", write_input_file(["hi"]), "--output", output_path)
    assert_cli_error(result, expected_error)
    assert Path("labeled.csv").read_bytes() == original_content
