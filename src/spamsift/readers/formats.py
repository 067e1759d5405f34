"""Detect the input format from a file's content, falling back to its extension."""

import re
from enum import StrEnum, auto
from pathlib import PurePosixPath

from spamsift.errors import SpamsiftError
from spamsift.readers.chats import is_whatsapp_export
from spamsift.readers.decoding import TextStream
from spamsift.readers.delimited import NO_DELIMITER, detect_delimiter
from spamsift.readers.records import ReaderOptions
from spamsift.readers.streams import ZIP_SIGNATURE


class InputFormat(StrEnum):
    LINES = auto()
    CSV = auto()
    JSONL = auto()
    EXCEL = auto()
    JSON = auto()
    PARQUET = auto()
    XML = auto()
    SQLITE = auto()
    WHATSAPP = auto()
    FASTTEXT = auto()


# The keys are file extensions and values of --input-format.
FORMATS_BY_NAME = {
    **{input_format.value: input_format for input_format in InputFormat},
    **dict.fromkeys(["txt", "text"], InputFormat.LINES),
    **dict.fromkeys(["tsv", "tab", "psv"], InputFormat.CSV),
    **dict.fromkeys(["xlsx", "xlsm", "xls"], InputFormat.EXCEL),
    "ndjson": InputFormat.JSONL,
}
FORMATS_BY_SIGNATURE = {
    ZIP_SIGNATURE: InputFormat.EXCEL,
    b"\xd0\xcf\x11\xe0": InputFormat.EXCEL,
    b"PAR1\x15": InputFormat.PARQUET,
    b"SQLite format 3\0": InputFormat.SQLITE,
}
BINARY_FORMATS = frozenset(FORMATS_BY_SIGNATURE.values())


def parse_input_format(name: str) -> InputFormat:
    if name.lower() not in FORMATS_BY_NAME:
        raise SpamsiftError(
            f"--input-format '{name}' is not a format; pass one of: {', '.join(InputFormat)}"
        )
    return FORMATS_BY_NAME[name.lower()]


def detect_binary_format(prefix: bytes) -> InputFormat | None:
    for signature, input_format in FORMATS_BY_SIGNATURE.items():
        if prefix.startswith(signature):
            return input_format
    return None


def detect_text_format(
    text_stream: TextStream, file_name: str, options: ReaderOptions, requires_columns: bool
) -> InputFormat:
    """If `requires_columns` is true, the result is never `InputFormat.LINES`."""
    extension = PurePosixPath(file_name).suffix[1:].lower()
    extension_format = FORMATS_BY_NAME.get(extension)
    prefix = next(text_stream.iter_blocks())[:20_000].lstrip()
    first_lines = list(filter(str.strip, prefix.split("\n")))[:20] or [""]
    if all(line.startswith("__label__") for line in first_lines[: max(1, len(first_lines) - 1)]):
        return InputFormat.FASTTEXT
    if extension_format != InputFormat.CSV and is_whatsapp_export(first_lines):
        return InputFormat.WHATSAPP
    if extension == "arff" or re.match(r"(?i)(%.*\n\s*)*+@relation\s", prefix):
        raise SpamsiftError("Weka's ARFF format is not supported; save the file as CSV")
    if extension_format == InputFormat.LINES and not requires_columns:
        return InputFormat.LINES
    if re.match(r"(?i)<(!doctype html|html|head|body|table|svg)\b", prefix):
        raise SpamsiftError(
            "line 1 starts a web page or an SVG image, expected a table; pass the raw data file"
        )
    if prefix.startswith(("<?xml", "<smses")):
        return InputFormat.XML
    if re.match(r"\[\s*\{", prefix) and extension_format == InputFormat.JSONL:
        return InputFormat.JSON
    if extension_format and extension_format not in (InputFormat.LINES, *BINARY_FORMATS):
        return extension_format
    if re.match(r'[\[{]\s*["{\[]', prefix):
        return InputFormat.JSON
    if requires_columns or extension_format:
        return InputFormat.CSV
    has_delimiter = detect_delimiter(text_stream, options) != NO_DELIMITER
    return InputFormat.CSV if has_delimiter else InputFormat.LINES
