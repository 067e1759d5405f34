import random
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from obfuscations import REVERSIBLE_OBFUSCATIONS

from spamsift.text.deobfuscation import deobfuscate_text
from spamsift.text.tokenizer import MAX_CHARACTERS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fish &amp; chips &amp;lt;3 &#163;5", "fish & chips <3 £5"),
        ("example.com/?a=1&copy=2", "example.com/?a=1&copy=2"),
        ("&#87&#x69&#110 now", "Win now"),
        ("fr\u200bee pr\u00adize\u2060\0", "free prize"),
        ("ＦＲＥＥ 𝐜𝐚𝐬𝐡 ⓝⓞⓦ ᴡɪɴ 🅱🅸🅶", "FREE cash now win BIG"),
        ("🇵🇦🇾 ⒨⒴ Łøđz shоцld", "PAY my Lodz should"),
        ("Pаypаl: vеrify а сору", "Paypal: verify a copy"),
        ("Ämäzön o\u0336f\u0336f\u0336", "Amazon off"),
        ("F R E E   t o   w i n", "FREE to win"),
        ("pay \u202eyadot eef eht\u202c now", "pay the fee today now"),
        ("ꓪꓲꓠ ꓮ ꓝꓣꓰꓰ ꓑꓣꓲꓜꓰ ꓠꓳꓪ", "WIN A FREE PRIZE NOW"),
        ("ᏟᏞᎪIᎷ yoսr priꮓe", "CLAIM your prize"),
        ("go to post-fee dot top slash pay", "go to post-fee.top/pay"),
        ("see prizes DOT com or prizes[.]net", "see prizes.com or prizes.net"),
        ("Pаy at pаypal.com", "Pay at xn--pypal-4ve.com"),
        ("https://p&#1072;y\u200bpal.de/a", "https://xn--pypal-4ve.de/a"),
        ("ｐａｙｐａｌ.com", "paypal.com"),
        ("r u ok", "r u ok"),
        (" a\r\n\tb\u2028c ", "a b c"),
    ],
)
def test_obfuscation_is_reversed(text, expected):
    assert deobfuscate_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Привет, а где мой iPhone? Ёлка",
        "Καλημέρα, το έχω",
        "今晚一起吃饭吗",
        "내일 봐",
        "ох",
        "Ողջույն, ոնց ես",
        "сайт.ru",
        "a polka dot top",
        "in the dot com years",
    ],
)
def test_unobfuscated_text_is_unchanged(text):
    assert deobfuscate_text(text) == text


@given(st.sampled_from(list(REVERSIBLE_OBFUSCATIONS.values())), st.integers())
def test_random_obfuscation_round_trips(obfuscate_text, seed):
    text = "Your parcel is held. Pay a small fee before Friday"
    assert deobfuscate_text(obfuscate_text(text, random.Random(seed))) == text


@pytest.mark.parametrize("sequence", ["\ufdfa", "\u3316", "\u0316\u0301", "\u0f73", "\u0f73\u200b"])
def test_output_length_and_combining_mark_count_are_bounded(sequence):
    output = deobfuscate_text("я" + sequence * (MAX_CHARACTERS // len(sequence) - 1))
    assert len(output) <= MAX_CHARACTERS
    assert sum(map(bool, map(unicodedata.combining, output))) < 64
