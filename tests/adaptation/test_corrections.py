"""No correction is lost: the newest label applies, and conflicting rows get the action review."""

import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, make_labeled_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier
from spamsift.data.correction_log import get_latest_labels, update_correction_log
from spamsift.data.dataset import Dataset
from spamsift.data.message import Message

RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests/released/format2"
TEXT = "the raffle at school has a prize voucher"
OTHER_ROW = ("ham", "gym moved to the hall by the station")
CHARGE_TEXT = "Your card was charged. If this was not you call {}"
GENUINE_TEXT, FORGED_TEXT = map(CHARGE_TEXT.format, ["18009359935", "18885550142"])


@pytest.fixture
def adapt(run_cli):
    """Return a function that adapts the last checkpoint that it created, at first a tiny one."""
    shutil.copytree(RELEASED_DIRECTORY, ".", dirs_exist_ok=True)
    directories = ["checkpoint"]

    def run_adaptation(*data_paths, parent=None):
        options = [option for path in data_paths for option in ("--data", path)]
        directories.append(f"v{len(directories)}")
        parent = parent or directories[-2]
        result = run_cli("train", "--from", parent, *options, "--out", directories[-1])
        assert result.returncode == 0, result.stderr
        result.classifier = Classifier.load(directories[-1])
        return result

    return run_adaptation


def get_actions(classifier, *texts):
    """Use action thresholds of 0.5, so that only a conflict can cause `review`."""
    policy = type(classifier.policy)(classifier.policy.scale, allow_below=0.5, block_above=0.5)
    return [verdict.action for verdict in classifier.with_policy(policy).examine_many(texts)]


def test_rows_that_differ_only_in_a_number_are_reported_and_reviewed(adapt):
    rows = [("ham", GENUINE_TEXT), ("spam", FORGED_TEXT), OTHER_ROW]
    result = adapt(write_csv("a.csv", rows), parent="builtin")
    assert "cannot distinguish" in result.stderr
    assert GENUINE_TEXT in result.stderr
    assert FORGED_TEXT in result.stderr
    texts = [text for _, text in rows]
    actions = get_actions(result.classifier, *texts, CHARGE_TEXT.format("12"))
    assert actions == ["review", "review", "allow", "review"]
    accuracy = sum(result.classifier.classify(text).label == label for label, text in rows) / 3
    assert f"The corrections after: accuracy {accuracy:.2%} on 3 rows" in result.stdout


def test_rows_with_the_same_placeholders_are_reviewed(adapt, trained_run):
    texts = [f"see the menu at https://bit.ly/{path}" for path in ("menu", "xKqZw", "other")]
    data_path = write_csv("a.csv", [("ham", texts[0]), ("spam", texts[1])])
    result = adapt(data_path, parent=trained_run.checkpoint_directory)
    assert "cannot distinguish" in result.stderr
    assert get_actions(result.classifier, *texts) == ["review"] * 3


@pytest.mark.parametrize("forged_text", [FORGED_TEXT, f"{FORGED_TEXT} x"])
def test_conflict_is_found_after_the_first_row_leaves_its_file(adapt, forged_text):
    adapt(write_csv("a.csv", [("ham", GENUINE_TEXT), OTHER_ROW]))
    result = adapt(write_csv("a.csv", [("spam", forged_text)]))
    assert "cannot distinguish" in result.stderr
    assert get_actions(result.classifier, GENUINE_TEXT, forged_text) == ["review"] * 2
    result = adapt(write_csv("a.csv", [("spam", TEXT)]))
    assert get_actions(result.classifier, GENUINE_TEXT, forged_text) == ["review"] * 2


def test_relabeling_resolves_a_conflict(adapt):
    adapt(write_csv("a.csv", [("ham", GENUINE_TEXT), ("spam", FORGED_TEXT)]))
    result = adapt(write_csv("b.csv", [("ham", FORGED_TEXT)]))
    assert "cannot distinguish" not in result.stderr
    assert get_actions(result.classifier, GENUINE_TEXT, FORGED_TEXT) == ["allow"] * 2


def test_newest_label_applies_across_files(adapt):
    ham_row = ("ham", TEXT)
    adapt(write_csv("a.csv", [ham_row]))
    result = adapt(write_csv("b.csv", [("spam", TEXT)]))
    assert get_actions(result.classifier, TEXT) == ["block"]

    # An unrelated row does not make the old rows of its file newer.
    result = adapt(write_csv("a.csv", [ham_row, OTHER_ROW]))
    assert get_actions(result.classifier, TEXT) == ["block"]
    assert "newer label" in result.stderr
    assert "The corrections after: accuracy 50.00% on 2 rows" in result.stdout

    result = adapt(write_csv("a.csv", [ham_row, OTHER_ROW, ham_row]), "b.csv")
    assert get_actions(result.classifier, TEXT) == ["allow"]
    messages = Dataset.from_checkpoint(result.classifier.directory).messages
    assert [message.label for message in messages if message.text == TEXT] == ["ham"]
    result = adapt(write_csv("c.csv", [("spam", "claim your casino bonus at the park")]))
    assert get_actions(result.classifier, TEXT) == ["allow"]
    assert "The corrections after: accuracy 100.00% on 1 rows" in result.stdout

    assert get_actions(adapt("b.csv").classifier, TEXT) == ["block"]


def test_correction_overrides_a_training_row_in_later_runs(adapt):
    label, text = make_labeled_rows()[-1]
    assert label == "spam"
    assert text in Path("messages.csv").read_text()
    adapt(write_csv("a.csv", [("ham", text)]))
    assert get_actions(adapt(write_csv("b.csv", [OTHER_ROW])).classifier, text) == ["allow"]
    with Path("messages.csv").open("a") as file:
        file.write(f"spam,{TEXT}\n")
    assert get_actions(adapt("messages.csv").classifier, text, TEXT) == ["allow", "block"]


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.booleans()), max_size=20))
def test_log_returns_the_last_appended_label(appended_rows):
    log, messages_by_source, expected_labels = [], {0: [], 1: [], 2: []}, {}
    for source_index, text, is_spam in appended_rows:
        message = Message(text, is_spam, "")
        messages_by_source[source_index].append(message)
        expected_labels[message.id] = is_spam
        log = update_correction_log(log, messages_by_source)
        assert get_latest_labels(log) == expected_labels
