"""Convert text to token windows. Training and inference share this code."""

import re
from collections.abc import Iterable
from copy import replace
from pathlib import Path
from typing import Self, SupportsInt

import tiktoken

from spamsift.checkpoint.manifest import (
    Manifest,
    Preprocessing,
    TokenizerConfig,
    make_corrupt_file_error,
    read_checkpoint_json,
)
from spamsift.checkpoint.paths import DOMAIN_FILTER_FILE, VOCABULARY_FILE
from spamsift.errors import SpamsiftError
from spamsift.filesystem import write_atomically, write_json
from spamsift.text.deobfuscation import deobfuscate_text
from spamsift.text.domain_filter import DomainFilter
from spamsift.text.placeholders import (
    HostCategory,
    HostClassifier,
    classify_host,
    insert_placeholders,
)

WINDOW_TOKENS = 128  # including the terminator
MAX_CHARACTERS = 50_000  # the longest multi-part SMS has 39,015

_SPLIT_PATTERN_TEMPLATE = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+|%s| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# Messages for Android apps end in an 11-character hash, which is uninformative and resembles the
# path of a scam link. Unlike a word, it has an uppercase letter after a lowercase one or a digit.
APP_HASH_PATTERN = r" (?=\S*[a-z0-9+/][A-Z])(?=\S*[a-z])[A-Za-z0-9+/]{11}$"
_APP_HASH = re.compile(APP_HASH_PATTERN)
_APP_HASH_LENGTH = 12  # including the leading space


def get_length_error(text: str) -> str | None:
    """Return an error message if `text` is longer than `MAX_CHARACTERS`, else None."""
    if (length := len(text)) <= MAX_CHARACTERS:
        return None
    return f"the message has {length:,} characters and the limit is {MAX_CHARACTERS:,}; shorten it"


class Tokenizer:
    """A base model's byte-pair encoding, built from a local vocabulary with no network access."""

    def __init__(
        self,
        vocabulary: list[str],
        config: TokenizerConfig,
        domain_filter: DomainFilter | None = None,
    ) -> None:
        """`vocabulary` lists the tokens by ID, with each byte as one Latin-1 character.

        No text encodes to `config.pad_id`: that token mixes letters and punctuation, which
        `split_pattern` always separates.
        """
        self.vocabulary, self.config, self.pad_id = vocabulary, config, config.pad_id
        self.domain_filter = domain_filter
        ranks = {token.encode("latin-1"): rank for rank, token in enumerate(vocabulary)}
        # SmolLM2 has no token for some bytes. tiktoken requires IDs, which `encode` drops.
        missing_bytes = [bytes([byte]) for byte in range(256) if bytes([byte]) not in ranks]
        ranks |= {byte: rank for rank, byte in enumerate(missing_bytes, len(vocabulary))}
        self._has_missing_bytes = bool(missing_bytes)
        # A newline terminates every window, so the logits are always read at the same token.
        self.terminator_id = ranks[b"\n"]
        digit_pattern = r"\p{N}" if config.split_digits else r" ?\p{N}+"
        self.split_pattern = _SPLIT_PATTERN_TEMPLATE % digit_pattern
        self.encoding = tiktoken.Encoding(
            "spamsift", pat_str=self.split_pattern, mergeable_ranks=ranks, special_tokens={}
        )

    @classmethod
    def load(cls, directory: Path, manifest: Manifest) -> Self:
        path, config, domain_filter = directory / VOCABULARY_FILE, manifest.tokenizer_config, None
        if config.preprocessing == Preprocessing.PLACEHOLDERS:
            domain_filter = DomainFilter((directory / DOMAIN_FILTER_FILE).read_bytes())
        try:
            return cls(read_checkpoint_json(path), config, domain_filter)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise make_corrupt_file_error(path) from error

    def save(self, directory: Path) -> None:
        """Write the vocabulary and the domain filter. The manifest stores `config`."""
        write_json(directory / VOCABULARY_FILE, self.vocabulary)
        if self.domain_filter:
            write_atomically(directory / DOMAIN_FILTER_FILE, self.domain_filter.bits)

    def restrict_vocabulary(self, token_ids: list[int]) -> Tokenizer:
        """Return a tokenizer with only `token_ids`, renumbered from 0."""
        # A format 1 vocabulary omits the end-of-text token, which has the highest ID.
        vocabulary = [self.vocabulary[token] for token in token_ids if token < len(self.vocabulary)]
        config = replace(self.config, pad_id=token_ids.index(self.pad_id))
        return Tokenizer(vocabulary, config, self.domain_filter)

    def classify_host(self, host: str) -> HostCategory:
        return classify_host(host, self.domain_filter or ())

    def preprocess(self, text: str, host_classifier: HostClassifier | None = None) -> str:
        """Return the text that the model reads. Training passes a noisy `host_classifier`."""
        if not isinstance(text, str):
            raise SpamsiftError(f"a message has type {type(text).__name__}; pass a str")
        if length_error := get_length_error(text):
            raise SpamsiftError(length_error)
        text = deobfuscate_text(text)
        if self.config.strip_app_hash and _APP_HASH.fullmatch(text[-_APP_HASH_LENGTH:]):
            text = text[:-_APP_HASH_LENGTH]
        if self.config.preprocessing == Preprocessing.PLACEHOLDERS:
            return insert_placeholders(text, host_classifier or self.classify_host)
        return text

    def encode(self, text: str, host_classifier: HostClassifier | None = None) -> list[int]:
        text = self.preprocess(text, host_classifier)
        # With a leading space, the first word has the same tokens as at any other position.
        tokens = self.encoding.encode_ordinary(" " + text) if text else []
        if self._has_missing_bytes and not text.isascii():
            return [token for token in tokens if token < len(self.vocabulary)]
        return tokens

    def decode(self, token_ids: Iterable[SupportsInt]) -> str:
        """Return the preprocessed text of `token_ids`, without padding."""
        tokens = [token for token in map(int, token_ids) if token != self.pad_id]
        return self.encoding.decode(tokens).removeprefix(" ")

    def split_windows(self, tokens: list[int]) -> list[list[int]]:
        """Split `tokens` into half-overlapping windows, so that filler text cannot hide spam."""
        capacity = WINDOW_TOKENS - 1
        if len(tokens) <= capacity:
            return [[*tokens, self.terminator_id]]
        last_start = len(tokens) - capacity
        starts = [*range(0, last_start, WINDOW_TOKENS // 2), last_start]
        return [[*tokens[start : start + capacity], self.terminator_id] for start in starts]
