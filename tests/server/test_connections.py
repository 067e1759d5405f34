"""Connection limits, tested against a server that the tests start on loopback."""

import http.client
import json
import os
import socket
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import requests
from helpers import HAM_TEXT

from spamsift.server.connections import compute_connection_limit
from spamsift.server.listener import bind_socket

# HTTP/1.1 requires a Host header: uvicorn rejects a request without one before reading its body.
CLASSIFY_HEADERS = b"POST /classify HTTP/1.1\r\nHost: x\r\n"
HEALTH_HEADERS = b"GET /health HTTP/1.1\r\nHost: x\r\n"
CHUNKED_REQUEST = CLASSIFY_HEADERS + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n0\r\n"
INCOMPLETE_REQUEST = CLASSIFY_HEADERS + b"Content-Length: 1000000\r\n\r\n" + b" " * 500_000


@pytest.fixture
def connect_and_send(server):
    with ExitStack() as stack:

        def send_bytes(data):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 10))
            with suppress(ConnectionError):
                client.sendall(data)
            return client

        yield send_bytes


def post_short_request(server_url):
    return requests.post(f"{server_url}/classify", json={"texts": [HAM_TEXT]}, timeout=10)


def read_status_code(client):
    return int(client.recv(100).split()[1])


def test_accepted_sockets_disable_nagle_algorithm():
    with bind_socket("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.parametrize(
    ("data", "expected_status"),
    [
        pytest.param(HEALTH_HEADERS + b"Cookie: " + b"a" * 30_000 + b"\r\n\r\n", 200, id="valid"),
        pytest.param(HEALTH_HEADERS + b"Cookie: " + b"a" * 60_000_000, 431, id="header_size"),
        pytest.param(b"GET /" + b"a" * 100_000, 431, id="url_size"),
        pytest.param(HEALTH_HEADERS + b"a: b\r\n" * 200 + b"\r\n", 431, id="header_count"),
        pytest.param(CHUNKED_REQUEST + b"Trailer: " + b"a" * 100_000, 431, id="trailer_size"),
    ],
)
def test_header_limits_are_enforced(connect_and_send, data, expected_status):
    assert read_status_code(connect_and_send(data)) == expected_status


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("text_count", [1, 1000])
def test_h2c_upgrade_is_ignored_and_connection_stays_open(server, text_count, is_chunked):
    body = json.dumps({"texts": [" " * 50] * text_count}).encode()
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)) as client:
        for _ in range(2):
            client.request("POST", "/classify", [body] if is_chunked else body, headers)
            response = client.getresponse()
            assert len(json.load(response)["predictions"]) == text_count
            assert not response.will_close


@pytest.mark.parametrize(
    ("data", "expected_status"),
    [
        (
            CLASSIFY_HEADERS
            + b'Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 12\r\n\r\n{"texts":[]}',
            200,
        ),
        (b"CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"not HTTP\r\n\r\n", 400),
    ],
    ids=["upgrade", "connect", "malformed"],
)
def test_unusual_request_in_one_packet_gets_a_response(connect_and_send, data, expected_status):
    assert read_status_code(connect_and_send(data)) == expected_status


def test_pipeline_depth_is_limited(connect_and_send):
    def count_responses(request_count):
        last_request = HEALTH_HEADERS + b"Connection: close\r\n\r\n"
        client = connect_and_send((HEALTH_HEADERS + b"\r\n") * (request_count - 1) + last_request)
        received = b""
        with suppress(ConnectionError):
            while chunk := client.recv(65536):
                received += chunk
        return received.count(b"200 OK")

    assert count_responses(11) == 11
    assert count_responses(5_000) < 100


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="requires Linux procfs")
def test_incomplete_requests_use_bounded_memory_and_block_no_client(server, connect_and_send):
    def read_rss_megabytes():
        lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1000

    initial_rss = read_rss_megabytes()
    for _ in range(min(1_000, compute_connection_limit())):
        connect_and_send(INCOMPLETE_REQUEST)
    assert post_short_request(server.url).ok
    assert read_rss_megabytes() - initial_rss < 100


def test_oldest_idle_connection_is_evicted_at_the_limit(server_url, connect_and_send):
    connection_limit = compute_connection_limit()
    assert connection_limit < os.sysconf("SC_OPEN_MAX")
    oldest_client, *_ = [connect_and_send(b"") for _ in range(connection_limit)]
    assert post_short_request(server_url).ok
    assert read_status_code(oldest_client) == 503


@pytest.mark.slow
def test_short_request_finishes_before_expensive_ones_and_overload_returns_503(server_url):
    body = json.dumps({"texts": ["\ufdfa" * 50_000] * 2}, ensure_ascii=False).encode()

    def post_expensive_request():
        return requests.post(f"{server_url}/classify", data=body).status_code, time.monotonic()

    with ThreadPoolExecutor(6) as executor:
        futures = [executor.submit(post_expensive_request) for _ in range(6)]
        wait(futures, return_when=FIRST_COMPLETED)
        assert post_short_request(server_url).ok
        short_end_time = time.monotonic()
    results = [future.result() for future in futures]
    assert {status for status, _ in results} == {200, 503}
    assert all(short_end_time < end_time for status, end_time in results if status == 200)
