import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from dataclasses import FrozenInstanceError

import pandas as pd
import pytest
from helpers import CLI_COMMAND, HAM_TEXT, SPAM_TEXT, make_labeled_rows
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier, SpamsiftError


def get_probabilities(predictions):
    return [prediction.spam_probability for prediction in predictions]


def test_classify_many_separates_spam_from_ham(classifier):
    predictions = classifier.classify_many([SPAM_TEXT, HAM_TEXT])
    assert [prediction.label for prediction in predictions] == ["spam", "ham"]


@given(st.lists(st.text(max_size=60), max_size=12), st.randoms())
def test_probability_is_independent_of_batch(classifier, other_texts, rng):
    texts = ["running late, order for me", "word " * 200, *other_texts]
    rng.shuffle(texts)
    expected = get_probabilities(map(classifier.classify, texts))
    assert get_probabilities(classifier.classify_many(texts)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("text", ["", " \t\n", "\u200b"])
def test_blank_message_is_ham_at_any_threshold(classifier, text):
    assert Classifier.load(classifier.directory, threshold=0).classify(text) == ("ham", 0)


def test_invalid_arguments_raise_descriptive_errors(classifier):
    assert classifier.classify_many([]) == []
    with pytest.raises(SpamsiftError, match="use classify for one message"):
        classifier.classify_many("hello")
    with pytest.raises(SpamsiftError, match="NoneType"):
        classifier.classify_many([None])
    with pytest.raises(SpamsiftError, match="0 to 1"):
        Classifier.load(classifier.directory, threshold=float("nan"))


def test_pickle_preserves_threshold(classifier):
    restored_classifier = pickle.loads(
        pickle.dumps(Classifier.load(classifier.directory, threshold=1))
    )
    assert restored_classifier.classify(SPAM_TEXT) == (
        "ham",
        classifier.classify(SPAM_TEXT).spam_probability,
    )


def test_classifier_is_immutable_and_with_policy_returns_copy(classifier):
    with pytest.raises(FrozenInstanceError):
        classifier.adapter = None
    modified_classifier = classifier.with_policy(replace(classifier.policy, threshold=1))
    assert modified_classifier.classify(SPAM_TEXT).label == "ham"
    assert classifier.classify(SPAM_TEXT).label == "spam"


def test_classifier_is_thread_safe(classifier):
    texts = [text for _, text in make_labeled_rows()]
    with ThreadPoolExecutor(8) as executor:
        actual = get_probabilities(executor.map(classifier.classify, texts))
    assert actual == pytest.approx(get_probabilities(classifier.classify_many(texts)), abs=1e-6)


def test_classify_imports_no_large_library_and_opens_no_socket(classifier):
    program = f"""
import atexit, sys
socket_events = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and socket_events.append(event))
forbidden_modules = {{"torch", "pandas", "matplotlib", "fastapi", "scipy", "requests"}}
atexit.register(lambda: print(sorted(forbidden_modules & set(sys.modules)), socket_events))
sys.argv = ["spamsift", "--checkpoint", {str(classifier.directory)!r}, "--explain", "hello"]
from spamsift.cli import main
main("classify")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stdout.splitlines()[-1] == "[] []"


def test_classify_writes_nothing_to_home_directory(tmp_path):
    # Pass only these variables: ONNX Runtime disables its own telemetry if one such as CI is set.
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    subprocess.run([*CLI_COMMAND, "classify", "hello"], env=env, check=True)
    assert not list(tmp_path.iterdir())


def test_word_weight_equals_log_odds_change_on_removal(classifier):
    text = "dinner 🙂 tonight  jackpot prize"
    words = classifier.explain(text)
    assert [text[word.start : word.end] for word in words] == text.split()
    log_odds, ablated_log_odds = classifier.compute_log_odds([text, text.replace("jackpot", "")])
    assert words[3].weight == pytest.approx(log_odds - ablated_log_odds, abs=1e-4)
    assert classifier.explain("  ") == []


def test_explain_returns_one_passage_of_long_message(classifier):
    words = random.Random(0).choices(HAM_TEXT.split(), k=8000)
    assert 40 <= len(classifier.explain(" ".join(words))) <= 80


def test_table_or_mapping_is_rejected(classifier):
    frame = pd.DataFrame({"text": [SPAM_TEXT]})
    for table in (frame, frame.to_dict("list")):
        for classify in (classifier.classify_many, classifier.examine_many):
            with pytest.raises(SpamsiftError, match="pass one column"):
                classify(table)
        with pytest.raises(SpamsiftError, match="senders must be a list"):
            classifier.examine_many([SPAM_TEXT], table)
    assert classifier.classify_many(frame["text"]) == [classifier.classify(SPAM_TEXT)]


@pytest.mark.parametrize("missing_value", [float("nan"), pd.NA, None], ids=str)
def test_missing_value_is_no_sender(classifier, tmp_path, missing_value):
    rules_path = tmp_path / "rules.toml"
    rules_path.write_text("block.senders = ['bob', 'nan']")
    classifier = Classifier.load(classifier.directory, rules=rules_path)
    verdicts = classifier.examine_many(
        [HAM_TEXT] * 2, pd.Series(["bob", missing_value], dtype=object)
    )
    assert [verdict.rule for verdict in verdicts] == ["block sender bob", None]
