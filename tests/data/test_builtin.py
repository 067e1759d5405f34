import re
from random import Random

import pytest
from sklearn.metrics import roc_auc_score

from spamsift.data.builtin import load_builtin_messages
from spamsift.data.message import BUILTIN_SOURCE, Message
from spamsift.data.splits import assign_splits
from spamsift.data.templates import fill_template
from spamsift.text.near_duplicates import group_near_duplicates
from spamsift.training.augmentation import spoof_link

MESSAGES = load_builtin_messages()


def test_corpus_has_unique_templates_and_few_near_duplicates():
    assert len({message.template for message in MESSAGES}) == len(MESSAGES) >= 2000
    group_ids = group_near_duplicates([message.canonical_text for message in MESSAGES])
    assert len(set(group_ids)) > 0.98 * len(MESSAGES)


def test_fill_template_fills_every_slot_deterministically():
    assert not [message.text for message in MESSAGES if re.search("[{}]", message.text)]
    template = "{code} is for {bank}. Again, {code}. {link}"
    text = fill_template(template, Random(1))
    assert fill_template(template, Random(1)) == text != fill_template(template, Random(2))
    assert text.count(text.split()[0]) == 2


def test_fill_template_preserves_released_random_sequence():
    template = (
        "{bank} {code} {digits:4} {chars:5} {ref} {amount} {small} {big} {n} {date} {time} {phone} "
        "{premium} {shortcode} {email} {street} {password} {uuid} {ip} {merchant} {link} "
        "{shortlink} {oddlink} {oddlink:fernbank}"
    )
    text = fill_template(template * 40, Random(0))
    assert Message(text, False, BUILTIN_SOURCE).fingerprint == "f844fa4486b6bd75"


def test_templates_contain_no_phone_number_or_scam_link():
    templates = [message.template for message in MESSAGES]
    scam_templates = [message.template for message in MESSAGES if message.kind == "scam"]
    assert not [template for template in templates if re.search(r"\d{9}", template)]
    assert not [template for template in scam_templates if re.search(r"https?://\w", template)]


def make_matcher(pattern):
    return lambda text: bool(re.search(pattern, text))


SURFACE_FEATURES = {
    "a link": make_matcher(r"https?://|\w\.[a-z]{2,6}/|\w\.(com|org|net)\b"),
    "https": make_matcher("https://"),
    "length": len,
    "uppercase fraction": lambda text: sum(map(str.isupper, text)) / len(text),
    "an opt-out line": make_matcher(r"STOP|(?i:opt.?out|unsubscribe)"),
    "a phone number": make_matcher(r"\d[\d -]{8,}\d"),
    "a line break": make_matcher("\n"),
    "Spanish or Portuguese": make_matcher(r"\b(su|sua|para|que|por)\b"),
    "French": make_matcher(r"\b(votre|vous)\b"),
    "German": make_matcher(r"\b(Ihr|Ihre|Sie)\b"),
    "Indonesian": make_matcher(r"(?i)\b(anda|yang|untuk)\b"),
    "Cyrillic": make_matcher("[а-я]{3}"),
    "Arabic": make_matcher("[\u0600-\u06ff]"),
    "Chinese": make_matcher("[\u4e00-\u9fff]"),
}


@pytest.mark.parametrize("feature_name", SURFACE_FEATURES)
def test_surface_feature_does_not_separate_notices_from_scams(feature_name):
    messages = [message for message in MESSAGES if message.kind in ("notice", "scam")]
    values = [SURFACE_FEATURES[feature_name](message.text) for message in messages]
    labels = [message.is_spam for message in messages]
    assert 0.39 < roc_auc_score(labels, values) < 0.61
    # AUC is insensitive to a rare feature, so also check the nonzero rows in its top decile.
    min_value = max(sorted(values)[-len(values) // 10], min(filter(None, values)))
    top_labels = [label for label, value in zip(labels, values, strict=True) if value >= min_value]
    assert 0.15 < sum(top_labels) / len(top_labels) < 0.85


def test_each_sender_is_in_one_split():
    assignment = assign_splits(MESSAGES, (0.8, 0.1, 0.1), 0, {})
    sender_splits = {(message.sender, assignment[message.fingerprint]) for message in MESSAGES}
    assert len(sender_splits) == len({message.sender for message in MESSAGES})
    test_count = sum(assignment[message.fingerprint] == "test" for message in MESSAGES)
    assert test_count / len(MESSAGES) == pytest.approx(0.1, abs=0.01)


def test_spoof_link_changes_only_the_link():
    for link in ("{link:app.fernbank.co.uk}", "https://my.fernbank.org/pay/{chars:6}"):
        assert spoof_link(f"Pay at {link} today") == "Pay at {oddlink:fernbank} today"
    assert spoof_link("Pay at the desk") is None
    rng, templates = Random(0), filter(None, (spoof_link(message.template) for message in MESSAGES))
    assert not [
        template for template in templates if re.search("[{}]", fill_template(template, rng))
    ]
