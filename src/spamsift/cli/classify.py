"""`spamsift classify`."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TextIO

import typer

from spamsift.cli import options, writers
from spamsift.cli.options import DATA, OUTPUT, make_option
from spamsift.cli.rows import RowResult, classify_rows
from spamsift.cli.terminal import (
    ERROR_EXIT_CODE,
    install_termination_handlers,
    print_diagnostic,
    print_error,
)
from spamsift.cli.writers import OutputFormat
from spamsift.errors import SpamsiftError
from spamsift.escaping import decode_surrogates
from spamsift.filesystem import replace_atomically
from spamsift.inference.classifier import Classifier
from spamsift.labels import Label
from spamsift.readers.records import ReaderOptions, Row

InputFormatName = Annotated[
    str | None,
    make_option(DATA, "--input-format NAME", "Such as lines, csv or jsonl. Default: detected."),
]


def run_classify_command(
    texts: Annotated[
        list[str] | None,
        typer.Argument(help="Messages, in single quotes. Default: stdin.", metavar="[TEXT]..."),
    ] = None,
    input_location: Annotated[
        str | None, make_option(DATA, "--input FILE", "A file of messages, or - for stdin.")
    ] = None,
    input_format: InputFormatName = None,
    text_column: options.TextColumn = None,
    sender_column: options.SenderColumn = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    label_column: Annotated[str | None, typer.Option("--label-column", hidden=True)] = None,
    checkpoint: options.Checkpoint = None,
    threshold: options.Threshold = None,
    rules_path: options.RulesPath = None,
    output_path: Annotated[
        Path | None, make_option(OUTPUT, "--output FILE", "The output file. Default: stdout.")
    ] = None,
    output_format: Annotated[
        OutputFormat | None,
        make_option(OUTPUT, "--format", "Default: from the extension of --output, else text."),
    ] = None,
    verdict_filter: Annotated[
        Literal["ham", "spam", "allow", "review", "block"] | None,
        make_option(OUTPUT, "--only", "Output only messages with this label or action."),
    ] = None,
    show_details: Annotated[
        bool, make_option(OUTPUT, "--details", "Add the kind and action to text output.")
    ] = False,
    explain: Annotated[
        bool, make_option(OUTPUT, "--explain", "Show the words that most affect the score.")
    ] = False,
    fail_on_spam: Annotated[
        bool, make_option(OUTPUT, "--exit-code", "Exit with code 1 if any message is spam.")
    ] = False,
) -> None:
    """Classify messages as spam or ham."""
    _validate_text_arguments(texts or [], input_location)
    input_location = input_location or options.STDIN_LOCATION
    output_format = writers.select_output_format(output_path, output_format)
    checkpoint_directory = options.select_checkpoint(checkpoint)
    classifier = Classifier.load(checkpoint_directory, threshold, rules_path)
    if output_path:
        input_locations = [] if texts else [input_location]
        input_locations += [str(rules_path)] if rules_path else []
        options.validate_output_file(output_path, input_locations, checkpoint_directory)

    batches: Iterable[list[Row]]
    if texts:
        numbered_texts = enumerate(map(decode_surrogates, texts), 1)
        batches = [[Row(line_number, text, {}) for line_number, text in numbered_texts]]
    else:
        reader_options = options.build_reader_options(
            text_column=text_column,
            label_column=label_column,
            sender_column=sender_column,
            encoding=encoding,
            sheet=sheet,
        )
        batches = _read_batches(input_location, input_format, reader_options, output_path)

    detail_fields = [name for name in writers.DETAIL_FIELDS if rules_path or name != "rule"]
    writer_options = writers.WriterOptions(
        classifier.name, explain, detail_fields if show_details else []
    )
    found_error = found_spam = found_sender = found_match = False
    results: list[RowResult] = []
    with _open_output(output_path, output_format) as stream:
        write_results = writers.WRITER_FACTORIES[output_format](stream, writer_options)
        try:
            for rows in batches:
                results, selected_results = classify_rows(classifier, rows, explain=explain), []
                for result in results:
                    row, verdict, error, _ = result
                    if error:
                        found_error = True
                        print_error(f"line {row.line_number}: {error}")
                    found_sender = found_sender or bool(row.sender)
                    found_spam = found_spam or (verdict is not None and verdict.label == Label.SPAM)
                    if not verdict or verdict_filter in (None, verdict.label, verdict.action):
                        found_match = True
                        selected_results.append(result)
                write_results(selected_results)
                stream.flush()
            if output_format == OutputFormat.CSV and not found_match:
                writers.write_csv_header(stream, results, writer_options)
        except BrokenPipeError:
            # The consumer closed the pipe. Redirect stdout so that the flush at exit succeeds.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if classifier.rules and classifier.rules.has_sender_rules and not found_sender:
        print_diagnostic(
            f"No message has a sender, so the sender rules in {rules_path} were not applied; "
            "see --sender-column."
        )
    raise typer.Exit(ERROR_EXIT_CODE if found_error else int(found_spam and fail_on_spam))


def _validate_text_arguments(texts: list[str], input_location: str | None) -> None:
    if texts and input_location:
        raise SpamsiftError("TEXT arguments and --input are mutually exclusive; pass only one")
    for text in texts:
        # Text without a dot or a separator is a message, even if a file has that name.
        if ("." in text or os.sep in text) and Path(text).is_file():
            raise SpamsiftError(
                f"{text} is a file; read it with --input {text}, or pass the name on stdin to "
                "classify it as text"
            )


def _read_batches(
    input_location: str,
    input_format: str | None,
    reader_options: ReaderOptions,
    output_path: Path | None,
) -> Iterator[list[Row]]:
    from spamsift.readers.table import TableReader

    input_path = options.resolve_input_path(input_location)
    if input_path is None and sys.stdin is None:
        raise SpamsiftError("standard input is closed; pass messages as arguments or with --input")
    if input_path is None and sys.stdin.isatty():
        print_diagnostic("Enter one message per line; press Ctrl-D to finish.")
    reader = TableReader(input_path, reader_options, input_format, has_format_option=True)
    writes_to_terminal = output_path is None and sys.stdout.isatty()
    show_progress = input_path and sys.stderr.isatty() and not writes_to_terminal
    row_count = 0
    for batch in _track_progress(reader) if show_progress else reader:
        row_count += len(batch)
        yield batch
    if input_path:
        print_diagnostic(f"{input_path}: read {row_count:,} rows")
    reader.log_statistics()


def _track_progress(batches: Iterable[list[Row]]) -> Iterator[list[Row]]:
    from tqdm import tqdm

    with tqdm(desc="Classifying", unit=" messages", unit_scale=True, leave=False) as progress_bar:
        for batch in batches:
            yield batch
            progress_bar.update(len(batch))


@contextmanager
def _open_output(output_path: Path | None, output_format: OutputFormat) -> Iterator[TextIO]:
    if output_path is None:
        if sys.stdout is None:
            raise SpamsiftError("standard output is closed; pass a file with --output")
        if output_format == OutputFormat.CSV and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="")  # `csv` writes CRLF, which Windows would translate
        yield sys.stdout
        return
    install_termination_handlers()  # so that the temporary file, with message text, is deleted
    # Excel decodes a CSV file as UTF-8 only if it starts with a byte order mark.
    encoding = "utf-8-sig" if output_format == OutputFormat.CSV else "utf-8"
    with (
        replace_atomically(output_path, private=True) as temporary_path,
        temporary_path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield file
