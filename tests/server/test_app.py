from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from helpers import HAM_TEXT, SPAM_TEXT, assert_cli_error, make_labeled_rows

from spamsift import Classifier


def post_texts(server_url, texts):
    return requests.post(f"{server_url}/classify", json={"texts": texts}).json()["predictions"]


def test_health_and_openapi_routes_respond(server_url):
    assert server_url.startswith("http://127.0.0.1:")
    assert requests.get(f"{server_url}/health").json()["model"] == "builtin"
    operation = requests.get(f"{server_url}/openapi.json").json()["paths"]["/classify"]["post"]
    request_schema = operation["requestBody"]["content"]["application/json"]["schema"]
    assert "texts" in request_schema["properties"]


def test_concurrent_requests_receive_their_own_predictions(server_url):
    classifier = Classifier.load("builtin")
    batches = [
        [text, "", "surrogate \ud83d"][: index % 4]
        for index, (_, text) in enumerate(make_labeled_rows(30, 30))
    ]
    with ThreadPoolExecutor(16) as executor:
        responses = executor.map(lambda batch: post_texts(server_url, batch), batches)
    for batch, predictions in zip(batches, responses, strict=True):
        expected = [prediction.spam_probability for prediction in classifier.classify_many(batch)]
        actual = [prediction["spam_probability"] for prediction in predictions]
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_detail"),
    [
        (b"{", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b'{"texts": "hi"}', 422, "list"),
        (b'{"texts": [1]}', 422, "texts.0"),
        (b'{"texts": [' + b'"a",' * 1024 + b'"a"]}', 422, "1024"),
        (b'{"texts": ["' + b"z" * 60_000 + b'"]}', 422, "50,000"),
        (b" " * 1_000_001, 413, "1,000,000"),
        (b" " * 30_000_000, 413, "1,000,000"),
        (b"[]", 422, "object"),
        (b'{"texts": ["hi"], "threshold": 0.9}', 422, "'threshold'"),
        (b'{"text": "hi"}', 422, "'text'; expected: texts"),
        (b'{"\\ud83d": 1}', 422, "unknown field"),
        (b'{"texts": ["hi"], "senders": []}', 422, "senders: expected 1"),
        (b'{"texts": ["hi"], "ids": [1, 2]}', 422, "ids: expected 1"),
        (b'{"texts": ["hi"], "ids": ["' + b"a" * 257 + b'"]}', 422, "256"),
    ],
    ids=range(15),
)
def test_invalid_body_returns_error_detail(server_url, body, expected_status, expected_detail):
    response = requests.post(f"{server_url}/classify", data=body)
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


def test_routes_agree_on_sender_rules_ids_and_domains(server):
    text = f"{SPAM_TEXT} – https://pay.example.co.uk/x"
    body = {"texts": [text] * 3, "senders": ["mybank", None, None], "ids": ["é1", 0, None]}
    first, second, third = requests.post(f"{server.url}/classify", json=body).json()["predictions"]
    assert (first["rule"], first["label"], second["label"]) == (
        "allow sender My Bank",
        "ham",
        "spam",
    )
    assert (first["id"], first["domains"]) == ("é1", ["example.co.uk"])
    assert second == third | {"id": 0}
    assert server.classify_text(text, sender="mybank", id="é1") == first | {"model": "builtin"}
    response = requests.post(f"{server.url}/explain", json={"text": text, "sender": "mybank"})
    assert (response.json() | {"id": "é1"}).items() >= first.items()


def test_text_route_returns_compact_json_and_rejects_invalid_input(server_url):
    url = f"{server_url}/classify/text"
    assert '"action":"block"' in requests.post(url, 'a zebra ")}').text
    assert requests.post(url, b"\xff").status_code == 400
    assert requests.post(url, "z" * 50_001).status_code == 422
    assert requests.post(url, "hi", params={"id": "a" * 257}).status_code == 422


@pytest.mark.parametrize("route", ["feedback", "twilio"])
def test_optional_routes_are_absent_by_default(server_url, route):
    assert requests.post(f"{server_url}/{route}").status_code == 404


def test_port_in_use_is_reported(server, run_cli):
    assert_cli_error(run_cli("serve", "--checkpoint", "builtin", "--port", server.port), "--port")


def test_metrics_count_verdicts_and_requests_without_client_input(server, server_url):
    [verdict] = post_texts(server_url, [HAM_TEXT])
    selectors = [
        ("spamsift_messages_total", {"label": verdict["label"], "action": verdict["action"]}),
        ("spamsift_messages_total", {}),
        ("spamsift_request_seconds_count", {"route": "/classify", "status": "200"}),
        ("spamsift_request_seconds_count", {"route": "other", "status": "404"}),
    ]
    before = [server.sum_samples(name, **labels) for name, labels in selectors]
    requests.post(f"{server_url}/classify?dinner", json={"texts": [HAM_TEXT, SPAM_TEXT, HAM_TEXT]})
    requests.get(f"{server_url}/dinner")
    after = [server.sum_samples(name, **labels) for name, labels in selectors]
    assert [new - old for new, old in zip(after, before, strict=True)] == [2, 3, 1, 1]
    exposition = requests.get(f"{server_url}/metrics").text
    assert 'spamsift_queue_requests{lane="classify-0"} 0' in exposition
    assert "dinner" not in exposition


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("classify", {"texts": [HAM_TEXT]}),
        ("explain", {"text": HAM_TEXT}),
        ("metrics", None),
        ("classify/text", HAM_TEXT),
        ("feedback", {"text": HAM_TEXT, "label": "ham"}),
    ],
)
def test_protected_routes_require_the_token(authenticated_server_url, route, body):
    def send_request(authorization):
        method, url = "POST" if body else "GET", f"{authenticated_server_url}/{route}"
        return requests.request(method, url, json=body, headers={"Authorization": authorization})

    for authorization in (None, "Bearer", "Bearer test", "Basic test-token", "Bearer tést"):
        response = send_request(authorization)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert send_request("Bearer test-token").ok
    assert requests.get(f"{authenticated_server_url}/health").ok


@pytest.mark.parametrize("token", ["", " ", "two words", "tést"])
def test_invalid_token_prevents_startup(server, run_cli, monkeypatch, token):
    monkeypatch.setenv("SPAMSIFT_TOKEN", token)
    assert_cli_error(run_cli("serve", "--port", server.port), "SPAMSIFT_TOKEN")
