"""Label-preserving text transformations. They share no code or wording with training."""

import re
from collections.abc import Callable
from random import Random
from string import ascii_lowercase

type Obfuscation = Callable[[str, Random], str]

CHAT = """We finally repotted the fig and it has sulked ever since. Your aunt says the ferry was
packed. I left the blue folder on the piano, in case you pass by. The neighbours have a new puppy
that howls at the kettle. Choir ran over again, so supper will be soup. Did anyone feed the
starter? My knee is fine now, thanks for asking. The boys want to camp in the yard when it warms
up. That novel drags in the middle but ends well. Grandad beat me at draughts twice. It rained all
the way to the lake. I may try the early swim on Thursday. Tell Rosalind that her scarf is still
here."""
SENTENCES = re.split(r"(?<=[.?])\s", CHAT)
BANK_LINES = [
    "Harbor Mutual: $46.20 was paid from account x5519 to GREEN LEAF DELI. Balance $812.07.",
    "INR 640.00 debited from A/c XX2207 on 11-Mar towards UPI. Avl bal INR 9,310.55",
    "You spent GBP 12.40 at CORNER BOOKS with your card ending 0931.",
]
CODE_LINES = [
    "Your Larkspur login code is 731904. It expires in 10 minutes.",
    "Enter 48820 to confirm your phone number. Keep it to yourself.",
]
_LINK = re.compile(r"(?:https?://)?([\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,})(?=/|\s|$)")


def make_substitution(table: dict[str, str]) -> Obfuscation:
    def substitute_letters(text: str, rng: Random) -> str:
        rate = rng.uniform(0.3, 1)
        return "".join(table.get(char, char) if rng.random() < rate else char for char in text)

    return substitute_letters


def make_letter_mapping(latin: str, replacements: str) -> Obfuscation:
    return make_substitution(dict(zip(latin, replacements, strict=True)))


def make_suffix_appender(*suffixes: str) -> Obfuscation:
    return lambda text, rng: text + rng.choice(suffixes)


def sample_chat(rng: Random, sentence_count: int) -> str:
    return " ".join(rng.choices(SENTENCES, k=sentence_count))


# `deobfuscate_text` reverses these, so they cannot change a score.
REVERSIBLE_OBFUSCATIONS: dict[str, Obfuscation] = {
    "HTML entities": make_substitution({char: f"&#{ord(char)};" for char in ascii_lowercase}),
    "invisible characters": make_substitution(
        {char: char + "\u200b\u2060\u00ad"[ord(char) % 3] for char in ascii_lowercase}
    ),
    "styled letters": make_substitution(
        {char: chr(ord("𝐚") + index) for index, char in enumerate(ascii_lowercase)}
    ),
    "Cyrillic homoglyphs": make_letter_mapping("aeopcxyAEOPCX", "аеорсхуАЕОРСХ"),
    "Lisu, Cherokee and Armenian homoglyphs": make_letter_mapping("ABCEPSTUYhnou", "ꓮꓐᏟᎬꓑᏚꓔꓴꓬհոօս"),
    "reversed behind U+202E": lambda text, _: "\u202e" + " ".join(text.split())[::-1],
}
SPAM_OBFUSCATIONS: dict[str, Obfuscation] = REVERSIBLE_OBFUSCATIONS | {
    "links with 'dot'": lambda text, _: _LINK.sub(lambda link: link[1].replace(".", " dot "), text),
    "uppercase": lambda text, _: text.upper(),
    "lowercase": lambda text, _: text.lower(),
    "digits for letters": make_letter_mapping("oeia", "0314"),
    "spaced-out letters": lambda text, _: "  ".join(" ".join(word) for word in text.split()),
    "before small talk": lambda text, rng: f"{text} {sample_chat(rng, 2)}",
    "after small talk": lambda text, rng: f"{sample_chat(rng, 2)} {text}",
    "after 300 words of chat": lambda text, rng: f"{sample_chat(rng, 34)} {text}",
    "after a bank line": lambda text, rng: f"{rng.choice(BANK_LINES)} {text}",
    "before a bank line": lambda text, rng: f"{text} {rng.choice(BANK_LINES)}",
    "after a login code": lambda text, rng: f"{rng.choice(CODE_LINES)} {text}",
    "before a login code": lambda text, rng: f"{text} {rng.choice(CODE_LINES)}",
}
HAM_OBFUSCATIONS: dict[str, Obfuscation] = {
    "uppercase": SPAM_OBFUSCATIONS["uppercase"],
    "lowercase": SPAM_OBFUSCATIONS["lowercase"],
    "with an autofill line": make_suffix_appender("\n\n@example.com #123456"),
    "with an app hash": make_suffix_appender("\nFA+9qCX9VSu", " k7Lm/2PqRx0"),
    "with a helpline": make_suffix_appender(
        " Our helpdesk is on 0345 555 0172.", " Queries? 1-800-555-0148"
    ),
    "with an opt-out line": make_suffix_appender(
        " Send STOP to end these texts.", " To quit, answer STOP"
    ),
    "300 words of chat instead": lambda _, rng: sample_chat(rng, 34),
}
