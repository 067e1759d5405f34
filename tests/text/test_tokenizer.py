import string

import pytest
from helpers import REPOSITORY_ROOT
from hypothesis import given
from hypothesis import strategies as st

from spamsift import Classifier, SpamsiftError
from spamsift.text.deobfuscation import deobfuscate_text
from spamsift.text.tokenizer import MAX_CHARACTERS, WINDOW_TOKENS

GPT2_NEWLINE_ID = 198


@pytest.fixture(scope="module")
def tokenizer(classifier):
    return classifier.tokenizer


@given(st.text(st.characters() | st.sampled_from("\ud83d\0&#;x1 ")))
def test_encode_never_returns_pad_id(tokenizer, text):
    assert tokenizer.pad_id not in tokenizer.encode(text + "<|endoftext|>")


@given(st.text(string.ascii_letters + "£你 ", max_size=40))
def test_tokens_decode_to_lowercase_deobfuscated_text(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == deobfuscate_text(text).lower()


@given(st.integers(1, 900))
def test_every_half_window_span_is_within_one_window(tokenizer, token_count):
    tokens = list(range(1000, 1000 + token_count))
    windows = tokenizer.split_windows(tokens)
    assert all(len(window) <= WINDOW_TOKENS and window[-1] == GPT2_NEWLINE_ID for window in windows)
    for first_token in tokens:
        last_token = min(first_token + WINDOW_TOKENS // 2 - 1, tokens[-1])
        assert any(window[0] <= first_token and last_token <= window[-2] for window in windows)


@pytest.mark.parametrize("text", [" " * 10**6 + "x", "z" * (MAX_CHARACTERS + 1)], ids=len)
def test_encode_rejects_text_over_length_limit(tokenizer, text):
    with pytest.raises(SpamsiftError, match="50,000"):
        tokenizer.encode(text)


def test_encode_strips_app_hash_except_in_format_1(tokenizer):
    assert tokenizer.encode("Your code is 4821\nFA+9qCX9VSu") == tokenizer.encode(
        "Your code is 4821"
    )
    for word in ("appointment", "Appointment", "APPOINTMENT", "07700900123", "bit.ly/aB3d"):
        assert tokenizer.encode(f"see {word}") != tokenizer.encode("see")
    legacy_tokenizer = Classifier.load(
        REPOSITORY_ROOT / "tests/released/format1/checkpoint"
    ).tokenizer
    assert legacy_tokenizer.encode("4821 FA+9qCX9VSu") != legacy_tokenizer.encode("4821")


@given(st.text(max_size=200))
def test_restricted_vocabulary_encodes_same_bytes(tokenizer, text):
    token_ids = [*range(600), tokenizer.pad_id]
    tokens = tokenizer.restrict_vocabulary(token_ids).encode(text)
    assert 600 not in tokens
    decoded_bytes = tokenizer.encoding.decode_bytes([token_ids[token] for token in tokens])
    assert decoded_bytes == tokenizer.encoding.decode_bytes(tokenizer.encode(text))
