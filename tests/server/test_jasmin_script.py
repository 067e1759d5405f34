"""The interceptor script, evaluated as Jasmin does, against a real service."""

import ast
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import REPOSITORY_ROOT, parse_json_lines

SCRIPT = (REPOSITORY_ROOT / "deploy/jasmin_interceptor.py").read_text(encoding="utf-8")
PASSED_UNCHECKED = (None, None, ["spamsift-unchecked"])


@pytest.fixture(scope="module")
def logging_server(start_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jasmin")
    (directory / "rules.toml").write_text(
        "allow.patterns = ['quiz']\nblock.patterns = ['zebra', '^(a|aa)+$']"
    )
    options = ["--log", directory / "log.jsonl", "--log-text", "--rules", directory / "rules.toml"]
    with start_server(*options, SPAMSIFT_TOKEN="test-token") as server:
        server.log_path = Path(directory, "log.jsonl")
        yield server


@pytest.fixture(autouse=True)
def script_environment(logging_server, monkeypatch):
    monkeypatch.setenv("SPAMSIFT_URL", logging_server.url)
    monkeypatch.setenv("SPAMSIFT_TOKEN", "test-token")
    monkeypatch.setenv("SPAMSIFT_TIMEOUT", "30")
    yield
    sys.modules.pop("spamsift_interceptor_state", None)


def run_script(*contents, **params):
    """Intercept a chain of PDUs. Return the SMPP status, the HTTP status and the tags."""
    pdu, tags = None, []
    params = {"source_addr": b"1555", "destination_addr": b"1666", **params}
    for content in reversed(contents):
        pdu = SimpleNamespace(params={"short_message": content, **params}, nextPdu=pdu)
    routable = SimpleNamespace(pdu=pdu, addTag=tags.append)
    variables = {"routable": routable, "smpp_status": None, "http_status": None}
    exec(SCRIPT, {}, variables)
    return variables["smpp_status"], variables["http_status"], tags


def test_script_is_valid_in_python_3_11():
    assert ast.parse(SCRIPT, feature_version=(3, 11)).body


@pytest.mark.parametrize(
    ("contents", "params", "expected_text"),
    [
        ([b"\x021000 \x015 \x1be2 \x00\x11 \x1b<\x7f\x1b>"], {}, "$1000 £5 €2 @_ [à]"),
        (["привет".encode("utf-16-be")], {"data_coding": 0x18}, "привет"),
        ([b""], {"message_payload": b"caf\xe9", "data_coding": 3}, "café"),
        (
            [b"\5\0\3\7\2\1\0a\xd8\x3d", b"\5\0\3\7\2\2\xde\x42"],
            {"data_coding": 8, "esm_class": "UDHI_INDICATOR_SET"},
            "a🙂",
        ),
    ],
    ids=["gsm", "flash_ucs2", "payload", "split_surrogate_pair"],
)
def test_content_is_decoded(logging_server, contents, params, expected_text):
    run_script(*contents, **params)
    record = parse_json_lines(logging_server.log_path.read_text())[-1]
    assert (record["text"], record["sender"]) == (expected_text, "1555")


def test_action_sets_the_statuses_or_the_tag():
    assert run_script(b"quiz") == (None, None, [])
    assert run_script(b"zebra") == (0x45, 403, [])
    assert run_script(b"a" * 80 + b"b") == (None, None, ["spamsift-review"])
    assert run_script(b"zebra", esm_class="SMSC_DELIVERY_RECEIPT") == (None, None, [])


def test_separate_parts_are_joined_in_order(logging_server):
    run_script(b"\6\x08\4\1\2\2\2bra", esm_class="UDHI_INDICATOR_SET")
    assert run_script(b"\6\x08\4\1\2\2\1ze", esm_class="UDHI_INDICATOR_SET")[1] == 403
    assert not sys.modules["spamsift_interceptor_state"].pending_parts


def test_message_passes_if_the_service_refuses_it_or_is_down(monkeypatch):
    monkeypatch.setenv("SPAMSIFT_TOKEN", "wrong")
    assert run_script(b"zebra") == PASSED_UNCHECKED
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SPAMSIFT_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        assert run_script(b"zebra") == PASSED_UNCHECKED


def test_timeout_passes_the_message_and_bypasses_the_service(logging_server, monkeypatch):
    monkeypatch.setenv("SPAMSIFT_TIMEOUT", "0.05")
    logging_server.process.send_signal(signal.SIGSTOP)
    try:
        assert run_script(b"zebra") == PASSED_UNCHECKED
    finally:
        logging_server.process.send_signal(signal.SIGCONT)
    monkeypatch.setenv("SPAMSIFT_TIMEOUT", "30")
    assert run_script(b"zebra") == PASSED_UNCHECKED
    sys.modules["spamsift_interceptor_state"].bypass_until = 0
    assert run_script(b"zebra")[1] == 403
