import base64
import hmac
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
import requests
from helpers import HAM_TEXT, REPOSITORY_ROOT

AUTH_TOKEN = "twilio-test-token"
NEXT_URL, REVIEW_URL = "https://app.example/sms?a=1&b=<2>", "https://app.example/review"


@pytest.fixture(scope="module")
def twilio_server(start_server, tmp_path_factory):
    rules_path = tmp_path_factory.mktemp("twilio") / "rules.toml"
    rules_path.write_text(
        "allow.senders = ['1555']\nblock.patterns = ['zèbre', '^(a|aa)+$']", "utf-8"
    )
    options = ["--checkpoint", REPOSITORY_ROOT / "tests/released/format2/checkpoint"]
    tokens = {"TWILIO_AUTH_TOKEN": AUTH_TOKEN, "SPAMSIFT_TOKEN": "not-sent-by-twilio"}
    with start_server(*options, "--rules", rules_path, **tokens) as server:
        yield server


def post_webhook(
    server, fields, query, *, signed_fields=None, token=AUTH_TOKEN, host="sms.example"
):
    """Send the request that a TLS proxy forwards, signed as Twilio's documentation specifies."""
    target = f"/twilio?{urlencode(query)}".removesuffix("?")
    payload = f"https://sms.example{target}" + "".join(
        map("".join, sorted((signed_fields or fields).items()))
    )
    signature = base64.b64encode(hmac.digest(token.encode(), payload.encode(), "sha1"))
    headers = {"Host": host, "X-Forwarded-Proto": "https", "X-Twilio-Signature": signature}
    return requests.post(server.url + target, fields, headers=headers)


@pytest.mark.parametrize(
    ("text", "sender", "query", "expected_urls"),
    [
        ("un zèbre", "+1555", {"next": NEXT_URL, "review": REVIEW_URL}, [NEXT_URL]),
        ("un zèbre", "+1666", {"next": NEXT_URL, "review": REVIEW_URL}, []),
        ("a" * 80 + "b", "+1666", {"next": NEXT_URL, "review": REVIEW_URL}, [REVIEW_URL]),
        ("a" * 80 + "b", "+1666", {"next": NEXT_URL}, [NEXT_URL]),
        ("", "+1555", {}, []),
    ],
    ids=["allow", "block", "review", "review_default", "no_redirect"],
)
def test_action_selects_the_redirect(twilio_server, text, sender, query, expected_urls):
    fields = {"MessageSid": "SM1", "From": sender, "Body": text, "UnknownField": ""}
    response = post_webhook(twilio_server, fields, query)
    assert response.headers["Content-Type"].startswith("text/xml")
    twiml = ElementTree.fromstring(response.content)
    assert twiml.tag == "Response"
    assert [(verb.tag, verb.text) for verb in twiml] == [("Redirect", url) for url in expected_urls]


@pytest.mark.parametrize(
    "overrides",
    [
        {"token": "other"},
        {"signed_fields": {"Body": "other"}},
        {"host": "other.example"},
        {"host": "sms.example:99999"},
    ],
)
def test_invalid_signature_is_rejected(twilio_server, overrides):
    assert post_webhook(twilio_server, {"Body": HAM_TEXT}, {}, **overrides).status_code == 403


def test_missing_signature_is_rejected(twilio_server):
    assert requests.post(f"{twilio_server.url}/twilio", {"Body": HAM_TEXT}).status_code == 403
