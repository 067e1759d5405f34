"""Write classification results as text, JSON Lines or CSV, with message text escaped."""

import csv
import json
import os
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, Final, NamedTuple, TextIO

from spamsift.cli.rows import RowResult, rename_conflicting_columns
from spamsift.errors import SpamsiftError
from spamsift.escaping import UNSAFE_CHARACTERS, escape_control_characters, escape_csv_cell
from spamsift.inference.attribution import Word, select_salient_words
from spamsift.inference.decision import Verdict
from spamsift.readers.records import format_cell


class OutputFormat(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    CSV = "csv"


class WriterOptions(NamedTuple):
    model_name: str
    include_explanation: bool
    detail_fields: list[str]  # text format only; JSON Lines and CSV always have DETAIL_FIELDS


type Writer = Callable[[list[RowResult]], None]

LEADING_FIELDS = ("text", "label", "spam_probability", "model", "error")
DETAIL_FIELDS = ("kind", "action", "rule")  # in CSV, these follow the input columns
RESERVED_FIELDS = frozenset({*LEADING_FIELDS, "explanation", *DETAIL_FIELDS})
FORMAT_BY_SUFFIX = {
    ".csv": OutputFormat.CSV,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), OutputFormat.JSONL),
}
UNSUPPORTED_SUFFIXES = {
    *(".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".docx", ".doc", ".rtf", ".pdf"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".arff"),
    *(".parquet", ".feather", ".arrow", ".pkl", ".db", ".sqlite", ".sqlite3"),
    *(".zip", ".gz", ".bz2", ".xz", ".zst"),
}
# Quoting every string keeps a cell intact in spreadsheets whose delimiter is a semicolon.
CSV_QUOTING: Final = csv.QUOTE_NONNUMERIC
MAX_EXPLANATION_WORDS = 5
ANSI_BOLD_RED, ANSI_GREEN, ANSI_RESET = "\x1b[1;31m", "\x1b[32m", "\x1b[0m"

_UNSAFE_JSON_PATTERN = re.compile(f"[{UNSAFE_CHARACTERS}]")


def select_output_format(
    output_path: Path | None, requested_format: OutputFormat | None
) -> OutputFormat:
    """Return `requested_format`, or infer the format from the suffix of `output_path`."""
    suffix = output_path.suffix.lower() if output_path else ""
    if suffix in UNSUPPORTED_SUFFIXES:
        raise SpamsiftError(
            f"--output does not support {suffix} files; use .csv (for spreadsheets), .jsonl or .txt"
        )
    return requested_format or FORMAT_BY_SUFFIX.get(suffix, OutputFormat.TEXT)


def create_text_writer(stream: TextIO, options: WriterOptions) -> Writer:
    use_color = stream.isatty() and not os.environ.get("NO_COLOR")

    def format_line(result: RowResult) -> str:
        row, verdict, _, words = result
        columns = ""
        if options.detail_fields or row.other_fields:
            cells = [getattr(verdict, name, None) or "-" for name in options.detail_fields]
            cells += map(format_cell, row.other_fields.values())
            columns = "".join(f"{escape_control_characters(cell)}\t" for cell in cells)
        if verdict is None:
            return f"error\t-\t{columns}{escape_control_characters(row.text[:60])}...\n"
        if words and use_color:
            text = _highlight_words(row.text, _select_words(result))
        else:
            text = escape_control_characters(row.text)
        explanation = f"\t{escape_control_characters(_format_explanation(result))}" if words else ""
        return f"{verdict.label}\t{verdict.spam_probability:.4f}\t{columns}{text}{explanation}\n"

    def write_results(results: list[RowResult]) -> None:
        stream.write("".join(map(format_line, results)))

    return write_results


def create_jsonl_writer(stream: TextIO, options: WriterOptions) -> Writer:
    from spamsift.text.domains import find_link_domains

    encode_json = json.JSONEncoder(ensure_ascii=False, default=format_cell).encode

    def format_line(result: RowResult) -> str:
        domains = find_link_domains(result.row.text) if result.verdict else None
        return encode_json(_build_record(result, options.model_name, domains=domains))

    def write_results(results: list[RowResult]) -> None:
        content = "\n".join([*map(format_line, results), ""])
        stream.write(_UNSAFE_JSON_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", content))

    return write_results


def write_csv_header(
    stream: TextIO, results: list[RowResult], options: WriterOptions
) -> dict[str, None]:
    """Write and return the column names, which include the input columns of `results`."""
    records = (_build_record(result, options.model_name) for result in results)
    names = [*LEADING_FIELDS, *(["explanation"] if options.include_explanation else [])]
    names += [name for record in records for name in record if name not in DETAIL_FIELDS]
    header = dict.fromkeys([*names, *DETAIL_FIELDS])
    csv.writer(stream, quoting=CSV_QUOTING).writerow(map(_format_csv_cell, header))
    return header


def create_csv_writer(stream: TextIO, options: WriterOptions) -> Writer:
    csv_writer = csv.writer(stream, quoting=CSV_QUOTING)
    header: dict[str, None] = {}  # an ordered set

    def write_results(results: list[RowResult]) -> None:
        records = [_build_record(result, options.model_name) for result in results]
        if records and not header:
            header.update(write_csv_header(stream, results, options))
        for result, record in zip(results, records, strict=True):
            if unexpected_fields := record.keys() - header.keys():
                raise SpamsiftError(
                    f"line {result.row.line_number} has the field '{unexpected_fields.pop()}', "
                    "which is not in the CSV header written for the first rows; use --format jsonl"
                )
            record["explanation"] = _format_explanation(result)
            csv_writer.writerow([_format_csv_cell(record.get(name)) for name in header])

    return write_results


WRITER_FACTORIES = {
    OutputFormat.TEXT: create_text_writer,
    OutputFormat.JSONL: create_jsonl_writer,
    OutputFormat.CSV: create_csv_writer,
}


def _build_record(result: RowResult, model_name: str, **extra_fields: object) -> dict[str, Any]:
    row, verdict, error, words = result
    verdict_fields = verdict._asdict() if verdict else dict.fromkeys(Verdict._fields)
    record: dict[str, Any] = {"text": row.text, **verdict_fields, "model": model_name}
    record |= extra_fields
    if error:
        record["error"] = error
    if words is not None:
        record["explanation"] = [word._asdict() for word in words]
    if row.other_fields:
        reserved_names = RESERVED_FIELDS.union(extra_fields)
        column_names = rename_conflicting_columns(row.other_fields, reserved_names)
        record.update(zip(column_names, row.other_fields.values(), strict=True))
    return record


def _format_csv_cell(value: object) -> object:
    return value if isinstance(value, int | float) else escape_csv_cell(format_cell(value))


def _select_words(result: RowResult) -> list[Word]:
    if not (result.verdict and result.explanation):
        return []
    return select_salient_words(result.explanation, result.verdict.spam_probability)


def _format_explanation(result: RowResult) -> str:
    ranked_words = sorted(_select_words(result), key=lambda word: -abs(word.weight))
    entries = [f"{word.text} {word.weight:+.1f}" for word in ranked_words[:MAX_EXPLANATION_WORDS]]
    return f"[{', '.join(entries)}]"


def _highlight_words(text: str, words: list[Word]) -> str:
    segments, offset = [], 0
    for word in words:
        color = ANSI_BOLD_RED if word.weight > 0 else ANSI_GREEN
        segments.append(escape_control_characters(text[offset : word.start]))
        segments.append(f"{color}{escape_control_characters(word.text)}{ANSI_RESET}")
        offset = word.end
    return "".join(segments) + escape_control_characters(text[offset:])
