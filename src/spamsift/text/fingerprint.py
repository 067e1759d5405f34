"""The hash that identifies a message in a checkpoint. It is stored, so it must never change."""

import hashlib
import re

from spamsift.text.normalization import normalize_text


def canonicalize_text(text: str) -> str:
    """Return the normalized, case-folded text with every number replaced by 0."""
    return re.sub(r"\d+", "0", normalize_text(text).casefold())


def compute_fingerprint(canonical_text: str) -> str:
    return hashlib.blake2b(canonical_text.encode(), digest_size=8).hexdigest()
