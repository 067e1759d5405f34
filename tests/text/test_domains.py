import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamsift.text.domains import find_link_domains, find_possible_hosts


@pytest.mark.parametrize(
    ("text", "expected_domains"),
    [
        ("running late.call me at 5.30, Rs.500/month, ann.lee@example.com", []),
        (
            "HTTPS://Pay.Example.co.uk:8443/a.html, bit.ly/x example.co.uk.",
            ["example.co.uk", "bit.ly"],
        ),
        ("see...www.example.es or example.co.za", ["example.es", "example.co.za"]),
        ("go to example.com.Thanks", ["example.com"]),
        ("ann.github.io/page", ["ann.github.io"]),
        (
            "example dot com, other[.]net, thi\u200brd。org",
            ["example.com", "other.net", "third.org"],
        ),
        ("ｅｘａｍｐｌｅ．ｃｏｍ", ["example.com"]),
        ("请访问example.com查看", ["example.com"]),
        ("сайт пример.рф", ["xn--e1afmkfd.xn--p1ai"]),
        ("http://192.0.2.1/login", ["192.0.2.1"]),
        ("https://bank.com@other.test/", ["other.test"]),
        ("https://other.test\\@bank.com/", ["other.test"]),
        ("bank.com.other.zip", ["other.zip"]),
    ],
)
def test_registrable_domains_are_listed_in_order(text, expected_domains):
    assert find_link_domains(text) == expected_domains


@pytest.mark.parametrize("template", ["{}.de", "https://{}.de/a", "www.{}.de", "{}[.]de"])
@pytest.mark.parametrize(
    "label",
    ["bаnk", "bánk", "ba\u0301nk", "ʙank", "чbank", "b&#1072;nk", "b\u200bа\u200bnk", "🅱ank"],
)
def test_homoglyph_host_is_never_the_original(template, label):
    text = template.format(label)
    [domain] = find_link_domains(text)
    assert domain.startswith("xn--")
    hosts = {host.removeprefix("www.") for host in find_possible_hosts(text)}
    assert domain in hosts
    assert "bank.de" not in hosts


@given(
    st.lists(st.sampled_from([*"./@:-а", "http://", "com", " dot "]) | st.characters()).map("".join)
)
def test_hosts_of_arbitrary_text_are_lowercase_ascii(text):
    for host in [*find_link_domains(text), *find_possible_hosts(text)]:
        assert host.isascii() and host == host.lower()
