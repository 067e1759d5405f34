"""Build one epoch's training examples: oversample, fill templates, augment and tokenize."""

import re
from dataclasses import replace
from functools import partial
from random import Random

from spamsift.data.message import Message
from spamsift.data.templates import fill_template
from spamsift.labels import ClassMap, Kind
from spamsift.text.placeholders import LINK_PATTERN, HostCategory
from spamsift.text.tokenizer import WINDOW_TOKENS, Tokenizer
from spamsift.training.batches import Example
from spamsift.training.config import TrainingConfig

_MAX_AUGMENTED_CHARACTERS = 600  # enough to fill one token window
_SPOOFED_SOURCE = "spoofed"
_SENTENCE_BOUNDARY = re.compile(r"(?<=\w[.?!]) (?=[A-Z])")
_LEET_DIGITS = {"o": "0", "i": "1", "l": "1", "e": "3", "a": "4", "s": "5", "t": "7"}
# These occur in both ham and spam, so they must not affect the score.
_FOOTER_TEMPLATES = [
    "Reply STOP to opt out", "Txt STOP to cancel, HELP for help", "STOP=end", "Do not reply.",
    "Opt out: {shortcode}", "Text STOP to {shortcode} to unsubscribe.", "Msg&data rates may apply.",
    "Need help? Call {phone}", "Helpline {phone}", "For assistance contact {phone}.", "Tel {phone}",
    "Kind regards, {name}, Customer Care", "Enjoy the rest of your {day}!", "Our apologies.",
    "Ref {ref}", "Thank you.", "Keep your PIN private.", "Staff will not ask for your password.",
    "Beware of fraud: tell no one your card number, PIN or code.",
    # Origin-bound one-time codes, which phones autofill
    "@{filler}.com #{code}", "@{page}.{filler}.org #{code}", "@www.{filler}{filler}.com #{code}",
]  # fmt: skip
# A link to the sender's domain, as a template slot or a literal URL. Captures the domain label.
_SENDER_LINK = re.compile(
    r"\{link:(?:\w+\.)*?([\w-]{3,})\.[\w.]{2,6}\}|https?://(?:\w+\.)*?([\w-]{4,})\.\S+"
)


def space_letters(text: str, rng: Random) -> str:
    separator, word_rate = rng.choice("    .-_*"), rng.choice([0.2, 0.5, 1.0])
    return re.sub(
        rng.choice([r"[A-Za-z]{4,}", r"\S+"]),
        lambda match: separator.join(match[0]) if rng.random() < word_rate else match[0],
        text,
    )


def substitute_digits(text: str, rng: Random) -> str:
    letters = "oe" + "".join(rng.sample("ilast", rng.randint(1, 5)))
    rate = rng.uniform(0.1, 1)
    return "".join(
        _LEET_DIGITS[char.lower()] if char.lower() in letters and rng.random() < rate else char
        for char in text
    )


def append_footer(text: str, rng: Random) -> str:
    return f"{text} {fill_template(rng.choice(_FOOTER_TEMPLATES), rng)}"


# Transformations that `deobfuscate_text` cannot reverse, so the model must learn to ignore them.
# The keys are those of `TrainingConfig.augmentation_rates`, and are stored in checkpoints.
TEXT_AUGMENTATIONS = {
    "spaced_letters": space_letters,
    "digits_for_letters": substitute_digits,
    "with_footer": append_footer,
}


def spoof_link(template: str) -> str | None:
    """Replace the sender's link with a lookalike. Return None if `template` has no such link."""
    spoofed_template, replacement_count = _SENDER_LINK.subn(
        lambda match: f"{{oddlink:{match[1] or match[2]}}}", template, count=1
    )
    return spoofed_template if replacement_count else None


def truncate_links(text: str, rng: Random) -> str:
    """Remove, mask, cut or split each link, as screenshots and redacted exports do."""

    def truncate_link(link: re.Match[str]) -> str:
        cut_index = rng.randrange(len(link[0]))
        prefix, suffix = link[0][:cut_index], link[0][cut_index:]
        return rng.choice(["", "", "<URL>", "<URL>", prefix, f"{prefix} {suffix}"])

    return LINK_PATTERN.sub(truncate_link, text)


def _sample_host_category(
    host: str, message: Message, tokenizer: Tokenizer, config: TrainingConfig, rng: Random
) -> HostCategory | None:
    if rng.random() < config.raw_link_rate:
        return None
    category, promotion_rate = (
        tokenizer.classify_host(host),
        config.host_promotion_rates[message.kind == Kind.SCAM],
    )
    if category == HostCategory.UNKNOWN and not message.is_real and rng.random() < promotion_rate:
        return HostCategory.ESTABLISHED
    if category == HostCategory.ESTABLISHED and rng.random() < config.host_demotion_rate:
        return HostCategory.UNKNOWN
    return category


def build_epoch_examples(
    messages: list[Message],
    tokenizer: Tokenizer,
    classes: ClassMap,
    config: TrainingConfig,
    rng: Random,
) -> list[Example]:
    """Return one epoch's examples, each with at most one of `config.augmentation_rates`."""
    # The source texts of the two augmentations that concatenate ham with a message.
    ham_pools = {
        "small_talk": _split_personal_sentences(messages),
        "genuine_line": _sample_notice_texts(messages, rng),
    }
    examples = []
    for message in _select_epoch_messages(messages, config, rng):
        text = fill_template(message.template, rng) if message.template else message.text
        host_classifier = None
        if config.augment:
            host_classifier = partial(
                _sample_host_category, message=message, tokenizer=tokenizer, config=config, rng=rng
            )
            # Without its link, a spoofed notice would be a genuine notice with the label spam.
            if message.source != _SPOOFED_SOURCE and rng.random() < config.link_truncation_rate:
                text = truncate_links(text, rng)
        augmentation = _choose_augmentation(message, config, rng)
        if augmentation in TEXT_AUGMENTATIONS:
            text = TEXT_AUGMENTATIONS[augmentation](text[:_MAX_AUGMENTED_CHARACTERS], rng)
        # Every window of ham is ham, but a later window of spam may contain no spam.
        windows = tokenizer.split_windows(tokenizer.encode(text, host_classifier))
        input_ids = windows[0] if message.is_spam else rng.choice(windows)
        kind = message.kind
        if ham_pool := ham_pools.get(augmentation):
            text_count = rng.choice([1, 1, 2, 4, 10]) if augmentation == "small_talk" else 1
            ham_texts = rng.choices(ham_pool, k=text_count)
            added_text = " ".join(ham_text[:_MAX_AUGMENTED_CHARACTERS] for ham_text in ham_texts)
            input_ids = _concatenate_tokens(input_ids, tokenizer.encode(added_text), rng)
            kind = kind if message.is_spam else ""  # concatenated ham has no single kind
        kinds = [float(name == kind) for name in classes.names]
        weight = _get_sample_weight(message, config)
        examples.append(Example(input_ids, message.is_spam, kinds, weight))
    return examples


def _split_personal_sentences(messages: list[Message]) -> list[str]:
    return [
        sentence
        for message in messages
        if not message.is_spam and (message.is_real or message.kind == Kind.PERSONAL)
        for sentence in _SENTENCE_BOUNDARY.split(message.text)
    ]


def _sample_notice_texts(messages: list[Message], rng: Random) -> list[str]:
    """Sample notices, bank notices and codes equally: the last two mask a scam most effectively."""
    notices = [message for message in messages if message.kind == Kind.NOTICE]
    bank_notices = [message for message in notices if message.sector == "bank"]
    codes = [message for message in messages if message.kind == Kind.CODE]
    pools = [pool for pool in (notices, bank_notices, codes) if pool]
    return [rng.choice(pool).text for pool in pools for _ in messages]


def _select_epoch_messages(
    messages: list[Message], config: TrainingConfig, rng: Random
) -> list[Message]:
    """Add spoofed notices, then oversample real and built-in messages separately."""
    real_messages = [message for message in messages if message.is_real]
    builtin_messages = _sample_builtin_messages(messages, config, rng)
    if config.augment:
        sample = [
            message for message in builtin_messages if rng.random() < config.link_spoofing_rate
        ]
        builtin_messages += _build_spoofed_notices(sample)
    return [
        *_oversample_minority_label(real_messages, config.min_minority_fraction),
        *_oversample_minority_label(builtin_messages, config.min_minority_fraction),
    ]


def _sample_builtin_messages(
    messages: list[Message], config: TrainingConfig, rng: Random
) -> list[Message]:
    """Sample without replacement: the smallest exponential variates, with the weights as rates."""
    weights = config.sector_sampling_weights
    builtin_messages = [message for message in messages if not message.is_real]
    builtin_messages.sort(key=lambda message: rng.expovariate(weights.get(message.sector, 1)))
    return builtin_messages[: config.max_builtin_rows]


def _build_spoofed_notices(messages: list[Message]) -> list[Message]:
    """Return scams that differ from a notice only in the link, so the model must use the link."""
    return [
        replace(message, is_spam=True, source=_SPOOFED_SOURCE, kind=Kind.SCAM, template=template)
        for message in messages
        if message.kind == Kind.NOTICE and (template := spoof_link(message.template))
    ]


def _oversample_minority_label(messages: list[Message], min_fraction: float) -> list[Message]:
    """Repeat the minority label up to `min_fraction` of the rows, so the loss cannot ignore it."""
    ham = [message for message in messages if not message.is_spam]
    spam = [message for message in messages if message.is_spam]
    minority, majority = sorted([ham, spam], key=len)
    repeat_count = round(min_fraction / (1 - min_fraction) * len(majority) / (len(minority) or 1))
    return majority + minority * max(1, repeat_count)


def _choose_augmentation(message: Message, config: TrainingConfig, rng: Random) -> str:
    """Return a key of `config.augmentation_rates`, or "" for no augmentation."""
    names = [
        name
        for name, (ham_rate, spam_rate) in config.augmentation_rates.items()
        if rng.random() < (spam_rate if message.is_spam else ham_rate)
    ]
    return names[0] if names and config.augment else ""


def _concatenate_tokens(window: list[int], added_ids: list[int], rng: Random) -> list[int]:
    """Insert `added_ids` before, after or around the message, truncated to fit the window."""
    added_ids = added_ids[: WINDOW_TOKENS - len(window)]
    prefix_length = rng.choice([0, 0, len(added_ids), len(added_ids), len(added_ids) // 2])
    return added_ids[:prefix_length] + window[:-1] + added_ids[prefix_length:] + window[-1:]


def _get_sample_weight(message: Message, config: TrainingConfig) -> float:
    if message.is_real:
        return config.real_weight
    return config.builtin_weights.get(message.kind) or config.builtin_weights.get(message.sector, 1)
