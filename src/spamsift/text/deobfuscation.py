"""Convert a message to the text that its recipient reads. The output is the model's input.

This extends `normalize_text`, which cannot change because stored fingerprints depend on it.
"""

import re
import unicodedata
from contextlib import suppress

from spamsift.text.normalization import (
    HOMOGLYPHS,
    decode_html_entities,
    normalize_character,
    normalize_text,
    replace_homoglyphs,
)

# Each group is a Latin letter followed by its homoglyphs in Armenian, Cherokee, Lisu, Coptic and
# other scripts. Most are from the confusables table of Unicode Technical Standard 39.
_RARE_HOMOGLYPH_GROUPS = """
AᎪᗅꓮ BᏴᗷꓐ CᏟⲤꓚ DᎠᗞᗪꓓ EᎬⴹꓰ FϜᖴꓝ GԌᏀᏳꓖ HᎻᕼⲎꓧ IⲒⵏꓲ JͿᎫᒍꓙ KᏦⲔꓗ LᏞᒪⳐꓡԼ MϺᎷᗰⲘꓟ NⲚꓠᑎ OՕⲞⵔꓳᎾᏫ PᏢᑭⲢꓑ Qⵕ
RᎡᏒᖇꓣ SՏᏕᏚꓢ TᎢⲦꓔ UՍᑌꓴ VѴᏙᐯⴸꓦ WᎳᏔꓪ XⲬⵝꓫ YҮᎩᎽⲨꓬ ZᏃꓜ aⲁꭺ bЬᏏᑲᖯ cⲥꮯ dᏧᑯꓒ eҽⲉꭼ fք gց hᏂ iᎥꙇꭵⲓ jϳյ lӏ
nռղ oσჿⲟ pⲣ qգզ rⲅꮁ sꮪ tⲧꭲ vѵꮩ wѡաꮃ xᕁᕽⲭ yүყ zꮓ
"""
_EXTENDED_HOMOGLYPHS = HOMOGLYPHS | {
    ord(homoglyph): ord(group[0])
    for group in _RARE_HOMOGLYPH_GROUPS.split()
    for homoglyph in group[1:]
}
# Non-Latin text with this many letters, all of them homoglyphs, is treated as obfuscated Latin.
_MIN_HOMOGLYPH_LETTER_COUNT = 12

_RIGHT_TO_LEFT_OVERRIDE = re.compile("\u202e([^\u202c\u202d\u2069\n]*)")
_COMMON_TLDS = "com|net|org|info|biz|xyz|gov|icu|vip|cc|io|ly|ru|cn|uk"
_HOSTNAME = re.compile(
    r"(?<![\w.-])(//|www\.)?((?:[\w\u0300-\u036f-]{1,63}\.){1,8})([^\W\d_]{2,24})(/?)"
)
_BRACKETED_DOT = re.compile(r" ?[\[({] ?(?:\.|dot) ?[\])}] ?(?=\w)", re.IGNORECASE)
_SPELLED_LINK = re.compile(
    r"(?<![\w.-])(?!(?:the|a) )[\w.-]+(?: dot [\w-]+)+(?: slash [\w-]+)*/?", re.IGNORECASE
)
_LINK_INDICATOR = re.compile(rf" dot (?:{_COMMON_TLDS})\b| dot .* dot | slash |[-/]", re.IGNORECASE)


def deobfuscate_text(text: str) -> str:
    if text.isascii() and "&" not in text:
        text = normalize_text(text)
    else:
        text = _RIGHT_TO_LEFT_OVERRIDE.sub(lambda match: match[1][::-1], decode_html_entities(text))
        visible_text = "".join(filter(normalize_character, text))
        text = normalize_text(_HOSTNAME.sub(_encode_spoofed_hostname, visible_text))
        text = replace_homoglyphs(text, _EXTENDED_HOMOGLYPHS, _MIN_HOMOGLYPH_LETTER_COUNT)
    lowercase_text = text.lower()
    if "dot" in lowercase_text or "[.]" in lowercase_text or "(.)" in lowercase_text:
        text = _SPELLED_LINK.sub(_restore_link, _BRACKETED_DOT.sub(".", text))
    return text


def _encode_spoofed_hostname(match: re.Match[str]) -> str:
    """Encode a homoglyph hostname as Punycode, so that it cannot normalize to the original."""
    if match[0].isascii():
        return match[0]
    prefix, domain, tld, slash = (group or "" for group in match.groups())
    latin_domain, latin_tld = (
        normalize_text(part).translate(_EXTENDED_HOMOGLYPHS) for part in (domain, tld)
    )
    # Under other TLDs an accent is normal, and the match may be two sentences joined by a period.
    # Those require both a homoglyph and URL syntax.
    has_common_tld = re.fullmatch(_COMMON_TLDS, latin_tld.lower())
    has_homoglyph = any(
        ord(character) in _EXTENDED_HOMOGLYPHS
        for character in unicodedata.normalize("NFD", match[0])
    )
    has_url_syntax = prefix or slash or "." in domain[:-1]
    renders_as_ascii = (latin_domain + latin_tld).isascii()
    if renders_as_ascii and (has_common_tld or (has_homoglyph and has_url_syntax)):
        with suppress(UnicodeError):
            return prefix + (domain + tld).encode("idna").decode() + slash
    return match[0]


def _restore_link(match: re.Match[str]) -> str:
    """Replace the words "dot" and "slash" in a spelled-out link with punctuation."""
    if not _LINK_INDICATOR.search(match[0]):  # for example, "polka dot top"
        return match[0]
    return re.sub("(?i) slash ", "/", re.sub("(?i) dot ", ".", match[0]))
