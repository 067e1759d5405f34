from collections import Counter
from random import Random

import numpy as np
import pytest
from helpers import make_labeled_rows

from spamsift.checkpoint.manifest import Preprocessing
from spamsift.data.message import Message
from spamsift.labels import BINARY_CLASSES, KIND_CLASSES
from spamsift.training.augmentation import build_epoch_examples
from spamsift.training.config import TrainingConfig
from spamsift.training.weights import load_base_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return load_base_tokenizer("gpt2")


def test_real_messages_are_oversampled_and_weighted_separately_from_builtin(tokenizer):
    real_messages = [
        Message(text, label == "spam", "") for label, text in make_labeled_rows(400, 10)
    ]
    builtin_messages = [Message("buy now", True, "builtin", "advert", "buy now")] * 200
    config = TrainingConfig(real_weight=5)
    examples = build_epoch_examples(
        real_messages + builtin_messages, tokenizer, BINARY_CLASSES, config, Random(0)
    )
    assert sum(example.weight == 1 for example in examples) == len(builtin_messages)
    real_targets = [example.target for example in examples if example.weight == 5]
    assert np.mean(real_targets) == pytest.approx(0.2, abs=0.02)


def test_concatenation_keeps_the_original_message_contiguous(tokenizer):
    scam = Message("claim jackpot", True, "builtin", "scam", "claim jackpot")
    code = Message("your code", False, "builtin", "code", "your code")
    config = TrainingConfig(augmentation_rates={"genuine_line": (1, 1)})
    examples = build_epoch_examples([scam, code] * 30, tokenizer, KIND_CLASSES, config, Random(0))
    spam_texts = {
        tokenizer.encoding.decode(example.input_ids) for example in examples if example.target
    }
    assert spam_texts == {
        f" {prefix}claim jackpot{suffix}\n"
        for prefix, suffix in (("your code ", ""), ("", " your code"), ("your ", " code"))
    }
    assert {(example.target, sum(example.kinds)) for example in examples} == {(True, 1), (False, 0)}


def test_epoch_has_all_real_rows_and_a_weighted_sample_of_builtin_rows(tokenizer):
    messages = [Message("real", False, "file")] * 50 + [
        Message(sector, False, "builtin", "personal", sector, f"{sector}/file/0")
        for sector in ("senders", "chat")
        for _ in range(1000)
    ]
    config = TrainingConfig(
        augment=False, max_builtin_rows=200, sector_sampling_weights={"senders": 4}
    )
    examples = build_epoch_examples(messages, tokenizer, KIND_CLASSES, config, Random(0))
    counts = Counter(tokenizer.decode(example.input_ids).strip() for example in examples)
    assert (counts["real"], counts["senders"] + counts["chat"]) == (50, 200)
    assert counts["senders"] == pytest.approx(160, abs=15)


def test_links_are_truncated_and_recategorized_except_the_only_evidence_of_a_spoof():
    tokenizer = load_base_tokenizer("gpt2", Preprocessing.PLACEHOLDERS)
    template = "pay at https://fernbank-qzx.com/pay"
    notices = [Message(template, False, "builtin", "notice", template)] * 300
    config = TrainingConfig(augmentation_rates={}, link_spoofing_rate=1, link_truncation_rate=0.5)
    examples = build_epoch_examples(notices, tokenizer, KIND_CLASSES, config, Random(0))
    ham_texts, spam_texts = (
        {tokenizer.decode(e.input_ids).strip() for e in examples if e.target == is_spam}
        for is_spam in (False, True)
    )
    links = [f"{scheme}://fernbank-qzx.com/pay" for scheme in ("https", "trusted", "unknown")]
    assert ham_texts >= {"pay at", *(f"pay at {link}" for link in [*links, "<url>"])}
    assert not spam_texts & ham_texts
