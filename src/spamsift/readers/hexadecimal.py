"""Recognize and decode text that a gateway or a modem has written as hexadecimal."""

import re

_HEX_PATTERN = re.compile(r"(?i)\s*+(?:0x)?(?=[a-f ]*+[0-9])(?:[0-9a-f]{2} ?){8,}+\s*")
# UTF-16 code units of alphabetic scripts, punctuation and emoji. CJK is excluded, because hashes
# and hexadecimal ASCII also decode to it.
_UCS2_PATTERN = re.compile(
    r"(?i)(?:000[9ad]|00[2-7a-f][0-9a-f]|(?:0[1-9a-e]|1e|2[067]|fe)[0-9a-f]{2}"
    r"|d8[0-9a-f]{2}d[c-f][0-9a-f]{2}){4,}+"
)


def is_hexadecimal(text: str) -> bool:
    return bool(_HEX_PATTERN.fullmatch(text))


def decode_ucs2_hex(text: str) -> str:
    """Decode `text` if it is UCS-2 in hexadecimal. Any other text is returned unchanged."""
    return bytes.fromhex(text).decode("utf-16-be") if _UCS2_PATTERN.fullmatch(text) else text
