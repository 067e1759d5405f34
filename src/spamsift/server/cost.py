"""Estimate the inference cost of a request, fast enough to run on the event loop.

Tokenizing a large request takes seconds. The cost unit is instead one byte of text after
ligatures and HTML entities are expanded, which is an upper bound on the token count.
"""

import unicodedata

import numpy as np

FIXED_COST = 8  # per request, and per message, including a blank one

# Indexed by code point. Every code point beyond the table has 4 bytes, like the last entry.
_EXPANDED_BYTE_COUNTS = np.array(
    [
        len(unicodedata.normalize("NFKD", chr(code_point)).encode(errors="surrogatepass"))
        for code_point in range(0x20000)
    ],
    np.uint8,
)
_MAX_EXPANDED_BYTES = int(_EXPANDED_BYTE_COUNTS.max())


def estimate_cost(texts: list[str]) -> int:
    joined_text = "".join(texts)
    byte_count = len(joined_text)
    if not joined_text.isascii():
        code_points = np.frombuffer(joined_text.encode("utf-32-le", "surrogatepass"), "<u4")
        byte_count = int(_EXPANDED_BYTE_COUNTS.take(code_points, mode="clip").sum())
    # A numeric character reference can encode any character.
    byte_count += _MAX_EXPANDED_BYTES * joined_text.count("&#")
    return byte_count + FIXED_COST * (len(texts) + 1)
