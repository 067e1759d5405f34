from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from publicsuffixlist import PublicSuffixList

from spamsift import Classifier, SpamsiftError
from spamsift.text.domain_filter import DEFAULT_FILTER_PATH, DomainFilter
from spamsift.text.placeholders import classify_host, insert_placeholders

preprocess = partial(
    insert_placeholders, host_classifier=partial(classify_host, established_domains={"bank.com"})
)


# Checkpoints depend on these exact outputs.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It’s “FREE” – now", 'it\'s "free" - now'),
        ("Pay $1,284.50 or £1.99 in 24 hours", "pay $## or £# in 24 hours"),
        ("on 12/03/2025, 2025-03-12 at 18:43", "on ~, ~ at ~"),
        ("call 09061701461, 1-800-555-0148 or +44 7700 900123", "call 09###, 1-8### or +44###"),
        ("code 482913, ref K7Q2MX9A, v3r1fy", "code ##, ref id, v3r1fy"),
        ("https://www.Bank.com/pay/x7Kq2/now/later.", "trusted://bank.com/pay/now."),
        ("see my.bank.com, or bit.ly/offer", "see trusted://my.bank.com, or short://bit.ly/"),
        ("bank.com.pay-fee.top/a1", "unknown://bank.com.pay-fee.top/"),
        ("mybank.com or shop.co.in", "unknown://mybank.com or unknown://shop.co.in"),
        ("running late.call me at ann@bank.com", "running late.call me at ann@bank.com"),
    ],
)
def test_placeholders_match_pinned_output(text, expected):
    assert preprocess(text) == expected


@pytest.mark.parametrize(
    "link", ["https://bank.com@pay-fee.top/x", "https://bank.com:pay@pay-fee.top", "bank.com-x.top"]
)
def test_established_name_in_another_host_is_not_trusted(link):
    assert "trusted://" not in preprocess(link)


@given(st.integers(10**3, 10**8 - 1), st.from_regex(r"[0-9][a-z][0-9]{4}", fullmatch=True))
def test_output_is_independent_of_codes_and_link_ids(code, link_id):
    assert preprocess(f"Code {code}: bank.com/t/{link_id}") == "code ##: trusted://bank.com/"


@given(st.sets(st.from_regex(r"[a-z]{1,8}\.com", fullmatch=True), min_size=2))
def test_domain_filter_contains_its_domains_and_no_excluded_domain(domains):
    assert all(map(DomainFilter.from_domains(domains, []).__contains__, domains))
    assert min(domains) not in DomainFilter.from_domains(domains, [min(domains)])


def test_packaged_filter_has_popular_domains_and_few_false_positives():
    domain_filter = DomainFilter(DEFAULT_FILTER_PATH.read_bytes())
    assert all(domain in domain_filter for domain in ("usps.com", "bbc.co.uk", "wikipedia.org"))
    suffixes = ["co.uk", "org.hk", "sa.com", "web.app", "duckdns.org"]
    assert all(map(PublicSuffixList().is_public, suffixes))
    assert not any(suffix in domain_filter for suffix in suffixes)
    assert sum(f"qzx-{index}.top" in domain_filter for index in range(10_000)) < 50


def test_checkpoint_stores_and_verifies_its_domain_filter(trained_run, classifier):
    assert classifier.tokenizer.preprocess("USPS.com 123456") == "trusted://usps.com ##"
    directory = trained_run.checkpoint_directory.copy(Path("copy"))
    (directory / "domains.bin").write_bytes(bytes(DEFAULT_FILTER_PATH.stat().st_size))
    with pytest.raises(SpamsiftError, match=r"domains\.bin"):
        Classifier.load(directory)
