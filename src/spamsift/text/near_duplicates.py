"""Find near-duplicates without comparing all pairs.

Two texts are near-duplicates if the cosine similarity of their character 4-gram sets is at least
`MIN_SIMILARITY`. MinHash bands generate candidate pairs, and the cosine similarity verifies them.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spamsift.arrays import BoolArray, IndexArray

type GroupIds = NDArray[np.int32]

MIN_SIMILARITY = 0.7
# A pair at exactly `MIN_SIMILARITY` has an identical band with probability 0.996.
BAND_COUNT, BAND_SIZE = 32, 3
SIGNATURE_SIZE = BAND_COUNT * BAND_SIZE
# A near-duplicate pair agrees on about half of its signature or more.
MIN_SIGNATURE_AGREEMENT = 0.33
# The stored form of a text: its n-gram count and one byte of each MinHash, which is too little to
# recover an n-gram. The field names are part of the checkpoint format.
SKETCH_DTYPE = np.dtype([("grams", np.uint32), ("hashes", np.uint8, SIGNATURE_SIZE)])
SKETCH_TOLERANCE = 0.05  # sketches only estimate similarity, so borderline pairs count as matches
CANDIDATES_PER_BAND = 6
CHUNK_SIZE = 20_000  # texts or pairs processed at once, to bound memory


def group_near_duplicates(texts: list[str]) -> GroupIds:
    """Return a group ID per text. Groups are connected components of near-duplicate pairs."""
    ngram_chunks = [
        _build_ngram_matrix(texts[start : start + CHUNK_SIZE])
        for start in range(0, len(texts), CHUNK_SIZE)
    ]
    signatures = np.concatenate([_compute_signatures(chunk) for chunk in ngram_chunks])
    ngrams = sparse.vstack(ngram_chunks, format="csr")
    group_ids = np.arange(len(texts), dtype=np.int32)
    for band in np.split(signatures, BAND_COUNT, axis=1):
        # Sorting makes equal bands adjacent; each text is compared with the next two only.
        order = np.lexsort(band.T)
        left = np.concatenate([order[:-1], order[:-2]])
        right = np.concatenate([order[1:], order[2:]])
        has_equal_band = (band[left] == band[right]).all(axis=1)
        is_candidate = has_equal_band & (group_ids[left] != group_ids[right])
        left, right = left[is_candidate], right[is_candidate]
        is_match = np.zeros(len(left), dtype=bool)
        for start in range(0, len(left), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            is_match[chunk] = _verify_pairs(ngrams, signatures, left[chunk], right[chunk])
        group_ids = merge_groups(group_ids, group_ids[left[is_match]], group_ids[right[is_match]])
    return group_ids


def merge_groups(group_ids: GroupIds, left_ids: GroupIds, right_ids: GroupIds) -> GroupIds:
    """Merge group `left_ids[i]` with `right_ids[i]` for every i, and renumber `group_ids`."""
    shape = (len(group_ids), len(group_ids))
    edges = sparse.coo_array((np.ones(len(left_ids)), (left_ids, right_ids)), shape)
    component_ids: GroupIds = connected_components(edges, directed=False)[1]
    return component_ids[group_ids]


def compute_sketches(texts: list[str]) -> NDArray[np.void]:
    sketches = np.empty(len(texts), SKETCH_DTYPE)
    for start in range(0, len(texts), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        ngrams = _build_ngram_matrix(texts[chunk])
        sketches["grams"][chunk] = np.diff(ngrams.indptr)
        sketches["hashes"][chunk] = _compute_signatures(ngrams) >> 12 & 255
    return sketches


def match_sketches(queries: NDArray[np.void], references: NDArray[np.void]) -> BoolArray:
    """Return, for each sketch in `queries`, whether `references` contains a near-duplicate."""
    is_match = np.zeros(len(queries), bool)
    if not len(references):
        return is_match
    for band in np.split(np.arange(SIGNATURE_SIZE), BAND_COUNT):
        query_keys, reference_keys = (
            sketches["hashes"][:, band] @ 256 ** np.arange(BAND_SIZE)
            for sketches in (queries, references)
        )
        order = reference_keys.argsort()
        first_positions = np.searchsorted(reference_keys[order], query_keys)
        for offset in range(CANDIDATES_PER_BAND):
            candidates = order[np.minimum(first_positions + offset, len(references) - 1)]
            indices = np.flatnonzero((reference_keys[candidates] == query_keys) & ~is_match)
            is_match[indices] = _compare_sketches(queries[indices], references[candidates[indices]])
    return is_match


def _compare_sketches(left: NDArray[np.void], right: NDArray[np.void]) -> BoolArray:
    """Estimate each pair's cosine similarity from its Jaccard index, and apply the threshold."""
    jaccard = (left["hashes"] == right["hashes"]).mean(axis=1)
    left_sizes, right_sizes = left["grams"].astype(float), right["grams"]
    intersection_sizes = np.minimum(
        (left_sizes + right_sizes) * jaccard / (1 + jaccard), np.minimum(left_sizes, right_sizes)
    )
    min_similarity = MIN_SIMILARITY - SKETCH_TOLERANCE
    is_match: BoolArray = intersection_sizes >= min_similarity * np.sqrt(left_sizes * right_sizes)
    return is_match


def _build_ngram_matrix(texts: list[str]) -> sparse.csr_array:
    """Return one row per text, with True at the 30-bit hash of each of its 4-grams."""
    padded_texts = [text.ljust(4) for text in texts]
    lengths = np.array([len(text) for text in padded_texts])
    encoded_text = "".join(padded_texts).encode("utf-32-le")
    code_points = np.frombuffer(encoded_text, np.uint32).astype(np.uint64)
    hashes = np.zeros(len(code_points) - 3, np.uint64)
    for offset in range(4):
        hashes = (hashes + code_points[offset:][: len(hashes)]) * np.uint64(0x9E3779B97F4A7C15)
    text_indices = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
    is_within_text = text_indices[:-3] == text_indices[3:]
    rows = text_indices[:-3][is_within_text]
    columns = (hashes[is_within_text] >> np.uint64(34)).astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(len(texts), 2**30))


def _compute_signatures(ngrams: sparse.csr_array) -> NDArray[np.uint32]:
    """Return MinHash signatures: each row's minimum n-gram hash under each permutation."""
    # Multiplication by an odd number is a permutation of the 32-bit integers.
    multipliers = np.random.default_rng(0).integers(2**32, size=SIGNATURE_SIZE, dtype=np.uint32) | 1
    hashes, row_starts = ngrams.indices.astype(np.uint32), ngrams.indptr[:-1]
    minima = [np.minimum.reduceat(hashes * multiplier, row_starts) for multiplier in multipliers]
    return np.stack(minima, axis=1)


def _verify_pairs(
    ngrams: sparse.csr_array, signatures: NDArray[np.uint32], left: IndexArray, right: IndexArray
) -> BoolArray:
    """Return whether rows `left[i]` and `right[i]` are near-duplicates, for every i."""
    # The signature comparison is cheap and rejects most pairs.
    agreement = (signatures[left] == signatures[right]).mean(axis=1)
    indices = np.flatnonzero(agreement > MIN_SIGNATURE_AGREEMENT)
    left_ngrams, right_ngrams = ngrams[left[indices]], ngrams[right[indices]]
    intersection_sizes, left_sizes, right_sizes = (
        np.diff(matrix.indptr)
        for matrix in (left_ngrams.multiply(right_ngrams), left_ngrams, right_ngrams)
    )
    norms = np.sqrt(left_sizes.astype(float) * right_sizes)
    is_match = np.zeros(len(left), bool)
    is_match[indices] = intersection_sizes >= MIN_SIMILARITY * norms
    return is_match
