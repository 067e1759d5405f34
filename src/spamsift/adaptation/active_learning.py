"""Select the unlabelled messages whose labels are most informative."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Self

import numpy as np
from scipy import sparse

from spamsift.adaptation.fit import build_feature_matrix, compute_threshold_log_odds
from spamsift.adaptation.label_file import build_label_file_message
from spamsift.arrays import BoolArray, FloatArray, IndexArray
from spamsift.data.dataset import exclude_adapted_messages
from spamsift.data.message import Message
from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier
from spamsift.text.near_duplicates import group_near_duplicates
from spamsift.text.tokenizer import MAX_CHARACTERS, get_length_error

logger = logging.getLogger(__name__)

# Bounds on the number of groups that the model scores. Between them, MAX_POOL_BYTES applies.
MIN_POOL_SIZE, MAX_POOL_SIZE = 1000, 4000
MAX_POOL_BYTES = 500_000
RANDOM_SAMPLE_SIZE = 300  # this many leading candidates are a uniform random sample of the groups
NEIGHBOR_COUNT = 50
MAX_DOCUMENT_FREQUENCY = 200  # an n-gram in more candidates is uninformative about similarity
UNCERTAINTY_SCALE = 2.0  # log-odds from the threshold at which uncertainty decays to 1/e
# The "ham" and "spam" strategies ignore uncertainty and select large clusters with that predicted
# label, which finds confident misclassifications.
STRATEGY_SCHEDULE = (
    *("uncertainty", "ham", "uncertainty", "uncertainty", "spam"),
    *("uncertainty", "ham", "uncertainty", "uncertainty", "uncertainty"),
)


@dataclass(frozen=True)
class CandidatePool:
    """One representative per group of near-duplicates. Large groups are always included."""

    texts: list[str]
    message_counts: IndexArray  # the size of each candidate's group
    base_margins: FloatArray  # without the adapter
    is_adapted: BoolArray  # whether the adapter was already fitted on the candidate

    @classmethod
    def from_texts(
        cls, classifier: Classifier, texts: Iterable[str], requested_count: int = 0
    ) -> Self:
        representatives, group_sizes = _group_texts(texts)
        group_indices = _sample_groups(representatives, group_sizes, requested_count)
        candidate_texts = [representatives[index] for index in group_indices]
        messages = list(map(build_label_file_message, candidate_texts))
        new_messages = set(exclude_adapted_messages(messages, classifier.adapter))
        return cls(
            candidate_texts,
            group_sizes[group_indices],
            classifier.compute_base_margins(candidate_texts),
            np.array([message not in new_messages for message in messages]),
        )

    def compute_threshold_distances(self, classifier: Classifier) -> FloatArray:
        """Return each candidate's log-odds minus the threshold's, without running the model."""
        log_odds = classifier.score_margins(self.texts, self.base_margins).log_odds
        return log_odds - compute_threshold_log_odds(classifier.policy)

    def select_candidates(
        self, threshold_distances: FloatArray, count: int, excluded_indices: Iterable[int] = ()
    ) -> list[int]:
        """Greedily select up to `count` indices that maximize the weighted coverage of the pool.

        A candidate's coverage is its highest similarity to a selected, excluded or adapted one.
        """
        neighbor_indices, neighbor_similarities = self._nearest_neighbors
        uncertainties = np.exp(-np.abs(threshold_distances) / UNCERTAINTY_SCALE)
        strategy_weights = {
            "uncertainty": uncertainties * np.sqrt(self.message_counts),
            "ham": (threshold_distances <= 0) * self.message_counts,
            "spam": (threshold_distances > 0) * self.message_counts,
        }
        is_selected, coverage = np.zeros(len(self.texts), bool), np.zeros(len(self.texts))

        def mark_selected(index: int) -> None:
            is_selected[index], coverage[index] = True, 1
            np.maximum(coverage, self._compute_similarities([index])[0], out=coverage)

        for index in {*excluded_indices, *np.flatnonzero(self.is_adapted).tolist()}:
            mark_selected(index)
        selected_indices = []
        for strategy in islice(cycle(STRATEGY_SCHEDULE), min(count, int((~is_selected).sum()))):
            # The second term breaks ties when no candidate has the strategy's predicted label.
            weights = strategy_weights[strategy] + 1e-3 * strategy_weights["uncertainty"]
            added_coverage = np.maximum(neighbor_similarities - coverage[neighbor_indices], 0)
            gains = (added_coverage * weights[neighbor_indices]).sum(axis=1)
            selected_indices.append(int(np.where(is_selected, -1, gains).argmax()))
            mark_selected(selected_indices[-1])
        return selected_indices

    @cached_property
    def _tfidf_matrices(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The TF-IDF matrix over n-grams, and its transpose."""
        matrix = build_feature_matrix(self.texts)
        document_frequencies = np.bincount(matrix.indices)[matrix.indices]
        matrix.data = np.log((len(self.texts) + 1) / document_frequencies).astype(np.float32)
        matrix.data /= np.repeat(np.sqrt((matrix**2).sum(axis=1)), np.diff(matrix.indptr))
        is_ignored = (document_frequencies == 1) | (document_frequencies > MAX_DOCUMENT_FREQUENCY)
        matrix.data[is_ignored] = 0
        matrix.eliminate_zeros()
        return matrix, matrix.T.tocsr()

    def _compute_similarities(self, indices: list[int]) -> FloatArray:
        """Return the cosine of `indices` with all candidates, squared to suppress low values."""
        matrix, transposed_matrix = self._tfidf_matrices
        similarities: FloatArray = (matrix[indices] @ transposed_matrix).toarray() ** 2
        similarities[np.arange(len(indices)), indices] = 1
        return similarities

    @cached_property
    def _nearest_neighbors(self) -> tuple[IndexArray, FloatArray]:
        """The indices and similarities of each candidate's `NEIGHBOR_COUNT` nearest neighbors."""
        pool_size = len(self.texts)
        neighbor_count = min(NEIGHBOR_COUNT, pool_size)
        index_chunks, similarity_chunks = [], []
        for chunk in np.array_split(np.arange(pool_size), pool_size // 500 + 1):
            similarities = self._compute_similarities(chunk.tolist())
            order = np.argpartition(-similarities, neighbor_count - 1, axis=1)
            index_chunks.append(order[:, :neighbor_count].copy())
            similarity_chunks.append(np.take_along_axis(similarities, index_chunks[-1], axis=1))
        return np.concatenate(index_chunks), np.concatenate(similarity_chunks)


def _group_texts(texts: Iterable[str]) -> tuple[list[str], IndexArray]:
    """Return the most frequent text and the size of each group of near-duplicates."""
    text_counts = Counter(text for text in texts if text.strip())
    if oversized_texts := list(filter(get_length_error, text_counts)):
        skipped_count = sum(map(text_counts.pop, oversized_texts))
        logger.warning(f"Skipped {skipped_count:,} messages of over {MAX_CHARACTERS:,} characters")
    if not text_counts:
        raise SpamsiftError("found 0 messages to select from; pass an --input that has messages")
    unique_texts, frequencies = zip(*text_counts.most_common(), strict=True)
    canonical_texts = [Message(text, False, "").canonical_text for text in unique_texts]
    group_ids = group_near_duplicates(canonical_texts)
    _, first_indices = np.unique(group_ids, return_index=True)
    group_sizes = np.bincount(group_ids, frequencies).astype(np.intp)[group_ids[first_indices]]
    logger.info(
        f"{text_counts.total():,} messages, in {len(group_sizes):,} groups of near-duplicates"
    )
    return [unique_texts[index] for index in first_indices], group_sizes


def _sample_groups(texts: list[str], group_sizes: IndexArray, requested_count: int) -> IndexArray:
    """Return group indices in random order: a uniform sample, then a size-weighted sample."""
    permutation = np.random.default_rng(0).permutation(len(texts))
    priorities = group_sizes[permutation] / np.arange(1, len(texts) + 1)
    priorities[:RANDOM_SAMPLE_SIZE] = np.inf
    ranking = np.argsort(-priorities, kind="stable")[:MAX_POOL_SIZE]
    byte_counts = [len(texts[index].encode(errors="replace")) for index in permutation[ranking]]
    count_within_limit = (np.cumsum(byte_counts) <= MAX_POOL_BYTES).sum()
    pool_size = max(count_within_limit, MIN_POOL_SIZE, 2 * requested_count)
    return permutation[np.sort(ranking[:pool_size])]
