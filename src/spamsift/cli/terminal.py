"""Diagnostics on stderr, and termination signals."""

import atexit
import shlex
import signal
import sys
from pathlib import Path

from spamsift.escaping import escape_control_characters

ERROR_EXIT_CODE = 2
INTERRUPT_EXIT_CODE = 130


def print_diagnostic(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def print_error(message: str) -> None:
    print_diagnostic(f"spamsift: error: {message}")


def quote_path(path: Path) -> str:
    """Format `path` as an argument of a shell command that is printed to the terminal."""
    return escape_control_characters(shlex.quote(str(path)))


def install_termination_handlers() -> None:
    """On SIGTERM or SIGHUP, run `finally` blocks and then terminate with the same signal."""

    def handle_signal(signal_number: int, frame: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        atexit.register(signal.raise_signal, signal_number)
        sys.exit(128 + signal_number)

    for signal_number in signal.Signals:  # Windows has no SIGHUP
        is_termination_signal = signal_number.name in ("SIGTERM", "SIGHUP")
        # Keep a disposition set by the parent process: nohup ignores SIGHUP.
        if is_termination_signal and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, handle_signal)
