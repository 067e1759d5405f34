"""The preprocessing named "placeholders": lowercase text, with short forms of links and numbers.

Checkpoints refer to it by name, so its output must never change. A new version needs a new name.

    Pay $1,284.50 by 12/03 at https://www.Example.com/pay/x7Kq2 or call 09061701461
    pay $## by ~ at trusted://example.com/pay or call 09###
"""

import re
from collections.abc import Callable, Container
from enum import StrEnum


class HostCategory(StrEnum):
    """Replaces the scheme of a link."""

    ESTABLISHED = "trusted"
    SHORTENER = "short"
    UNKNOWN = "unknown"


type HostClassifier = Callable[[str], HostCategory | None]  # None leaves the link unchanged

# Anyone can publish a redirect or a page on these hosts, so their popularity is no evidence.
_SHORTENER_HOSTS = """app.link bit.do bit.ly bitly.com bitly.ws buff.ly chat.whatsapp.com clck.ru
cutt.ly cutt.us did.li docs.google.com forms.gle goo.gl is.gd lc.cx lihi.cc linktr.ee lnkd.in n9.cl
onelink.me ow.ly page.link qr.io qrco.de rb.gy rebrand.ly reurl.cc s.id shorte.st shorturl.at
shrtco.de sites.google.com snip.ly soo.gd surl.li t.co t.ly t.me t2m.io tiny.cc tiny.one tinyurl.com
u.to urlz.fr v.gd vk.cc wa.link wa.me x.gd"""
SHORTENERS = frozenset(_SHORTENER_HOSTS.split())

# Without a scheme or a path, "late.call" is a missing space, so a common suffix is required.
_COMMON_TLDS = (
    "app|au|biz|bond|br|buzz|ca|cc|cf|cfd|ch|click|club|cn|co|com|cyou|de|edu|eu|fr|fun|ga|gov|gq|"
    "hk|icu|ie|info|io|jp|ke|kr|life|link|live|ly|me|ml|mx|net|ng|nl|nz|online|org|ph|pk|pl|pw|ru|"
    "sbs|sg|shop|site|space|store|tk|top|tr|uk|us|vip|vn|website|ws|xyz|za"
)
_COUNTRY_TLD = r"(?:(?<=\.(?:co|ac)\.)|(?<=\.(?:com|gov|org)\.))[a-z]{2}"
LINK_PATTERN = re.compile(
    r"(?:(?P<prefix>https?://(?:[^\s/@]{1,64}@)?(?:www\.)?|\bwww\.)|(?<![\w@.-]))"
    r"(?P<host>(?:[a-z0-9][a-z0-9-]{0,62}\.){1,8}"
    rf"(?(prefix)[a-z0-9-]{{1,24}}|(?:{_COMMON_TLDS}|{_COUNTRY_TLD}|[a-z]{{2,24}}(?=/))))"
    r"(?![a-z0-9@-])(?::\d{2,5})?(?P<path>[/?][!-~]*[\w/=]|/)?",
    re.ASCII | re.IGNORECASE,
)
_PATH_WORD = re.compile(r"(?<![a-z0-9])[a-z]{3,16}(?![a-z0-9])")
_MAX_PATH_WORDS = 2

# Applied in order. The tokenizers library accepts the same patterns, for `spamsift export`.
PUNCTUATION_REPLACEMENTS = {"[‘’‚‛`]": "'", "[“”„«»]": '"', "[–—−]": "-"}
NUMBER_REPLACEMENTS = {
    # An ID. The digits 2, 6, 8 and 9 and long runs of digits do not occur in leetspeak.
    r"(?<![a-z0-9])(?=[a-z0-9]{6})(?=[a-z]*[0-9]+[a-z]+[0-9])"
    r"(?=[a-z0-9]*(?:[2689]|[0-9]{3}))[a-z0-9]+": "id",
    # A date or a time
    r"(?<![0-9])[0-9]{1,4}(?:[/:][0-9][0-9/:]*|[-.][0-9]{2}[-.][0-9]{2,4}(?![0-9]))": "~",
    # A phone number keeps two digits, which identify premium-rate and toll-free prefixes.
    r"(?:(?<=[0-9][0-9])|(?<=[0-9]-[0-9]))(?:[ ()-]{0,2}[0-9]){7,12}": "###",
    r"(?<![0-9])(?:[0-9]{4,}|[0-9]{1,3}[.,][0-9]{3,})(?:[.,][0-9]+)*": "##",
    r"[0-9]{3}(?:[.,][0-9]+)?|[0-9]{1,2}[.,][0-9]+": "#",
}
_PUNCTUATION_RULES, _NUMBER_RULES = (
    [(re.compile(pattern), replacement) for pattern, replacement in replacements.items()]
    for replacements in (PUNCTUATION_REPLACEMENTS, NUMBER_REPLACEMENTS)
)
_DIGIT = re.compile("[0-9]")


def classify_host(host: str, established_domains: Container[str]) -> HostCategory:
    """A host inherits the category of its parent domains. No public suffix is established."""
    labels = host.split(".")
    domains = [".".join(labels[start:]) for start in range(len(labels) - 1)]
    if not SHORTENERS.isdisjoint(domains):
        return HostCategory.SHORTENER
    is_established = any(domain in established_domains for domain in domains)
    return HostCategory.ESTABLISHED if is_established else HostCategory.UNKNOWN


def insert_placeholders(text: str, host_classifier: HostClassifier) -> str:
    text = text.lower()
    if not text.isascii() or "`" in text:
        text = _apply_rules(text, _PUNCTUATION_RULES)
    if "." in text:
        text = LINK_PATTERN.sub(lambda link: _rewrite_link(link, host_classifier), text)
    return _apply_rules(text, _NUMBER_RULES) if _DIGIT.search(text) else text


def _apply_rules(text: str, rules: list[tuple[re.Pattern[str], str]]) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _rewrite_link(link: re.Match[str], host_classifier: HostClassifier) -> str:
    category = host_classifier(link["host"])
    if category is None:
        return link[0]
    path = (link["path"] or "").removeprefix("/")
    words = [] if category == HostCategory.SHORTENER else _PATH_WORD.findall(path)
    short_path = "/" + "/".join(words[:_MAX_PATH_WORDS]) if path else ""
    return f"{category}://{link['host']}{short_path}"
