"""Bind a listening socket, and serve an ASGI application on it with uvicorn."""

import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from spamsift.errors import SpamsiftError
from spamsift.server.connections import ConnectionLimiter, LimitedHttpProtocol

GIL_SWITCH_INTERVAL_SECONDS = 0.0005


def bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise SpamsiftError(
            f"cannot listen on {host}:{port} ({error.strerror}); pass another --host or --port"
        ) from error
    # Accepted sockets inherit this. Nagle's algorithm would delay each response body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def install_sighup_handler(callback: Callable[[], None]) -> None:
    """Run `callback` in a background thread after each SIGHUP, never concurrently."""
    signal_queue: SimpleQueue[int] = SimpleQueue()  # reentrant, unlike threading.Event

    def process_signals() -> None:
        while signal_queue.get():
            while not signal_queue.empty():  # one call covers all pending signals
                signal_queue.get()
            with suppress(OSError):  # stderr may be closed
                callback()

    if hasattr(signal, "SIGHUP"):  # not on Windows
        signal.signal(signal.SIGHUP, lambda signal_number, _: signal_queue.put(signal_number))
        threading.Thread(target=process_signals, name="sighup", daemon=True).start()


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` until the process receives SIGINT or SIGTERM."""
    # A short request acquires the GIL dozens of times. With the default interval, it waits 5 ms
    # each time while another thread tokenizes a long request.
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    protocol_factory: Any = partial(LimitedHttpProtocol, ConnectionLimiter())
    config = uvicorn.Config(
        app,
        http=protocol_factory,
        ws="none",
        proxy_headers=False,
        access_log=False,  # a client can put message text in the URL
        log_level="warning",
    )
    uvicorn.Server(config).run([listener])
