"""A scikit-learn classifier that adapts a checkpoint. It requires the `sklearn` extra."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from spamsift.adaptation.cross_validation import compute_prior_margins, find_supported_rows
from spamsift.adaptation.fit import fit_adapter
from spamsift.arrays import FloatArray, compute_probabilities
from spamsift.data.message import Message
from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier
from spamsift.text.tokenizer import get_length_error

SUPPORTED_LABEL_SETS = ({0, 1}, {"ham", "spam"})  # in each, spam sorts last
SVM_LOG_ODDS_SCALE = 6  # the log-odds of a text on the SVM's margin, whose decision value is 1


class InvalidInputError(SpamsiftError, ValueError):
    """scikit-learn's callers expect a ValueError for invalid input."""


class SpamEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Averages the log-odds of `checkpoint` with a new adapter, and of a character n-gram SVM.

    The adapter keeps what the GPT knows, which matters with few rows. The SVM has an intercept and
    IDF weights, and alone scores a text outside the GPT's vocabulary. The GPT is not trained.

    `X` is one column of texts. `y` has the labels 0 and 1, or "ham" and "spam". `predict` returns
    the more probable label; for another threshold, use scikit-learn's `FixedThresholdClassifier`.
    """

    def __init__(self, checkpoint: str | os.PathLike[str] = "builtin") -> None:
        self.checkpoint = checkpoint

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        texts, labels = _validate_texts(X), column_or_1d(y, warn=True)
        check_consistent_length(texts, labels)
        if (label_set := set(labels.tolist())) not in SUPPORTED_LABEL_SETS:
            found = ", ".join(sorted(map(repr, label_set))[:5]) or "none"
            raise InvalidInputError(
                f"y must contain both 0 and 1, or both 'ham' and 'spam'; found {found}"
            )
        self.classes_: NDArray[Any] = np.unique(labels)
        self.classifier_ = Classifier.load(self.checkpoint, threshold=0.5)
        spam_mask = (labels == self.classes_[1]).tolist()
        examples = [
            Message(text, is_spam, "X") for text, is_spam in zip(texts, spam_mask, strict=True)
        ]
        margins = compute_prior_margins(self.classifier_, texts)
        self.adapter_ = fit_adapter(examples, margins, self.classifier_.policy)
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        svm = LinearSVC(class_weight="balanced", random_state=0)
        self.svm_ = make_pipeline(vectorizer, svm).fit(texts, spam_mask)
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return the probabilities of ham and spam, with shape (texts, 2)."""
        check_is_fitted(self)
        texts = _validate_texts(X)
        margins = self.adapter_.adjust_margins(
            texts, compute_prior_margins(self.classifier_, texts)
        )
        adapted_log_odds = self.classifier_.policy.compute_log_odds(margins)
        svm_log_odds = SVM_LOG_ODDS_SCALE * self.svm_.decision_function(texts)
        is_supported = find_supported_rows(self.classifier_, texts)
        log_odds = np.where(is_supported, (adapted_log_odds + svm_log_odds) / 2, svm_log_odds)
        spam_probabilities = compute_probabilities(log_odds)
        return np.column_stack([1 - spam_probabilities, spam_probabilities])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = tags.classifier_tags.multi_class = False
        return tags


def _validate_texts(X: ArrayLike) -> list[str]:
    array = np.asarray(X, dtype=object)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InvalidInputError(f"X has shape {array.shape}; pass one column of texts")
    texts: list[str] = array.ravel().tolist()
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InvalidInputError(f"X[{index}] has type {type(text).__name__}; pass a str")
        if length_error := get_length_error(text):
            raise InvalidInputError(f"X[{index}]: {length_error}")
    return texts
