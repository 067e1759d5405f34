"""Make byte streams seekable, and extract the data file from a zip or gzip archive."""

import gzip
import re
import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO

from spamsift.errors import SpamsiftError

MAX_UNCOMPRESSED_BYTES = 2_000_000_000
ZIP_SIGNATURE = b"PK\x03\x04"
_GZIP_SIGNATURE = b"\x1f\x8b"
_IGNORED_MEMBER_PATTERN = re.compile(r"(?i)__MACOSX|(^|/)(\.[^/]|readme|licen[cs]e)|/$")
# The data file of a phone or chat export, whose archive also contains media files.
_EXPORT_MEMBER_PATTERN = re.compile(r"messages\.ndjson|_chat\.txt|[^/]*WhatsApp[^/]*\.txt")


def validate_uncompressed_size(byte_count: float) -> None:
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise SpamsiftError(
            f"uncompressed size exceeds the limit of {MAX_UNCOMPRESSED_BYTES // 10**9} GB; "
            "extract the file first, or split it"
        )


def peek_bytes(stream: IO[bytes], byte_count: int) -> bytes:
    """Read the first `byte_count` bytes and rewind."""
    prefix = stream.read(byte_count)
    stream.seek(0)
    return prefix


def spool_stream(stream: IO[bytes] | gzip.GzipFile, exit_stack: ExitStack) -> IO[bytes]:
    """Copy `stream` to a seekable temporary file, which `exit_stack` closes."""
    temporary_file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, temporary_file)
    temporary_file.seek(0)
    return temporary_file


def extract_data_file(
    stream: IO[bytes], file_name: str, exit_stack: ExitStack
) -> tuple[IO[bytes], str]:
    """Return an archive's data file and its name. Workbooks and other files pass through."""
    signature = peek_bytes(stream, 4)
    if signature.startswith(_GZIP_SIGNATURE):
        gzip_file = gzip.GzipFile(fileobj=stream)
        validate_uncompressed_size(gzip_file.seek(MAX_UNCOMPRESSED_BYTES + 1))
        gzip_file.seek(0)
        return spool_stream(gzip_file, exit_stack), PurePosixPath(file_name).stem
    if signature != ZIP_SIGNATURE:
        return stream, file_name
    archive = zipfile.ZipFile(stream)
    stream.seek(0)
    if "xl/workbook.xml" in archive.namelist():
        return stream, file_name
    member_names = [name for name in archive.namelist() if not _IGNORED_MEMBER_PATTERN.search(name)]
    member_names = list(filter(_EXPORT_MEMBER_PATTERN.fullmatch, member_names)) or member_names
    if len(member_names) != 1:
        raise SpamsiftError(
            f"archive contains {len(member_names)} data files ({', '.join(member_names[:5])}), "
            "expected 1; extract it and pass one file, or save the table as CSV"
        )
    [member_name] = member_names
    validate_uncompressed_size(archive.getinfo(member_name).file_size)
    return spool_stream(archive.open(member_name), exit_stack), member_name
