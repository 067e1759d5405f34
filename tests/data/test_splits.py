import random

import pytest
from helpers import make_labeled_rows
from hypothesis import given
from hypothesis import strategies as st

from spamsift.data.message import Message
from spamsift.data.splits import assign_splits, drop_duplicates

SPLIT_FRACTIONS = (0.8, 0.1, 0.1)


def make_messages(rows):
    return [Message(text, label == "spam", "file") for label, text in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See you at 6", "07fcd8d872e27633"),
        ("ＦＲＥＥ  pr\u00adize &amp; cаsh 100", "46d2115f149a74a9"),
        ("今晚一起吃饭吗", "6fe6289fa3ee4b30"),
    ],
)
def test_fingerprints_match_released_checkpoints(text, expected):
    assert Message(text, False, "file").fingerprint == expected


@given(st.integers(0, 1000))
def test_assign_splits_keeps_campaign_in_one_split_and_matches_fractions(seed):
    campaign = [("spam", f"Dear {name}, call 0{seed} for your award today") for name in "ABCDE"]
    messages = make_messages(campaign + make_labeled_rows())
    assignment = assign_splits(messages, SPLIT_FRACTIONS, seed, {})
    assert len({assignment[message.fingerprint] for message in messages[:5]}) == 1
    labels = [message.label for message in messages if assignment[message.fingerprint] == "test"]
    assert labels.count("ham") == pytest.approx(20, abs=3)
    assert labels.count("spam") == pytest.approx(10, abs=5)


def test_assign_splits_depends_on_seed_but_not_row_order():
    messages = make_messages(make_labeled_rows())
    shuffled_messages = random.Random(0).sample(messages, len(messages))
    assignment = assign_splits(messages, SPLIT_FRACTIONS, 0, {})
    assert assign_splits(shuffled_messages, SPLIT_FRACTIONS, 0, {}) == assignment
    assert assign_splits(messages, SPLIT_FRACTIONS, 1, {}) != assignment


def test_text_with_both_labels_is_logged_and_kept_in_one_split(
    run_cli, tiny_gpt2_directory, tmp_path
):
    rows = [("ham", "call me"), ("ham", "call me"), ("spam", "call me")]
    unique_messages = drop_duplicates(make_messages(rows))
    assert [message.is_spam for message in unique_messages] == [False, True]
    assert len(assign_splits(unique_messages, SPLIT_FRACTIONS, 0, {})) == 1
    (tmp_path / "both.csv").write_text("ham,call me\nspam,call me\nham,call me\n")
    stderr = run_cli("train", "--base", tiny_gpt2_directory, "--data", "both.csv").stderr
    assert "have both labels" in stderr
    assert "merged 1 exact" in stderr
