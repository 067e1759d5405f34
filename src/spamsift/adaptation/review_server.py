"""The HTTP server of the review page.

It listens on loopback and accepts only same-origin requests whose path starts with a random token,
so neither another website nor another local user can read the messages.
"""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal

import msgspec

from spamsift.adaptation.review_session import ReviewSession
from spamsift.errors import SpamsiftError
from spamsift.labels import Label

PAGE_HTML = Path(__file__).with_name("review_page.html").read_bytes()
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; img-src data:; "
    "style-src 'unsafe-inline'; connect-src 'self'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
MAX_BODY_BYTES = 200


class AnswerRequest(msgspec.Struct):
    id: int
    label: Literal["ham", "spam", "skip"]


class UndoRequest(msgspec.Struct):
    id: int


class ChangeRequest(msgspec.Struct):
    id: str
    label: Label


class ReviewServer(ThreadingHTTPServer):
    """Binds `port` at once. Set `session` and `next_command` before `serve_forever`."""

    session: ReviewSession
    next_command: str  # the page shows it once the session has finished

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), ReviewRequestHandler)
        except OSError as error:
            raise SpamsiftError(
                f"cannot listen on port {port} ({error.strerror}); pass another --port"
            ) from error
        self.token = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}"
        self.lock = threading.Lock()
        self.is_finished = False

    def finish_review(self) -> bool:
        """Finish the session if it has labels and is still open. Return whether it is finished."""
        with self.lock:
            if not self.is_finished and self.session.get_rows():
                self.session.finish()
                self.is_finished = True
            return self.is_finished

    def dispatch_request(self, route: str, body: bytes) -> dict[str, Any]:
        """Apply the action of `route`, and return the page state."""
        if route == "finish":
            self.finish_review()
        with self.lock:
            if route == "labels":
                return {"labels": self.session.list_labels()}
            if route not in ("state", "finish"):
                self._modify_labels(route, body)
            command = self.next_command if self.is_finished else None
            return self.session.get_state() | {"command": command}

    def _modify_labels(self, route: str, body: bytes) -> None:
        if self.is_finished:
            raise SpamsiftError("the review has finished, so that was not saved; run it again")
        if route == "answer":
            answer = msgspec.json.decode(body, type=AnswerRequest)
            label = None if answer.label == "skip" else Label(answer.label)
            self.session.record_answer(answer.id, label)
        elif route == "undo":
            self.session.undo_answer(msgspec.json.decode(body, type=UndoRequest).id)
        else:
            change = msgspec.json.decode(body, type=ChangeRequest)
            self.session.change_label(change.id, change.label)


class ReviewRequestHandler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if (route := self._authorize_request()) == "":
            self._send_content(HTTPStatus.OK, PAGE_HTML, "text/html; charset=utf-8")
        elif route:
            self._handle_api_request(route, ["state", "labels"])

    def do_POST(self) -> None:
        if (route := self._authorize_request()) is None:
            return
        # A cross-origin request with this type requires a CORS preflight, which is never granted.
        if self.headers.get_content_type() != "application/json":
            self._send_json_error(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"
            )
            return
        self._handle_api_request(route, ["answer", "undo", "change", "finish"])
        if route == "finish" and self.server.is_finished:
            self.server.shutdown()

    def _authorize_request(self) -> str | None:
        """Return the path after the token, or send 403 and return None."""
        host = self.headers.get("Host", "")
        is_loopback = host.removesuffix(f":{self.server.server_port}") in ("127.0.0.1", "localhost")
        is_same_origin = self.headers.get("Origin") in (None, f"http://{host}")
        is_same_site = self.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        token, _, route = self.path.removeprefix("/").partition("/")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        if is_loopback and is_same_origin and is_same_site and has_token:
            return route
        self._send_json_error(
            HTTPStatus.FORBIDDEN,
            "the request was refused, and nothing was saved; paste the address that the running "
            "spamsift review printed into the address bar",
        )
        return None

    def _handle_api_request(self, route: str, allowed_routes: list[str]) -> None:
        if route not in allowed_routes:
            self._send_json_error(
                HTTPStatus.NOT_FOUND, f"path not found; use one of: {', '.join(allowed_routes)}"
            )
            return
        length = self.headers.get("Content-Length", "")
        body = self.rfile.read(min(int(length), MAX_BODY_BYTES)) if length.isdecimal() else b""
        try:
            state = self.server.dispatch_request(route, body)
        except msgspec.DecodeError as error:
            self._send_json_error(HTTPStatus.BAD_REQUEST, f"invalid request body: {error}")
        except SpamsiftError as error:
            self._send_json_error(HTTPStatus.CONFLICT, str(error))
        except OSError as error:
            self._send_json_error(HTTPStatus.CONFLICT, f"that was not saved: {error}")
        else:
            self._send_json(HTTPStatus.OK, state)

    def _send_json_error(self, status: HTTPStatus, detail: str) -> None:
        self._send_json(status, {"detail": detail})

    def _send_json(self, status: HTTPStatus, content: object) -> None:
        self._send_content(status, json.dumps(content).encode(), "application/json")

    def _send_content(self, status: HTTPStatus, body: bytes, media_type: str) -> None:
        content_headers = {"Content-Type": media_type, "Content-Length": str(len(body))}
        with suppress(ConnectionError):  # the client has disconnected
            self.send_response(status)
            for name, value in (SECURITY_HEADERS | content_headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable access logging, so that the terminal shows only the command's output."""
