"""Detect out-of-distribution messages by their out-of-vocabulary (OOV) word rate.

The model's confidence cannot do this: it is as high for an unseen language as for a known one.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable

from spamsift.text.deobfuscation import deobfuscate_text

# Excludes links and IDs, which are always OOV. Each Chinese or Japanese character is one word.
_WORD = re.compile(r"([\u3040-\u30ff\u4e00-\u9fff])|(?<![\w/@.-])([^\W\d_]{3,})(?![\w/@]|\.\w)")
OOV_PSEUDOCOUNT = 2  # known words added to every message, to smooth the rate of short ones


def find_common_words(texts: Iterable[str], min_count: int) -> list[int]:
    """Return the sorted hashes of the words that occur in at least `min_count` texts."""
    text_counts = Counter(word_hash for text in texts for word_hash in set(_hash_words(text)))
    return sorted(word_hash for word_hash, count in text_counts.items() if count >= min_count)


def compute_oov_rate(text: str, known_words: frozenset[int]) -> float:
    """Return the smoothed fraction of the words in `text` whose hash is not in `known_words`."""
    word_hashes = _hash_words(text)
    oov_count = sum(word_hash not in known_words for word_hash in word_hashes)
    return oov_count / (len(word_hashes) + OOV_PSEUDOCOUNT)


def _hash_words(text: str) -> list[int]:
    matches = _WORD.findall(deobfuscate_text(text).lower())
    return [zlib.crc32((character or word).encode()) for character, word in matches]
