"""Decode a byte stream incrementally into blocks and lines of text."""

import codecs
import io
import logging
from collections.abc import Iterator
from itertools import chain
from typing import IO

from spamsift.errors import SpamsiftError

logger = logging.getLogger(__name__)

# In characters. Far above the message length limit, which is enforced per row.
MAX_LINE_LENGTH = 50_000_000
BLOCK_SIZE = 1 << 18  # bytes
# The encodings that Windows, Excel and phones write. With chardet's full list, a rare encoding
# can score highest by chance.
CANDIDATE_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "koi8-r"),
    *(f"cp{code_page}" for code_page in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5"),
]
# Confidence multipliers that break ties in favor of common encodings: text with few non-ASCII
# characters is valid in several code pages ("£5 café" is "Ł5 café" in cp1250).
ENCODING_PRIORS = {"cp1252": 1.26, "mac-roman": 1.25}


class TextStream:
    """A decoded byte stream. Each iterator restarts at offset 0 if the stream is seekable."""

    def __init__(self, stream: IO[bytes], encoding: str | None) -> None:
        self.stream = stream
        self.encoding = encoding or (_detect_encoding(stream) if stream.seekable() else "utf-8")
        try:
            "a".encode(self.encoding)
        except LookupError as error:
            raise SpamsiftError(
                f"--encoding '{encoding}' is not an encoding; pass a name such as utf-8 or cp1251"
            ) from error

    def iter_blocks(self) -> Iterator[str]:
        """Yield text as soon as it is available, without waiting for a pipe to fill a block."""
        if self.stream.seekable():
            self.stream.seek(0)
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(self.encoding)(), translate=True
        )
        line_number, byte_order_mark = 1, "\ufeff"
        try:
            while block := self.stream.read1(BLOCK_SIZE):  # type: ignore[attr-defined]
                if text := decoder.decode(block):
                    yield text.removeprefix(byte_order_mark)
                    line_number, byte_order_mark = line_number + text.count("\n"), ""
            yield decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line_number += error.object[: error.start].decode(self.encoding, "replace").count("\n")
            raise SpamsiftError(
                f"line {line_number} is not {self.encoding} text; fix the line, or pass the "
                "correct --encoding"
            ) from error

    def iter_line_batches(self) -> Iterator[list[str]]:
        partial_line = ""
        for block in self.iter_blocks():
            # `splitlines` would also split at U+2028 and other characters that occur in messages.
            continuation, *new_lines = block.split("\n")
            partial_line += continuation
            if len(partial_line) > MAX_LINE_LENGTH:
                raise SpamsiftError(
                    f"a line exceeds the limit of {MAX_LINE_LENGTH:,} characters; split the line"
                )
            if new_lines:
                yield [partial_line, *new_lines[:-1]]
                partial_line = new_lines[-1]
        if partial_line:
            yield [partial_line]

    def iter_lines(self) -> Iterator[str]:
        return chain.from_iterable(self.iter_line_batches())


def _detect_encoding(stream: IO[bytes]) -> str:
    """Detect the encoding from the first block that contains a non-ASCII or NUL byte."""
    blocks = iter(lambda: stream.read(BLOCK_SIZE), b"")
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    # chardet misdetects UTF-8 that has one truncated character, which would corrupt every row.
    text = sample.decode(errors="replace")
    is_mostly_utf8 = 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))
    # UTF-16 without a byte-order mark can also be valid UTF-8.
    may_be_utf16 = b"\n\0" in sample or b"\0\n" in sample or sample.count(0) > len(sample) / 8
    if is_mostly_utf8 and not may_be_utf16:
        return "utf-8"

    import chardet

    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=BLOCK_SIZE - 1,
        include_encodings=CANDIDATE_ENCODINGS,
        compat_names=False,
    )
    best_result = max(
        results,
        key=lambda result: result["confidence"] * ENCODING_PRIORS.get(result["encoding"] or "", 1),
    )
    encoding, mime_type = best_result["encoding"], best_result["mime_type"]
    if encoding and (not is_mostly_utf8 or encoding.startswith("utf")):
        logger.info(f"Detected encoding {encoding}; pass --encoding to override it")
        return encoding
    if is_mostly_utf8 and (encoding or mime_type == "application/octet-stream"):
        return "utf-8"  # a message may contain a NUL
    raise SpamsiftError(
        f"expected text, found {mime_type}; pass a file of messages, or specify --encoding"
    )
