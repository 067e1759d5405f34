"""A linear model over hashed character n-grams that adjusts margins to fit user corrections."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spamsift.arrays import FloatArray, IndexArray
from spamsift.checkpoint.manifest import Manifest, make_corrupt_file_error
from spamsift.checkpoint.paths import ADAPTER_FILE
from spamsift.filesystem import compute_sha256, replace_atomically
from spamsift.text.deobfuscation import deobfuscate_text

MAX_NGRAM_LENGTH = 4
HASH_BITS = 20  # an n-gram's hash is its feature index
# Texts hashed at once: a chunk fits in one core's cache, and a text index in 32 - HASH_BITS bits.
CHUNK_SIZE = 256


def hash_ngrams(texts: list[str], min_length: int = 2) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield, per chunk, each text's distinct n-gram count and the concatenated feature indices."""
    for chunk in batched(texts, CHUNK_SIZE, strict=False):
        padded_texts = [
            f" {deobfuscate_text(text).lower()} ".ljust(MAX_NGRAM_LENGTH) for text in chunk
        ]
        code_points = np.frombuffer("".join(padded_texts).encode("utf-32-le"), np.uint32).copy()
        code_points[code_points - ord("0") < 10] = ord("0")  # digit values are uninformative
        # A key has the text index in its high bits and the feature index in its low bits.
        text_prefixes = np.arange(len(chunk), dtype=np.uint32) << HASH_BITS
        prefixes = np.repeat(text_prefixes, [len(text) for text in padded_texts])
        hashes, keys_by_length = code_points * np.uint32(0x85EBCA6B), []
        for offset in range(1, MAX_NGRAM_LENGTH):
            hashes = (hashes[:-1] + code_points[offset:]) * np.uint32(0x9E3779B1)
            is_within_text = prefixes[:-offset] == prefixes[offset:]
            keys_by_length.append((prefixes[offset:] | hashes >> (32 - HASH_BITS))[is_within_text])
        sorted_keys = np.sort(np.concatenate(keys_by_length[min_length - 2 :]))
        unique_keys = sorted_keys[np.append(True, sorted_keys[1:] != sorted_keys[:-1])]
        ngram_counts = np.diff(np.searchsorted(unique_keys, text_prefixes), append=len(unique_keys))
        yield ngram_counts, (unique_keys & (2**HASH_BITS - 1)).astype(np.intp)


@dataclass(frozen=True)
class NgramAdapter:
    weights: NDArray[np.float32]  # (features, 2): the margin's offset and the change in its slope
    examples: NDArray[np.void]  # the fingerprint, label and sketch of each training example
    threshold: float  # the spam threshold that the weights were fitted for
    # Of the corrections that conflict with each other. Such a message gets the action `review`.
    review_fingerprints: frozenset[str] = frozenset()

    def adjust_margins(self, texts: list[str], base_margins: FloatArray) -> FloatArray:
        weight_sums = [
            np.add.reduceat(self.weights.take(feature_indices, axis=0), counts.cumsum() - counts)
            / np.sqrt(counts)[:, None]
            for counts, feature_indices in hash_ngrams(texts)
        ]
        is_finite = np.isfinite(base_margins)  # a blank text keeps its margin of -inf
        offsets, slopes = np.concatenate([np.empty((0, 2)), *weight_sums])[is_finite].T
        margins = base_margins.copy()
        margins[is_finite] += offsets + slopes * base_margins[is_finite]
        return margins

    def compute_ngram_coverage(self, texts: list[str]) -> FloatArray:
        """Return the fraction of each text's longest n-grams that occur in a training example."""
        fractions = [
            np.add.reduceat(self.weights[feature_indices, 0] != 0, counts.cumsum() - counts)
            / counts
            for counts, feature_indices in hash_ngrams(texts, MAX_NGRAM_LENGTH)
        ]
        return np.concatenate([np.empty(0), *fractions])

    def save(self, directory: Path) -> None:
        """Write the nonzero weights. The array names are part of the checkpoint format."""
        feature_indices = np.flatnonzero(self.weights.any(axis=1))
        with replace_atomically(directory / ADAPTER_FILE) as path, path.open("wb") as file:
            np.savez(
                file,
                columns=feature_indices,
                weights=self.weights[feature_indices],
                rows=self.examples,
                at=self.threshold,
                review=np.array(sorted(self.review_fingerprints), "S16"),
            )

    @classmethod
    def load(cls, directory: Path, manifest: Manifest) -> Self | None:
        """Return the checkpoint's adapter, or None if it has none."""
        if ADAPTER_FILE not in manifest.file_sizes:
            return None
        path = directory / ADAPTER_FILE
        if compute_sha256(path) != manifest.checksums.get(ADAPTER_FILE):
            raise make_corrupt_file_error(path)
        weights = np.zeros((2**HASH_BITS, 2), np.float32)
        with np.load(path) as arrays:
            weights[arrays["columns"]] = arrays["weights"]
            review_fingerprints = arrays.get("review", np.empty(0)).astype(str).tolist()
            return cls(weights, arrays["rows"], float(arrays["at"]), frozenset(review_fingerprints))
