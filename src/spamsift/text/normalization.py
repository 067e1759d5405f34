"""Normalize encodings of a message that differ in code points but render as the same text.

Stored fingerprints are hashes of this output, so it must never change. Add new transformations
to `deobfuscation.py`.
"""

import html
import math
import re
import unicodedata
from functools import lru_cache
from itertools import filterfalse

# A named entity requires its semicolon; otherwise "&copy=2" in a URL would decode to "©=2".
_HTML_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,31}(?=;));?")
_SPACED_WORD = re.compile(r" (?<=\b[A-Za-z] )[A-Za-z] [A-Za-z] [A-Za-z]\b")
_SPACED_SEQUENCE = re.compile(r"(?<![\w'])\S(?: \S)+(?!\w)")
_WORD = re.compile(r"[^\W\d_]+")
_LATIN_LETTER = re.compile(r"[A-Za-z]")
_STYLED_LETTER_NAME = re.compile(
    r"(?:(?:NEGATIVE \w+ |SQUARED |PARENTHESIZED )?LATIN (?:SMALL |CAPITAL )?LETTER"
    r"(?: SMALL CAPITAL)?|REGIONAL INDICATOR SYMBOL LETTER) ([A-Z])(?: WITH (?!.*LETTER).+)?"
)
_INVISIBLE_PATTERN = r"(?!\s)[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cc}\p{Cs}]"
_LATIN_ACCENTS = re.compile(r"(?<=[ -~])[\u0300-\u036f]+")
_LONG_MARK_SEQUENCE = re.compile(r"(?<![^\w\0-\x7f])[^\w\0-\x7f]{64,}")

HOMOGLYPHS = str.maketrans(
    "аеорсухіјѕԁһԛԝӏкмтпгьшцАВЕКМНОРСТУХІЈЅԚԜӀ" "αεικνορτυχγηωϲΑΒΕΖΗΙΚΜΝΟΡΤΥΧ" "օսոհıɡɑ",
    "aeopcyxijsdhqwlkmtnrbwuABEKMHOPCTYXIJSQWI" "aeikvoptuxynwcABEZHIKMNOPTYX" "ounhiga",
)  # fmt: skip


def normalize_text(text: str) -> str:
    text = decode_html_entities(text)
    if not text.isascii():
        text = replace_homoglyphs(_normalize_unicode(text), HOMOGLYPHS)
    elif not text.isprintable():
        text = "".join(map(normalize_character, text))
    # Join spaced letters before collapsing whitespace, while wider gaps still delimit words.
    if _SPACED_WORD.search(text):
        text = _SPACED_SEQUENCE.sub(lambda match: match[0].replace(" ", ""), text)
    return " ".join(text.split())


def decode_html_entities(text: str) -> str:
    if "&" not in text:
        return text
    return _HTML_ENTITY.sub(lambda match: html.unescape(f"&{match[1]};"), text)


def _normalize_unicode(text: str) -> str:
    """Remove invisible characters, letter styling, and the accents of Latin letters."""
    expansions = list(map(normalize_character, text))
    # Bound the output length: a Korean syllable decomposes into 3 characters, but U+FDFA into 18.
    if sum(map(len, expansions)) > 3 * len(text) + 400:
        expansions = [
            expansion if len(expansion) <= 3 else character
            for character, expansion in zip(text, expansions, strict=True)
        ]
    text = _LATIN_ACCENTS.sub("", "".join(expansions))
    # NFC sorts each sequence of combining marks in quadratic time, so remove long sequences.
    text = _LONG_MARK_SEQUENCE.sub(
        lambda match: "".join(filterfalse(unicodedata.combining, match[0])), text
    )
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=2**14)
def normalize_character(character: str) -> str:
    """Return the unstyled decomposition of `character`, or "" if it is invisible."""
    import regex  # slow to import, and not needed for printable ASCII

    if regex.match(_INVISIBLE_PATTERN, character):
        return ""
    if character == "\u2800":  # the blank Braille pattern renders as a space
        return " "
    # NFKD decomposes full-width and bold letters, but not small capitals, boxes or strokes.
    if match := _STYLED_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
        return match[1].lower() if "SMALL" in match[0] else match[1]
    return unicodedata.normalize("NFKD", character)


def replace_homoglyphs(
    text: str, homoglyphs: dict[int, int], min_letter_count: float = math.inf
) -> str:
    """Replace homoglyphs in Latin words with Latin letters, and preserve other scripts' words."""
    if text.translate(homoglyphs) == text:
        return text
    non_ascii_words = {word for word in _WORD.findall(text) if not word.isascii()}
    confusable_words = {word for word in non_ascii_words if word.translate(homoglyphs).isascii()}
    mixed_script_words = {word for word in confusable_words if _LATIN_LETTER.search(word)}
    # A single-script word is ambiguous: "сору" may be Russian or an obfuscated "copy". Replace it
    # only if every non-ASCII word is confusable, and the text also has a mixed-script word or at
    # least `min_letter_count` letters in confusable words.
    is_obfuscated = mixed_script_words or sum(map(len, confusable_words)) >= min_letter_count
    replace_all = is_obfuscated and confusable_words == non_ascii_words
    target_words = confusable_words if replace_all else mixed_script_words
    return _WORD.sub(
        lambda match: match[0].translate(homoglyphs) if match[0] in target_words else match[0], text
    )
