"""Escape untrusted text to prevent terminal control sequences and spreadsheet formula injection."""

import re

# DEL and C1 control characters, Unicode line separators, and bidirectional formatting characters.
UNSAFE_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_UNSAFE_IN_CSV = re.compile(f"[\0-\x08\x0b\x0c\x0e-\x1f{UNSAFE_CHARACTERS}]")
_UNSAFE_IN_TERMINAL = re.compile(f"[\0-\x1f{UNSAFE_CHARACTERS}]")
_FORMULA_PREFIX = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r])")
_SURROGATE_ESCAPES = re.compile("[\udc80-\udcff]+")


def escape_match(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def escape_csv_cell(text: str) -> str:
    """Escape control characters, and prefix an apostrophe if `text` would parse as a formula."""
    text = _UNSAFE_IN_CSV.sub(escape_match, text)
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with each control character replaced by its escape sequence."""
    if text.isprintable():
        return text
    return _UNSAFE_IN_TERMINAL.sub(escape_match, decode_surrogates(text))


def decode_surrogates(text: str) -> str:
    """Decode the UTF-8 bytes that Python stores as surrogates in `argv` under an ASCII locale."""
    return _SURROGATE_ESCAPES.sub(
        lambda match: match[0].encode(errors="surrogateescape").decode(errors="replace"), text
    )
