"""A labeled message, and the fingerprint that identifies it in a checkpoint."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spamsift.arrays import BoolArray
from spamsift.labels import Label
from spamsift.text.fingerprint import canonicalize_text, compute_fingerprint

UCI_SOURCE, BUILTIN_SOURCE = "uci", "builtin"
# Enough to distinguish the texts that share a fingerprint, but not to recover a long number.
TEXT_HASH_BYTES = 2

type MessageId = tuple[str, str]  # the fingerprint and a hash of the exact text


@dataclass(frozen=True)
class Message:
    text: str
    is_spam: bool
    source: str
    # Only built-in messages have the next three fields.
    kind: str = ""
    template: str = ""  # the text with its slots unfilled
    sender: str = ""  # "sector/file/paragraph index" in the corpus
    line_number: int = field(default=0, compare=False)  # in its file; 0 for a built-in message

    @property
    def label(self) -> str:
        return (Label.SPAM if self.is_spam else Label.HAM).value

    @property
    def sector(self) -> str:
        return self.sender.partition("/")[0]

    @property
    def is_real(self) -> bool:
        """False for a model-written message."""
        return not self.template

    @cached_property
    def canonical_text(self) -> str:
        return canonicalize_text(self.text)

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.canonical_text)

    @cached_property
    def id(self) -> MessageId:
        """Equal for texts that differ only in whitespace. A correction relabels by this key."""
        content = " ".join(self.text.split()).encode(errors="surrogatepass")
        return self.fingerprint, hashlib.blake2b(content, digest_size=TEXT_HASH_BYTES).hexdigest()


def find_conflicting_keys(labeled_keys: Iterable[tuple[str, bool]]) -> set[str]:
    """Return the keys that occur with both labels in the (key, is_spam) pairs."""
    pairs = set(labeled_keys)
    return {key for key, is_spam in pairs if (key, not is_spam) in pairs}


def prefer_real_messages(messages: list[Message]) -> list[Message]:
    """Return the real messages if there are any, else the model-written ones."""
    return [message for message in messages if message.is_real] or messages


def get_spam_mask(messages: list[Message]) -> BoolArray:
    return np.array([message.is_spam for message in messages], bool)
