"""`spamsift review`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from spamsift.checkpoint.paths import PACKAGED_DIRECTORY, PACKAGED_NAME, resolve_checkpoint_path
from spamsift.cli import options
from spamsift.cli.options import DATA, MAX_PORT, NETWORK, make_option
from spamsift.cli.pick import read_input_texts
from spamsift.cli.terminal import install_termination_handlers, print_diagnostic, quote_path
from spamsift.errors import SpamsiftError
from spamsift.escaping import escape_control_characters
from spamsift.inference.classifier import Classifier

if TYPE_CHECKING:
    from spamsift.adaptation.review_server import ReviewServer
    from spamsift.adaptation.review_session import ReviewSession

GIL_SWITCH_INTERVAL_SECONDS = 0.001  # keeps request latency low while a thread fits the adapter


def run_review_command(
    input_location: options.UnlabeledInput,
    label_path: Annotated[
        Path | None,
        make_option(DATA, "--labels FILE.csv", "Default: labels.csv, or sample.csv with --sample."),
    ] = None,
    is_sample: Annotated[
        bool,
        make_option(
            DATA, "--sample", "Label a random sample, and measure the false positive rate."
        ),
    ] = False,
    checkpoint: options.Checkpoint = None,
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    port: Annotated[
        int, make_option(NETWORK, "--port N", "Default: any free port.", min=0, max=MAX_PORT)
    ] = 0,
    output_directory: options.OutputDirectory = None,
) -> None:
    """Label messages on a local page, to adapt a checkpoint or to measure it."""
    from spamsift.adaptation.review_server import ReviewServer

    if is_sample and output_directory:
        raise SpamsiftError(
            "--sample saves no checkpoint; remove --out, and pass it to spamsift calibrate"
        )
    install_termination_handlers()
    label_path = label_path or Path("sample.csv" if is_sample else "labels.csv")
    reader_options = options.build_reader_options(
        text_column=text_column, encoding=encoding, sheet=sheet
    )
    texts = read_input_texts(input_location, reader_options)
    with ReviewServer(port) as server:
        if is_sample:
            checkpoint_directory = options.select_checkpoint(checkpoint)
            options.validate_label_path(label_path, input_location, checkpoint_directory)
            _review_sample(server, texts, label_path, checkpoint_directory)
        else:
            directories = _select_directories(checkpoint, output_directory, label_path)
            options.validate_label_path(label_path, input_location, directories[0])
            _review_corrections(server, texts, label_path, *directories)


def _select_directories(
    checkpoint: str | None, output_directory: Path | None, label_path: Path
) -> tuple[Path, Path]:
    """Return the parent checkpoint and the output directory, which are equal on resumption."""
    from spamsift.adaptation.review_output import is_resumable
    from spamsift.checkpoint.output_directory import resolve_output_directory

    if output_directory and is_resumable(
        output_directory, label_path, resolve_checkpoint_path(checkpoint)
    ):
        print_diagnostic(f"Resuming {output_directory}, which is updated when you finish.")
        return output_directory, output_directory
    output_directory = resolve_output_directory(output_directory)
    if label_path.resolve().is_relative_to(output_directory.resolve()):
        raise SpamsiftError(
            f"--labels {label_path} is inside the new checkpoint, which must not contain message "
            "text; pass a path outside --out"
        )
    return options.select_checkpoint(checkpoint), output_directory


def _review_corrections(
    server: ReviewServer,
    texts: Iterator[str],
    label_path: Path,
    parent_directory: Path,
    output_directory: Path,
) -> None:
    from spamsift.adaptation.active_learning import CandidatePool
    from spamsift.adaptation.label_file import LabelFile
    from spamsift.adaptation.review_corrections import FIT_THREAD_NAME, CorrectionSession
    from spamsift.adaptation.review_session import lock_label_file
    from spamsift.cli.summaries import format_classify_command, print_adaptation_summary

    parent, label_file = Classifier.load(parent_directory), LabelFile(label_path)
    for handler in logging.getLogger("spamsift").handlers:  # every refit would repeat its log
        handler.addFilter(lambda record: not str(record.threadName).startswith(FIT_THREAD_NAME))
    with lock_label_file(label_file):
        pool = CandidatePool.from_texts(parent, texts)
        session = CorrectionSession(parent, pool, label_file, output_directory)
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
        _serve_session(server, session, format_classify_command(output_directory))
    if session.saved_checkpoint:
        print_adaptation_summary(session.saved_checkpoint, output_directory)


def _review_sample(
    server: ReviewServer, texts: Iterator[str], label_path: Path, checkpoint_directory: Path
) -> None:
    from spamsift.adaptation.label_file import SAMPLE_FILE_COLUMNS, LabelFile
    from spamsift.adaptation.review_sample import SampleSession
    from spamsift.adaptation.review_session import lock_label_file

    classifier = Classifier.load(checkpoint_directory)
    label_file = LabelFile(label_path, SAMPLE_FILE_COLUMNS)
    is_packaged = checkpoint_directory == PACKAGED_DIRECTORY
    checkpoint = PACKAGED_NAME if is_packaged else quote_path(checkpoint_directory)
    command = f"spamsift calibrate --checkpoint {checkpoint} --data {quote_path(label_path)}"
    with lock_label_file(label_file):
        session = SampleSession(classifier, texts, label_file)
        _serve_session(server, session, command)
    if session.result_sentences:
        lines = [*session.result_sentences, "Next:", f"  {command}"]
        print(*map(escape_control_characters, lines), sep="\n")


def _serve_session(server: ReviewServer, session: ReviewSession, next_command: str) -> None:
    server.session, server.next_command = session, next_command
    with suppress(KeyboardInterrupt):
        print_diagnostic(f"Open {server.url} to label messages. Finish there, or press Ctrl-C.")
        server.serve_forever()
    if not server.finish_review():
        print_diagnostic("There are no labels, so nothing was saved.")
