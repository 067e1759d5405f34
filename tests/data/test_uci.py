import hashlib
import io
import threading
import time
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import assert_cli_error, read_manifest_json

from spamsift import SpamsiftError
from spamsift.data.uci import (
    DownloadError,
    download_verified_file,
    load_uci_messages,
    parse_collection,
)

CONTENT = 'ham\t"unclosed quote\nspam\tWin £5\nham\tNA\n'.encode()
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/no-response":
            time.sleep(1)
        elif self.path.startswith("/slow"):
            self.send_slow_response()
        else:
            self.send_content()

    def send_slow_response(self):
        """Send one byte at a time, at an interval below the client's read timeout."""
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + b"\r\n" * self.path.endswith("body"))
        with suppress(ConnectionError):
            for _ in range(125):
                self.wfile.write(b"x")
                time.sleep(0.02)
            self.server.completed_paths.add(self.path)

    def send_content(self):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("readme", "about")
            archive.writestr("directory/messages", CONTENT)
        body = {"/zip": buffer.getvalue(), "/wrong-content": b"<html>"}.get(self.path, CONTENT)
        self.send_response(503 if self.path == "/unavailable" else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:5] if self.path == "/truncated" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mirror_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.url, server.completed_paths = f"http://127.0.0.1:{server.server_port}", set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("failure", ["unavailable", "no-response", "truncated", "wrong-content"])
@pytest.mark.parametrize("file_format", ["zip", "uncompressed"])
def test_download_falls_back_to_next_url(mirror_server, tmp_path, failure, file_format):
    cache_path = tmp_path / "copy"
    failing_url, valid_url = f"{mirror_server.url}/{failure}", f"{mirror_server.url}/{file_format}"
    with pytest.raises(DownloadError, match="put the file at data"):
        download_verified_file([failing_url], SHA256, cache_path, timeout=0.2)
    assert not list(tmp_path.iterdir())
    download_verified_file([failing_url, valid_url], SHA256, cache_path, timeout=0.5)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]


@pytest.mark.parametrize("path", ["/slow-headers", "/slow-body"])
def test_download_times_out_before_slow_response_completes(mirror_server, path):
    with pytest.raises(DownloadError, match="Timeout"):
        download_verified_file([mirror_server.url + path], SHA256, timeout=0.1)
    assert path not in mirror_server.completed_paths


def test_parse_collection_preserves_quotes_and_na():
    rows = [(message.text, message.is_spam) for message in parse_collection(CONTENT)]
    assert rows == [('"unclosed quote', False), ("Win £5", True), ("NA", False)]


def test_load_verifies_checksum_of_override_path(tmp_path, monkeypatch):
    (tmp_path / "copy").write_bytes(CONTENT)
    monkeypatch.setenv("SPAMSIFT_UCI", "copy")
    with pytest.raises(SpamsiftError, match="is not the SMS Spam Collection"):
        load_uci_messages()


@pytest.mark.slow
def test_default_training_falls_back_to_builtin_when_download_fails(
    mirror_server, monkeypatch, run_cli, tiny_gpt2_directory
):
    url, arguments = f"{mirror_server.url}/unavailable", ["train", "--base", tiny_gpt2_directory]
    monkeypatch.setattr("spamsift.data.uci.MIRROR_URLS", (url,))
    monkeypatch.setenv("SPAMSIFT_UCI", url)
    assert_cli_error(run_cli(*arguments), "SPAMSIFT_UCI")
    monkeypatch.delenv("SPAMSIFT_UCI")
    assert_cli_error(run_cli(*arguments, "--data", "uci"), "data/SMSSpamCollection")
    result = run_cli(*arguments, "--epochs", 1, "--out", "run")
    assert "builtin alone" in result.stderr.splitlines()[0]
    assert "builtin alone" in result.stdout
    assert "model-written messages" in result.stdout
    assert "builtin alone" in read_manifest_json("run")["notes"][0]
