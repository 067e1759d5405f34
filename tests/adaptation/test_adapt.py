import json
import shutil
import subprocess
import sys
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    REPOSITORY_ROOT,
    assert_cli_error,
    compute_accuracy,
    make_labeled_rows,
    make_oov_rows,
    read_manifest_json,
    write_csv,
)
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier, SpamsiftError
from spamsift.adaptation.derive import adapt_checkpoint
from spamsift.adaptation.fit import build_feature_matrix
from spamsift.checkpoint.paths import KNOWN_WORDS_FILE
from spamsift.data.builtin import load_builtin_messages
from spamsift.data.dataset import DatasetSpec
from spamsift.filesystem import write_json
from spamsift.text.oov import find_common_words

FORMAT1_DIRECTORY = REPOSITORY_ROOT / "tests/released/format1"
HELD_OUT_ROWS = make_oov_rows(200, seed=1)
HELD_OUT_TEXTS = [text for _, text in HELD_OUT_ROWS]


@pytest.fixture(scope="module")
def adapted_classifier(tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted")
    corrections_path = write_csv(directory / "corrections.csv", make_oov_rows(30))
    parent_directory = Classifier.load("builtin").directory
    spec = DatasetSpec([str(corrections_path)], parent_directory=parent_directory)
    return adapt_checkpoint(spec, directory / "adapted").classifier


@pytest.fixture
def run_adaptation(run_cli):
    def run_command(parent, rows, output_directory, *options):
        data_path = write_csv("corrections.csv", rows)
        result = run_cli(
            "train", "--from", parent, "--data", data_path, "--out", output_directory, *options
        )
        assert result.returncode == 0, result.stderr
        return result

    return run_command


def compute_held_out_log_odds(checkpoint):
    return Classifier.load(checkpoint).compute_log_odds(HELD_OUT_TEXTS).tolist()


def test_adapter_learns_new_language_and_preserves_builtin_accuracy(adapted_classifier):
    directory = adapted_classifier.directory
    assert compute_accuracy("builtin", HELD_OUT_ROWS) < 0.9
    assert compute_accuracy(directory, HELD_OUT_ROWS) > 0.98
    rows = [(message.label, message.text) for message in load_builtin_messages()[::40]]
    assert compute_accuracy(directory, rows) > compute_accuracy("builtin", rows) - 0.01


def test_checkpoint_contains_no_message_text(adapted_classifier):
    content = b"".join(path.read_bytes() for path in adapted_classifier.directory.iterdir())
    for word in make_oov_rows(1)[0][1].split():
        assert not any(word.encode(encoding) in content for encoding in ("utf-8", "utf-32-le"))


@pytest.mark.slow
def test_incremental_adaptation_equals_single_adaptation(run_adaptation, adapted_classifier):
    rows = make_oov_rows(30)
    mislabeled_row = ("ham", rows[11][1])
    run_adaptation("builtin", [*rows[:10], mislabeled_row], "v1", "--epochs", 3)
    result = run_adaptation("v1", [mislabeled_row, *reversed(rows)], "v2")
    assert "corrections.csv has changed" in result.stderr
    assert "30 messages, 19 of them new" in result.stdout
    assert "The corrections after: accuracy 100.00%" in result.stdout
    assert "no longer verified" in result.stdout
    expected_log_odds = compute_held_out_log_odds(adapted_classifier.directory)
    assert compute_held_out_log_odds("v2") == expected_log_odds
    assert all(source["rows"] for source in read_manifest_json("v2")["sources"])


def test_adapter_retains_examples_whose_source_is_missing(run_adaptation, adapted_classifier):
    shutil.copytree(adapted_classifier.directory, "moved")
    rows = [("spam", "the raffle at school has a prize voucher")]
    assert "remain in the adapter" in run_adaptation("moved", rows, "next").stderr
    assert compute_accuracy("next", rows) == 1
    assert compute_accuracy("next", HELD_OUT_ROWS) > 0.98


def test_evaluate_excludes_near_duplicates_of_adapter_examples(run_cli, adapted_classifier):
    data_path = write_csv("quoted.csv", [(label, f'"{text}"') for label, text in make_oov_rows(30)])
    result = run_cli("evaluate", "--checkpoint", adapted_classifier.directory, "--data", data_path)
    assert_cli_error(result, "no row left")


@pytest.mark.slow
def test_parent_test_row_is_excluded_after_adapting_on_near_duplicate(run_cli, run_adaptation):
    def count_evaluated_rows(checkpoint):
        result = run_cli("evaluate", "--checkpoint", checkpoint, "--data", "moved.csv", "--json")
        return json.loads(result.stdout)["rows"]

    shutil.copytree(FORMAT1_DIRECTORY, ".", dirs_exist_ok=True)
    Path("messages.csv").rename("moved.csv")
    quoted_rows = [(label, f'"{text}"') for label, text in make_labeled_rows()[:150]]
    run_adaptation("checkpoint", quoted_rows, "adapted")
    assert count_evaluated_rows("adapted") < count_evaluated_rows("checkpoint") - 5


def test_oov_review_is_suppressed_only_for_adapted_vocabulary(adapted_classifier):
    policy = replace(adapted_classifier.policy, max_oov_rate=0.5, allow_below=0.5, block_above=0.5)
    write_json(Path(KNOWN_WORDS_FILE), sorted(find_common_words(["see you"], 1)))
    classifier = replace(adapted_classifier.with_policy(policy), directory=Path.cwd())
    assert "review" not in {verdict.action for verdict in classifier.examine_many(HELD_OUT_TEXTS)}
    assert classifier.examine("καλημέρα φίλε θέλεις καφέ αύριο").action == "review"
    assert classifier.with_adapter(None).examine(HELD_OUT_TEXTS[0]).action == "review"


@given(st.lists(st.text(max_size=30), min_size=1, max_size=5))
def test_single_text_margins_match_batched_feature_matrix(adapted_classifier, texts):
    texts, adapter = [*texts, HELD_OUT_TEXTS[0]], adapted_classifier.adapter
    shifts, slopes = (build_feature_matrix(texts) @ adapter.weights).T
    margins = [adapter.adjust_margins([text], np.array([2.0]))[0] for text in texts]
    assert margins == pytest.approx(2 + shifts + 2 * slopes, abs=1e-4)


def test_adapter_handles_blank_text_and_empty_batch(adapted_classifier):
    assert adapted_classifier.classify(" ") == ("ham", 0)
    assert adapted_classifier.examine_many([]) == []


def test_corrupt_or_missing_adapter_error_includes_file_name(adapted_classifier):
    path = Path(shutil.copytree(adapted_classifier.directory, "copy"), "taught.npz")
    for corrupt_file in (lambda: path.write_bytes(path.read_bytes()[::-1]), path.unlink):
        corrupt_file()
        with pytest.raises(SpamsiftError, match=r"taught\.npz"):
            Classifier.load("copy")


@pytest.mark.parametrize(
    ("options", "expected_error"), [([], "0 new corrections"), (["--layers", 1], "--layers")]
)
def test_invalid_arguments_create_no_output_directory(run_cli, options, expected_error):
    result = run_cli("train", "--from", "builtin", "--out", "out", *options)
    assert_cli_error(result, expected_error)
    assert not Path("out").exists()


@pytest.mark.slow
def test_fpr_limit_is_reapplied_while_validation_file_exists(run_adaptation):
    validation_path = write_csv("validation.csv", make_labeled_rows(120, 20))
    options = ["--val-data", validation_path, "--max-false-alarms", 0.05]
    result = run_adaptation("builtin", make_oov_rows(10), "v1", *options)
    assert "your own messages" in result.stdout
    assert "your own messages" in run_adaptation("v1", make_oov_rows(12), "v2").stdout
    validation_path.unlink()
    assert "0.05 is no longer verified" in run_adaptation("v2", make_oov_rows(14), "v3").stdout
    assert read_manifest_json("v3")["decision"] == read_manifest_json("v2")["decision"]


@pytest.mark.slow
def test_adaptation_does_not_import_torch():
    write_csv("a.csv", make_oov_rows(4))
    script = "import sys; sys.modules['torch'] = None; from spamsift.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "--from", "builtin", "--data", "a.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_export_rejects_checkpoint_with_adapter(run_cli, adapted_classifier):
    result = run_cli("export", "--checkpoint", adapted_classifier.directory, "--out", "out")
    assert_cli_error(result, "adapter")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("short_exit_training")
def test_distillation_preserves_adaptation(run_cli, run_adaptation):
    shutil.copytree(FORMAT1_DIRECTORY, ".", dirs_exist_ok=True)
    run_adaptation("checkpoint", make_oov_rows(30), "adapted")
    assert run_cli("distill", "--checkpoint", "adapted", "--out", "student").returncode == 0
    assert compute_accuracy("student", HELD_OUT_ROWS) > 0.98
