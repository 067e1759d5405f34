"""Leave-one-out attribution: the change in log-odds when each word is removed."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spamsift.arrays import FloatArray
from spamsift.errors import SpamsiftError
from spamsift.text.tokenizer import get_length_error

# Chinese and Japanese have no spaces, so every two characters count as one word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\s\u3040-\u30ff\u4e00-\u9fff]{1,100}")
MAX_PASSAGE_WORDS, MAX_PASSAGE_CHARACTERS = 80, 600
NEGLIGIBLE_PROBABILITY = 0.05


class Word(NamedTuple):
    text: str
    start: int  # `message[start:end]` is the word
    end: int
    weight: float  # the decrease in the log-odds of spam when the word is removed


def compute_attributions(
    text: str, compute_log_odds: Callable[[list[str]], FloatArray]
) -> list[Word]:
    """Return the weight of each word in the passage of `text` that has the highest log-odds."""
    if length_error := get_length_error(text):
        raise SpamsiftError(length_error)
    passages = _split_passages(list(_WORD.finditer(text)))
    if not passages:
        return []
    passage_log_odds = compute_log_odds(
        [text[words[0].start() : words[-1].end()] for words in passages]
    )
    words, log_odds = passages[passage_log_odds.argmax()], passage_log_odds.max()
    start, end = words[0].start(), words[-1].end()
    ablated_log_odds = compute_log_odds(
        [text[start : word.start()] + text[word.end() : end] for word in words]
    )
    # Removing the only word leaves a blank text, whose log-odds of -inf count as neutral here.
    weights = np.nan_to_num(log_odds, neginf=0) - np.nan_to_num(ablated_log_odds, neginf=0)
    return [
        Word(word[0], *word.span(), weight)
        for word, weight in zip(words, weights.tolist(), strict=True)
    ]


def select_salient_words(words: list[Word], spam_probability: float) -> list[Word]:
    """Return the words whose absolute weight exceeds a quarter of the maximum.

    A word is omitted if the label that it supports has a negligible probability.
    """
    min_weight = max((abs(word.weight) / 4 for word in words), default=0)
    return [
        word
        for word in words
        if abs(word.weight) > min_weight
        and (spam_probability if word.weight > 0 else 1 - spam_probability) > NEGLIGIBLE_PROBABILITY
    ]


def _split_passages(words: list[re.Match[str]]) -> list[list[re.Match[str]]]:
    """Split `words` into half-overlapping passages."""
    passages = []
    start_index = 0
    while start_index < len(words):
        max_end = words[start_index].start() + MAX_PASSAGE_CHARACTERS
        candidates = words[start_index : start_index + MAX_PASSAGE_WORDS]
        passage = [word for word in candidates if word.end() <= max_end]
        passages.append(passage)
        if passage[-1] is words[-1]:
            break
        start_index += (len(passage) + 1) // 2
    return passages
