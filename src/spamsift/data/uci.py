"""Download, verify and parse the SMS Spam Collection (Almeida and Gómez Hidalgo, 2011)."""

import csv
import hashlib
import io
import os
import threading
import time
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import requests
from tqdm import tqdm

from spamsift.data.message import UCI_SOURCE, Message
from spamsift.errors import SpamsiftError
from spamsift.filesystem import write_atomically
from spamsift.labels import Label

MIRROR_URLS = (
    "https://archive.ics.uci.edu/static/public/228/sms+spam+collection.zip",
    "https://archive.ics.uci.edu/ml/machine-learning-databases/00228/smsspamcollection.zip",
    "https://raw.githubusercontent.com/justmarkham/pycon-2016-tutorial/"
    "5339710562cc46c4a32a369d63f1e8751a18a54e/data/sms.tsv",
)
# The checksum of the uncompressed file, because the mirrors' archives differ.
UCI_SHA256 = "7d039a24a6083ed9ef0f806ebad56bbb976e3aeb8de05669173bfdc4996c239d"
LOCAL_PATH = Path("data/SMSSpamCollection")
MAX_BYTES = 20_000_000  # the file is 0.5 MB
_URL_PREFIXES = ("http://", "https://")


class DownloadError(SpamsiftError):
    """No URL returned the expected file."""


class UciOverrideError(SpamsiftError):
    """`SPAMSIFT_UCI` is set, but not to the collection. No caller continues without it."""


def load_uci_messages() -> list[Message]:
    """Load the collection from `SPAMSIFT_UCI`, else from `data/`, else from a mirror."""
    if override := os.environ.get("SPAMSIFT_UCI"):
        return parse_collection(_read_override(override))
    if content := _read_local_copy():
        return parse_collection(content)
    # A file at `LOCAL_PATH` with another checksum belongs to the user and is not overwritten.
    cache_path = None if LOCAL_PATH.exists() else LOCAL_PATH
    return parse_collection(download_verified_file(MIRROR_URLS, UCI_SHA256, cache_path))


def _read_override(location: str) -> bytes:
    if location.startswith(_URL_PREFIXES):
        try:
            return download_verified_file([location], UCI_SHA256)
        except DownloadError as error:
            raise UciOverrideError(f"SPAMSIFT_UCI is a URL, and {error}") from error
    if content := _read_verified_file(Path(location).expanduser()):
        return content
    raise UciOverrideError(
        f"SPAMSIFT_UCI is {location}, which is missing or is not the SMS Spam Collection; set it "
        "to the original zip or uncompressed file, or unset it"
    )


def is_uci_available_locally() -> bool:
    """Return whether `load_uci_messages` needs no download."""
    if override := os.environ.get("SPAMSIFT_UCI"):
        return not override.startswith(_URL_PREFIXES)
    return _read_local_copy() is not None


def parse_collection(content: bytes) -> list[Message]:
    # By default, pandas merges rows that start with a quote and parses the text "NA" as NaN.
    table = pd.read_csv(
        io.BytesIO(content),
        sep="\t",
        names=["label", "text"],
        quoting=csv.QUOTE_NONE,
        dtype=str,
        na_filter=False,
    )
    rows = zip(table["text"], table["label"], strict=True)
    return [
        Message(text, label == Label.SPAM, UCI_SOURCE, line_number=line_number)
        for line_number, (text, label) in enumerate(rows, 1)
    ]


def download_verified_file(
    urls: Sequence[str], sha256: str, cache_path: Path | None = None, timeout: float = 10
) -> bytes:
    """Return the first download from `urls` that matches `sha256`, and write it to `cache_path`."""
    failures = []
    for url in urls:
        try:
            content = _extract_verified_content(_fetch_url(url, timeout), sha256)
            failure = "checksum mismatch"
        except requests.HTTPError as error:
            content, failure = None, str(error).split(" for url")[0]
        except (requests.RequestException, TimeoutError) as error:
            content, failure = None, type(error).__name__
        if content is not None:
            if cache_path:
                write_atomically(cache_path, content)
            return content
        failures.append(f"{urlsplit(url).hostname}: {failure}")
    raise DownloadError(
        f"the SMS Spam Collection could not be downloaded ({'; '.join(failures)}); "
        f"put the file at {LOCAL_PATH}, or set SPAMSIFT_UCI to a copy"
    )


def _fetch_url(url: str, timeout: float) -> bytes:
    """Download in a thread to enforce a total timeout: `timeout` limits only each socket read."""
    total_timeout = 12 * timeout
    future: Future[bytes] = Future()

    def run_download() -> None:
        try:
            future.set_result(_read_response(url, timeout, time.monotonic() + total_timeout))
        except Exception as error:
            future.set_exception(error)

    # An executor's thread is not a daemon, so it would block interpreter exit.
    threading.Thread(target=run_download, daemon=True).start()
    return future.result(total_timeout)


def _read_response(url: str, timeout: float, deadline: float) -> bytes:
    body = bytearray()
    with requests.get(url, stream=True, timeout=timeout) as response:
        response.raise_for_status()
        content_length = response.headers.get("Content-Length", "")
        total_bytes = int(content_length) if content_length.isdecimal() else None
        with tqdm(
            desc="Downloading", total=total_bytes, unit="B", unit_scale=True, disable=None
        ) as progress_bar:
            for chunk in response.iter_content(1024):
                body += chunk
                progress_bar.update(len(chunk))
                if time.monotonic() > deadline:
                    raise requests.Timeout
                if len(body) > MAX_BYTES:
                    break
    return bytes(body)


def _read_local_copy() -> bytes | None:
    paths = [LOCAL_PATH, *sorted(LOCAL_PATH.parent.glob("*.zip"))]
    return next(filter(None, map(_read_verified_file, paths)), None)


def _read_verified_file(path: Path) -> bytes | None:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    return _extract_verified_content(path.read_bytes(), UCI_SHA256)


def _extract_verified_content(body: bytes, sha256: str) -> bytes | None:
    """Return `body` or the zip member in it that matches `sha256`, or None if neither does."""
    if hashlib.sha256(body).hexdigest() == sha256:
        return body
    with (
        suppress(zipfile.BadZipFile, zlib.error, RuntimeError),
        zipfile.ZipFile(io.BytesIO(body)) as archive,
    ):
        for member in archive.infolist():
            content = archive.read(member) if member.file_size <= MAX_BYTES else b""
            if hashlib.sha256(content).hexdigest() == sha256:
                return content
    return None
