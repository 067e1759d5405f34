import pickle
from pathlib import Path

import pytest
from helpers import HAM_TEXT, SPAM_TEXT, assert_cli_error, parse_json_lines, read_csv, write_csv

from spamsift import Classifier, SpamsiftError
from spamsift.inference.rules import Rules

RULES_TOML = r"""
[allow]
senders = ["My Bank", "12345"]
sender_patterns = ['^[A-Z]{2}-MYBANK$']
domains = ["MyBank.co.uk", "pay.example.com", "straße.de"]
patterns = ['^winner of the quiz', 'mybank\.example']

[block]
senders = ["+44 7700 900123"]
sender_patterns = ['^\+4490', '^4491']
domains = ["other.top"]
patterns = ['(?i)\bказино\b', 'crypto', '(a|aa)+$', '(.*z){12}!']
"""


@pytest.fixture(scope="module")
def rules_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.toml"
    path.write_text(RULES_TOML, encoding="utf-8-sig")
    return path


@pytest.fixture(scope="module")
def classifier(rules_path):
    return Classifier.load("builtin", rules=rules_path)


@pytest.mark.parametrize(
    ("text", "sender", "expected_rule"),
    [
        (SPAM_TEXT, "MYBANK", "allow sender My Bank"),
        (HAM_TEXT, "+447700900123", "block sender +44 7700 900123"),
        ("winner of the quiz gets crypto", "+447700900123", "allow pattern ^winner of the quiz"),
        (HAM_TEXT, "44 (7700) 900-123", "block sender +44 7700 900123"),
        (SPAM_TEXT, "+12345", "allow sender 12345"),
        (SPAM_TEXT, "VM-MYBANK", "allow sender pattern ^[A-Z]{2}-MYBANK$"),
        (HAM_TEXT, "449012", r"block sender pattern ^\+4490"),
        (HAM_TEXT, "+44 91 12", "block sender pattern ^4491"),
        (
            "(https://www.mybank.co.uk:443), pay.example.com/a.html",
            None,
            "allow domain pay.example.com",
        ),
        ("see mybank.co.uk. It costs 5.30", None, "allow domain MyBank.co.uk"),
        ("see xn--strae-oqa.de", None, "allow domain straße.de"),
        ("mybank.co.uk or a.other[.]top", None, "block domain other.top"),
        ("see another.top, оther.top or strasse.de", None, None),
        ("наше КАЗИНО", None, r"block pattern (?i)\bказино\b"),
        ("buy cr\u200byptо now", None, "block pattern crypto"),
        ("see mybаnk.example now", "My Bank 2", None),
    ],
)
def test_matching_rule_overrides_label_and_action(classifier, text, sender, expected_rule):
    expected = classifier.with_rules(None).examine(text)
    if expected_rule:
        action = expected_rule.split()[0]
        label = {"allow": "ham", "block": "spam"}[action]
        expected = expected._replace(label=label, kind=None, action=action, rule=expected_rule)
    assert classifier.examine(text, sender) == expected


def test_rules_apply_to_classify_after_pickling(classifier):
    assert pickle.loads(pickle.dumps(classifier)).classify("see you at crypto").label == "spam"


def test_sender_count_must_equal_text_count(classifier):
    with pytest.raises(SpamsiftError, match="sender"):
        classifier.examine_many(["a", "b"], ["Ann"])


@pytest.mark.parametrize(
    "link",
    [
        "mybаnk.co.uk",
        "https://mybánk.co.uk",
        "notmybank.co.uk",
        "my\u200bbank.co.uk",
        "example.com",
        "mybank.co.uk.unlisted.zip",
        "mybank.co.uk。unlisted。com",
        "https://mybank.co.uk@unlisted.com",
        "https://unlisted.com\\@mybank.co.uk",
        "https://mybank.co.uk%2eunlisted%2ecom",
        "https://mybank.co.uk/go?to=unlisted.com",
        "unlisted.museum",
        "unlisted.co.za/x",
        "unlisted dot com",
        "_unlisted.com_",
        "请访问unlisted.com查看",
        "пример.рф",
        "192.0.2.1",
        "http://3221225985/",
        "http://[2001:db8::1]/",
        "app://open",
    ],
)
def test_allowed_domain_does_not_apply_beside_an_unlisted_link(classifier, link):
    assert classifier.rules.match(link, None) is None
    assert classifier.rules.match(f"https://mybank.co.uk/a {link}", None) is None


def test_allowed_domain_requires_a_link(classifier):
    assert classifier.rules.match("write to help@mybank.co.uk", None) is None


def test_block_pattern_timeout_results_in_review_unless_another_rule_matches(classifier):
    text = "a" * 80 + "b"
    expected = classifier.with_rules(None).examine(text)
    rule_name = "block pattern (a|aa)+$ (timed out)"
    assert classifier.examine(text) == expected._replace(kind=None, action="review", rule=rule_name)
    assert classifier.examine(f"{SPAM_TEXT} {text} {SPAM_TEXT}").label == "spam"
    assert classifier.examine(f"{text} {'z' * 12}!").action == "block"


def test_allow_pattern_timeout_is_not_a_match():
    Path("rules.toml").write_text("allow.patterns = ['(a|aa)+$']")
    assert Rules("rules.toml").match("a" * 80 + "b", None) is None


@pytest.mark.parametrize(
    ("content", "expected_substrings"),
    [
        ("[block]\n# '(a'\npatterns = [\n  '(a)',\n  '(a',\n]", ["line 5", "(a"]),
        ('[block]\npatterns = ["\\\\d[", "b"]', ["line 2"]),
        ('[block]\npatterns = ["\\d"]', ["line 2", "single quotes"]),
        ("[deny]\nsenders = []", ["deny"]),
        ("[allow]\nsender = ['a']", ["sender", "unknown"]),
        ("[allow]\nsenders = [12345]", ["quoted"]),
        ("[allow]\npatterns = 'abc'", ["list"]),
        ("[allow]\npatterns = ['']", ["blank"]),
        ("[allow]\ndomains = ['https://example.com']", ["invalid domain"]),
        ("[block]\nsender_patterns = ['+44']", ["line 2"]),
    ],
)
def test_invalid_rules_file_is_rejected(run_cli, content, expected_substrings):
    Path("invalid.toml").write_text(content)
    result = run_cli("classify", "--rules", "invalid.toml", "hi")
    assert_cli_error(result, "invalid.toml", *expected_substrings)


def test_every_output_format_includes_the_rule_name(run_cli, rules_path):
    input_path = write_csv("in.csv", [("my bank", SPAM_TEXT), ("Ann", HAM_TEXT)], ["from", "text"])
    arguments = ["classify", "--rules", rules_path, "--input", input_path]
    assert "--sender-column" in run_cli(*arguments).stderr
    arguments += ["--sender-column", "from"]
    records = parse_json_lines(run_cli(*arguments, "--format", "jsonl").stdout)
    assert [record["rule"] for record in records] == ["allow sender My Bank", None]
    assert "\tallow\tallow sender My Bank\t" in run_cli(*arguments, "--details").stdout
    run_cli(*arguments, "--output", "out.csv")
    assert [record["rule"] for record in read_csv("out.csv")] == ["allow sender My Bank", ""]
