"""Atomic writes, JSON files, checksums and relative paths."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PRIVATE_FILE_MODE = 0o600  # for files that contain messages


def open_private(path: str, flags: int) -> int:
    """An `opener` for the built-in `open` that creates `path` with `PRIVATE_FILE_MODE`."""
    return os.open(path, flags, PRIVATE_FILE_MODE)


@contextmanager
def replace_atomically(target: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path in the directory of `target`, and rename it to `target` on success.

    With `private`, a new file gets `PRIVATE_FILE_MODE`. An existing file keeps its mode.
    """
    if target.exists() and not target.is_file():
        yield target  # a device or a pipe must be written directly, not replaced
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        temporary_path.touch(PRIVATE_FILE_MODE if private else 0o666)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        yield temporary_path
        flush_file(temporary_path)
        temporary_path.replace(target)
        flush_directory(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def flush_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def flush_directory(directory: Path) -> None:
    """Make a rename in `directory` durable. Windows and some filesystems do not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(target: Path, content: bytes, *, private: bool = False) -> None:
    with replace_atomically(target, private=private) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    """Write compact JSON atomically. Lone surrogates, as in some file names, are escaped."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    write_atomically(path, text.encode(errors="backslashreplace"))


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_relative_path(path: Path, base_directory: Path) -> str | None:
    """Return `path` relative to `base_directory`, or None if they are on different drives."""
    path, base_directory = path.resolve(), base_directory.resolve()
    if path.anchor != base_directory.anchor:
        return None
    return path.relative_to(base_directory, walk_up=True).as_posix()
