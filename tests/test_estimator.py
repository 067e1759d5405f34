import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import HAM_TEXT, SPAM_TEXT, make_oov_rows
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from spamsift.estimator import SpamEstimator

FRAME = pd.DataFrame(make_oov_rows(40), columns=["label", "text"])


@pytest.fixture(scope="module")
def estimator():
    return SpamEstimator().fit(FRAME.text, FRAME.label)


def test_fit_learns_new_vocabulary_and_preserves_the_model(estimator):
    labels, texts = zip(*make_oov_rows(20, seed=1), strict=True)
    assert estimator.score(texts, labels) == 1
    texts = [HAM_TEXT, "You won $1000! Call now to claim", ""]
    assert estimator.predict(texts).tolist() == ["ham", "spam", "ham"]


def test_integer_labels_and_one_column_frame_give_the_same_probabilities(estimator):
    other = clone(estimator).fit(FRAME[["text"]], (FRAME.label == "spam").astype(int))
    assert (estimator.classes_.tolist(), other.classes_.tolist()) == (["ham", "spam"], [0, 1])
    probabilities = other.predict_proba(FRAME.text)
    np.testing.assert_array_equal(probabilities, estimator.predict_proba(FRAME.text))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_pickle_preserves_parameters_and_probabilities(estimator):
    restored = pickle.loads(pickle.dumps(estimator))
    assert restored.get_params() == {"checkpoint": "builtin"}
    texts = [SPAM_TEXT, FRAME.text[0]]
    np.testing.assert_array_equal(restored.predict_proba(texts), estimator.predict_proba(texts))


def test_cross_validation_scores_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame.text), SpamEstimator())
    scores = cross_val_score(pipeline, FRAME, FRAME.label, cv=2, scoring="roc_auc")
    assert scores.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("texts", "labels", "expected_message"),
    [
        (["a", "b"], ["good", "bad"], "found 'bad', 'good'"),
        (["a", "b"], [1, 1], "both 0 and 1"),
        (["a", None], [0, 1], r"X\[1\] has type NoneType"),
        (["a", "b" * 50_001], [0, 1], "limit"),
        ("ab", [0, 1], "one column"),
        (FRAME, FRAME.label, "one column"),
        (["a"], [0, 1], "inconsistent numbers"),
    ],
)
def test_invalid_input_raises_value_error(texts, labels, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        SpamEstimator().fit(texts, labels)


def test_predict_before_fit_raises():
    with pytest.raises(NotFittedError):
        SpamEstimator().predict([HAM_TEXT])


def test_package_import_loads_neither_torch_nor_sklearn():
    code = "import sys, spamsift; print({'torch', 'sklearn'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
