"""Detect the format of an input file, dispatch to its parser, and yield batches of rows."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import batched, chain
from pathlib import Path
from typing import IO

from spamsift.errors import SpamsiftError
from spamsift.readers import (
    android,
    annotations,
    chats,
    delimited,
    excel,
    formats,
    grid,
    iphone,
    json_formats,
    parquet,
    streams,
    validation,
)
from spamsift.readers.columns import (
    find_sender_column,
    find_text_column,
    get_column_names,
    is_default_column_name,
    is_text_column_name,
)
from spamsift.readers.decoding import TextStream
from spamsift.readers.formats import InputFormat
from spamsift.readers.header import SAMPLE_ROW_COUNT
from spamsift.readers.hexadecimal import decode_ucs2_hex
from spamsift.readers.label_detection import find_label_column
from spamsift.readers.records import (
    BATCH_SIZE,
    NumberedRecord,
    ReaderOptions,
    ReadStatistics,
    Row,
    format_cell,
)

logger = logging.getLogger(__name__)

type RecordBatches = Iterator[list[NumberedRecord]]


class TableReader:
    """An iterable of row batches, read from `path`, or from standard input if `path` is None.

    `input_format` and the column attributes are valid after the first batch has been yielded.
    Errors suggest --input-format only if `has_format_option` says that the command accepts it.
    """

    def __init__(
        self,
        path: Path | None,
        options: ReaderOptions,
        input_format: str | None = None,
        *,
        labeled: bool = False,
        has_format_option: bool = False,
    ) -> None:
        self.path, self.options, self.labeled = path, options, labeled
        self.display_name = str(path or "standard input")
        self.requires_columns = bool(labeled or options.text_column or options.sender_column)
        self.input_format = formats.parse_input_format(input_format) if input_format else None
        self.is_format_explicit, self.has_format_option = bool(input_format), has_format_option
        self.column_names, self.text_column, self.label_column = ["text"], "text", ""
        self.sender_column: str | None = None
        self.statistics = ReadStatistics()

    def __iter__(self) -> Iterator[list[Row]]:
        try:
            with ExitStack() as exit_stack:
                yield from self._read_row_batches(exit_stack)
        except SpamsiftError as error:
            raise SpamsiftError(f"{self.display_name}: {error}") from error
        except ModuleNotFoundError:  # a missing dependency, not an invalid file
            raise
        except Exception as error:  # each parser library raises its own types for a corrupt file
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise SpamsiftError(
                f"{self.display_name} cannot be read ({cause}); check the path, or save the file "
                "again"
            ) from error

    def log_statistics(self) -> None:
        name, statistics = self.display_name, self.statistics
        if statistics.skipped_counts:
            logger.info(f"{name}: skipped rows: {statistics.format_skipped_rows()}")
        if row_count := statistics.merged_row_count:
            logger.info(f"{name}: merged extra cells into the text in {row_count:,} rows")

    def _read_row_batches(self, exit_stack: ExitStack) -> Iterator[list[Row]]:
        stream, file_name = self._open_stream(exit_stack)
        if not self.input_format:
            self.input_format = formats.detect_binary_format(streams.peek_bytes(stream, 16))
        if self.input_format in formats.BINARY_FORMATS:
            return self._build_row_batches(self._parse_binary(stream))
        text_stream = TextStream(stream, self.options.encoding)
        if not self.input_format:
            self.input_format = formats.detect_text_format(
                text_stream, file_name, self.options, self.requires_columns
            )
        if self.input_format == InputFormat.LINES:
            return self._read_plain_lines(text_stream)
        return self._build_row_batches(self._parse_text(text_stream))

    def _open_stream(self, exit_stack: ExitStack) -> tuple[IO[bytes], str]:
        stream: IO[bytes] = (
            exit_stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
        )
        file_name = self.path.name if self.path else ""
        # Standard input and pipes default to one message per line.
        if not (self.path and stream.seekable()) and not self.requires_columns:
            self.input_format = self.input_format or InputFormat.LINES
        if not stream.seekable():
            if self.input_format in (InputFormat.LINES, InputFormat.JSONL):
                return stream, file_name
            stream = streams.spool_stream(stream, exit_stack)
        return streams.extract_data_file(stream, file_name, exit_stack)

    def _parse_binary(self, stream: IO[bytes]) -> RecordBatches:
        if self.input_format == InputFormat.PARQUET:
            return parquet.read_parquet_batches(stream, decode_class_labels=self.labeled)
        if self.input_format == InputFormat.SQLITE:
            return _batch_records(iphone.read_database_records(stream, self.statistics))
        return _batch_records(excel.read_excel_records(stream, self.options, self.statistics))

    def _parse_text(self, text_stream: TextStream) -> RecordBatches:
        match self.input_format:
            case InputFormat.XML:
                records = android.read_xml_records(text_stream.iter_blocks(), self.statistics)
            case InputFormat.WHATSAPP:
                records = chats.read_whatsapp_records(text_stream.iter_lines(), self.statistics)
            case InputFormat.FASTTEXT:
                records = delimited.read_fasttext_records(text_stream.iter_lines())
            case InputFormat.CSV:
                delimiter = delimited.detect_delimiter(text_stream, self.options)
                rows = delimited.read_cells(text_stream, delimiter)
                records = grid.build_records(rows, self.options, self.statistics, delimiter)
            case _:
                return self._parse_json(text_stream)
        return _batch_records(records)

    def _parse_json(self, text_stream: TextStream) -> RecordBatches:
        # Labels and --text-column refer to the original fields, so they disable export conversion.
        use_raw_fields = self.labeled or self.options.text_column
        if self.input_format == InputFormat.JSONL or json_formats.is_json_lines(text_stream):
            line_batches = text_stream.iter_line_batches()
            batches = json_formats.read_json_lines_batches(line_batches, self.statistics)
        else:
            document = json_formats.parse_json("".join(text_stream.iter_blocks()))
            if not use_raw_fields and chats.is_telegram_export(document):
                return _batch_records(chats.read_telegram_records(document, self.statistics))
            batches = _batch_records(json_formats.extract_json_records(document))
        batches = map(self._normalize_json_batch, batches)
        if use_raw_fields:
            return batches
        batches = (android.convert_json_export(batch, self.statistics) for batch in batches)
        return (chats.convert_json_export(batch, self.statistics) for batch in batches)

    def _normalize_json_batch(self, batch: list[NumberedRecord]) -> list[NumberedRecord]:
        records = []
        for line_number, record in batch:
            record = chats.repair_meta_encoding(annotations.flatten_label_studio_task(record))
            if self.labeled:
                record = annotations.unwrap_label_lists(record)
            records.append((line_number, record))
        return records

    def _read_plain_lines(self, text_stream: TextStream) -> Iterator[list[Row]]:
        if self.requires_columns:
            raise SpamsiftError("the format 'lines' has no columns; pass another --input-format")
        line_batches = text_stream.iter_line_batches()
        if text_stream.stream.seekable():  # an unterminated last line is in a separate batch
            line_batches = chain([next(line_batches, []) + next(line_batches, [])], line_batches)
        first_line_number = 1
        for lines in filter(None, line_batches):
            numbered_lines = enumerate(lines, first_line_number)
            rows = [Row(line_number, line, {}) for line_number, line in numbered_lines]
            if first_line_number == 1 and not self.is_format_explicit:
                advice = ", or pass --input-format lines to score each line as it is"
                validation.validate_not_hexadecimal(rows)
                validation.validate_not_records(rows, advice if self.has_format_option else "")
            yield rows
            first_line_number += len(lines)

    def _build_row_batches(self, batches: RecordBatches) -> Iterator[list[Row]]:
        batches = filter(None, batches)
        first_batch = next(batches, [])
        sample = [record for _, record in first_batch[:SAMPLE_ROW_COUNT]]
        if not sample:
            return
        self.column_names = get_column_names(sample)
        self.text_column = find_text_column(sample, self.options.text_column)
        self.sender_column = find_sender_column(sample, self.options.sender_column)
        if self.labeled:
            self.label_column = find_label_column(sample, self.text_column, self.options)
        first_rows = list(self._build_rows(first_batch))
        validation.validate_not_hexadecimal(first_rows)
        if is_default_column_name(self.text_column) and not self.options.text_column:
            validation.validate_not_records(first_rows, "")
        if self.path and len(self.column_names) > 1 + self.labeled:
            label_clause = f", labels from '{self.label_column}'" if self.labeled else ""
            logger.info(
                f"{self.display_name}: read as {self.input_format}, "
                f"messages from '{self.text_column}'{label_clause}"
            )
        yield first_rows
        for batch in batches:
            if rows := list(self._build_rows(batch)):
                yield rows

    def _build_rows(self, batch: list[NumberedRecord]) -> Iterator[Row]:
        for line_number, record in batch:
            # A deleted message or an attachment has no text field under any name.
            if self.text_column not in record and not any(map(is_text_column_name, record)):
                self.statistics.record_skip("with no text", line_number)
                continue
            sender = format_cell(record.get(self.sender_column)) if self.sender_column else None
            text = record.pop(self.text_column, [])
            if isinstance(text, list | dict):
                raise SpamsiftError(
                    f"line {line_number} has no string in field '{self.text_column}'; store each "
                    "message there as a string"
                )
            if isinstance(text, bytes):
                text = text.decode(self.options.encoding or "utf-8")
            yield Row(line_number, decode_ucs2_hex(format_cell(text)), record, sender or None)


def _batch_records(records: Iterable[NumberedRecord]) -> RecordBatches:
    return map(list, batched(records, BATCH_SIZE, strict=False))
