"""Find the corrections that a classifier cannot separate, whose action must be `review`."""

import logging
from dataclasses import replace

import numpy as np

from spamsift.arrays import FloatArray
from spamsift.data.correction_log import CorrectionLog, get_latest_labels
from spamsift.data.message import Message, find_conflicting_keys, get_spam_mask
from spamsift.inference.adapter import NgramAdapter
from spamsift.inference.classifier import Classifier
from spamsift.text.near_duplicates import match_sketches

logger = logging.getLogger(__name__)

MAX_LISTED_ROWS = 10
MAX_LISTED_CHARACTERS = 160


def mark_conflicts(
    classifier: Classifier,
    examples: list[Message],
    base_margins: FloatArray,
    log: CorrectionLog,
    inherited_fingerprints: frozenset[str],
) -> NgramAdapter:
    """Return the adapter of `classifier`, fitted on `examples`, with its `review_fingerprints`."""
    adapter = classifier.adapter
    assert adapter is not None
    texts = [message.text for message in examples]
    fingerprints_by_row = [classifier.compute_fingerprints(text) for text in texts]
    labeled_fingerprints = [
        (fingerprint, message.is_spam)
        for message, fingerprints in zip(examples, fingerprints_by_row, strict=True)
        for fingerprint in fingerprints
    ]
    conflicts = set(inherited_fingerprints).difference(*fingerprints_by_row)
    # The log includes the corrections that are no longer in any source.
    logged_labels = [(key[0], is_spam) for key, is_spam in get_latest_labels(log).items()]
    conflicts |= find_conflicting_keys(labeled_fingerprints + logged_labels)
    conflicts |= _find_unverifiable_conflicts(adapter, examples)
    is_wrong = classifier.score_margins(texts, base_margins).is_spam != get_spam_mask(examples)
    conflicts |= {examples[index].fingerprint for index in np.flatnonzero(is_wrong)}

    conflicting_rows = [
        message
        for message, fingerprints in zip(examples, fingerprints_by_row, strict=True)
        if not conflicts.isdisjoint(fingerprints)
    ]
    log_rows(
        "Corrections that the model cannot distinguish from a message with the other label get "
        "the action review; use --rules to separate them by sender or pattern",
        conflicting_rows,
    )
    return replace(adapter, review_fingerprints=frozenset(conflicts))


def _find_unverifiable_conflicts(adapter: NgramAdapter, examples: list[Message]) -> set[str]:
    """Find near-duplicates with opposite labels, of which one is no longer in any source.

    The fit cannot read that row, so it may have moved the row to the other label.
    """
    rows = adapter.examples
    fingerprints = rows["fingerprint"].astype(str)
    is_loaded = np.isin(fingerprints, [message.fingerprint for message in examples])
    conflicts: set[str] = set()
    for has_label in (rows["spam"], ~rows["spam"]):
        loaded, missing = is_loaded & has_label, ~is_loaded & ~has_label
        if loaded.any() and missing.any():
            for queries, references in ((loaded, missing), (missing, loaded)):
                is_match = match_sketches(rows["sketch"][queries], rows["sketch"][references])
                conflicts.update(fingerprints[queries][is_match].tolist())
    return conflicts


def log_rows(description: str, messages: list[Message]) -> None:
    """If there are any `messages`, log `description`, their count and the first few."""
    if messages:
        logger.warning(f"{description}. Rows: {len(messages):,}")
    for message in messages[:MAX_LISTED_ROWS]:
        text = message.text[:MAX_LISTED_CHARACTERS]
        logger.warning(f"  {message.source}, line {message.line_number}: {message.label} {text!r}")
