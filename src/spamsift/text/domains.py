"""Find the hosts and registrable domains of a message's links.

Hosts are lowercase ASCII. Non-ASCII labels are encoded as Punycode before deobfuscation, which
would otherwise convert a homoglyph host to the host that it imitates.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from spamsift.text.deobfuscation import deobfuscate_text
from spamsift.text.normalization import decode_html_entities, normalize_character
from spamsift.text.placeholders import LINK_PATTERN

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

MAX_LABEL_LENGTH = 63  # RFC 1035; also bounds the quadratic time of NFKC and Punycode
_RESERVED_TLDS = ("example", "invalid", "test")  # RFC 2606; not in the Public Suffix List
_DIRECTION_OVERRIDES = "\u202c\u202e"  # invisible, but deobfuscation needs them

# Letters, combining marks and enclosed letters.
_LABEL_CHARACTER = r"[\w\u0300-\u036f\u249c-\u24e9\U0001f110-\U0001f1ff-]"
# In Thai, Chinese, Japanese and Korean text, no space separates a link from the adjacent word.
_UNSPACED_SCRIPTS = r"[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]"
_WORD = re.compile(rf"(?:(?!{_UNSPACED_SCRIPTS}){_LABEL_CHARACTER})+")
_IDEOGRAPHIC_DOT = re.compile(r"(?<=[A-Za-z0-9])[。｡](?=[A-Za-z0-9])")
_INNER_DOT = re.compile(r"\w[.。]\w")
_LINK = re.compile(
    r"(?:(?P<scheme>https?://)(?:[^\s/\\?#]{0,256}@)?|(?<![\w@-])(?<!\w\.))"
    r"(?P<host>[\w-]++(?:\.[\w-]++)++)(?!@)(?::\d+)?(?P<path>[/?\\][!-~]*)?",
    re.ASCII,
)
_DOTTED_NAME = re.compile(
    rf"(?<!{_LABEL_CHARACTER}){_LABEL_CHARACTER}++(?:\.{_LABEL_CHARACTER}++)+"
)
_AUTHORITY = re.compile(r"(?:https?:|:[/\\])[/\\]*+([^\s/\\?#]+)", re.IGNORECASE)
_PORT_AND_PUNCTUATION = re.compile(r"(?::\d{1,5})?[.,;:!)\]>'\"]{0,8}\Z")
_TLD_CANDIDATE = re.compile(r"\.([a-z]+|[^\W\d_]+)")
_IPV4_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")


def find_link_domains(text: str) -> list[str]:
    """Return the distinct registrable domains or IPv4 addresses of the links, in text order."""
    if not _INNER_DOT.search(deobfuscate_text(text)):
        return []
    hosts = _find_link_hosts(_deobfuscate_links(text))
    return list(dict.fromkeys(map(_get_registrable_domain, hosts)))


def find_possible_hosts(text: str) -> set[str]:
    """Return every name that a phone or a reader could take for a host, for use by rules.

    Unlike `find_link_domains`, this prefers false positives, such as "late.call" or a name in a
    query string. An authority that is not a plain host name is returned whole.
    """
    names: set[str] = set()
    for variant in {text, _deobfuscate_links(text)}:
        names.update(filter(_has_tld_or_address, _DOTTED_NAME.findall(variant)))
        names.update(_PORT_AND_PUNCTUATION.sub("", name) for name in _AUTHORITY.findall(variant))
    return set(map(encode_host, names))


def encode_host(host: str) -> str:
    """Unlike the "idna" codec, this accepts any label, and keeps "ß" distinct from "ss"."""
    return ".".join(map(_encode_label, host.split(".")))


def _encode_label(label: str) -> str:
    if not label.isascii():
        label = unicodedata.normalize("NFKC", label[:MAX_LABEL_LENGTH])[:MAX_LABEL_LENGTH]
    label = label.lower()
    return label if label.isascii() else "xn--" + label.encode("punycode").decode()


def _deobfuscate_links(text: str) -> str:
    # Without "&", deobfuscation cannot decode a nested entity to a homoglyph.
    text = decode_html_entities(text).replace("&", ",")
    if not text.isascii():
        text = "".join(
            char for char in text if normalize_character(char) or char in _DIRECTION_OVERRIDES
        )
        text = _IDEOGRAPHIC_DOT.sub(".", _WORD.sub(lambda word: _encode_label(word[0]), text))
    return deobfuscate_text(text).lower()


def _find_link_hosts(text: str) -> Iterator[str]:
    for link in _LINK.finditer(text):
        host = link["host"].strip("-_")
        tld = host.rpartition(".")[2]
        is_distinctive_tld = tld in _RESERVED_TLDS or (tld.startswith("xn--") and _is_tld(tld))
        if link["scheme"] or is_distinctive_tld or (link["path"] and _IPV4_ADDRESS.fullmatch(host)):
            yield host
        elif match := LINK_PATTERN.search(link[0]):
            if _is_tld(tld):
                yield host
            elif _is_tld(match["host"].rpartition(".")[2]):  # as in "example.com.Thanks"
                yield match["host"]


def _has_tld_or_address(name: str) -> bool:
    labels = [*name.split(".")[1:], *_TLD_CANDIDATE.findall(name.lower())]
    return bool(_IPV4_ADDRESS.search(name)) or any(map(_is_tld, map(_encode_label, labels)))


def _is_tld(label: str) -> bool:
    # Some TLDs, such as "za", are listed only through their second-level suffixes.
    return label in _RESERVED_TLDS or bool(
        _load_suffix_list().publicsuffix(f"co.{label}", accept_unknown=False)
    )


def _get_registrable_domain(host: str) -> str:
    if _IPV4_ADDRESS.fullmatch(host):
        return host
    return _load_suffix_list().privatesuffix(host) or host


@cache
def _load_suffix_list() -> PublicSuffixList:
    from publicsuffixlist import PSLFILE, PublicSuffixList

    # The library's own Punycode conversion also processes the ASCII rules, which is much slower.
    with Path(PSLFILE).open(encoding="utf-8") as file:
        rules = [
            line if line.isascii() or line[0] == "/" else encode_host(line.strip()) for line in file
        ]
    return PublicSuffixList(rules, accept_encoded_idn=False)
