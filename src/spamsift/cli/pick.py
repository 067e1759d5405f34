"""`spamsift pick`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from spamsift.checkpoint.paths import PACKAGED_DIRECTORY, PACKAGED_NAME
from spamsift.cli import options
from spamsift.cli.options import OUTPUT, make_option
from spamsift.cli.terminal import print_diagnostic
from spamsift.inference.classifier import Classifier
from spamsift.readers.records import ReaderOptions


def run_pick_command(
    input_location: options.UnlabeledInput,
    requested_count: Annotated[
        int, make_option(OUTPUT, "--count N", "Default: 20. At most 4,000 are selected.", min=1)
    ] = 20,
    checkpoint: options.Checkpoint = None,
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    output_path: Annotated[
        Path | None, make_option(OUTPUT, "--output FILE.csv", "Default: stdout.")
    ] = None,
) -> None:
    """Select the most informative messages to label."""
    from spamsift.adaptation.active_learning import CandidatePool
    from spamsift.adaptation.label_file import LabelFile, format_label_file

    checkpoint_directory = options.select_checkpoint(checkpoint)
    if output_path:
        options.validate_label_path(output_path, input_location, checkpoint_directory)
        LabelFile(output_path).require_no_labels()
    classifier = Classifier.load(checkpoint_directory)
    reader_options = options.build_reader_options(
        text_column=text_column, encoding=encoding, sheet=sheet
    )
    texts = read_input_texts(input_location, reader_options)
    pool = CandidatePool.from_texts(classifier, texts, requested_count)
    indices = pool.select_candidates(pool.compute_threshold_distances(classifier), requested_count)
    rows = [("", pool.texts[index], int(pool.message_counts[index])) for index in indices]
    if output_path:
        LabelFile(output_path).write_unlabeled_rows(rows)
    else:
        sys.stdout.write(format_label_file(rows).replace("\r\n", "\n"))
    is_packaged = checkpoint_directory == PACKAGED_DIRECTORY
    print_diagnostic(
        f"Selected {len(indices):,} messages, which represent "
        f"{pool.message_counts[indices].sum():,} rows. Label each as ham or spam, then run: "
        f"spamsift train --from {PACKAGED_NAME if is_packaged else checkpoint_directory} "
        f"--data {output_path or 'FILE.csv'}"
    )


def read_input_texts(input_location: str, reader_options: ReaderOptions) -> Iterator[str]:
    from spamsift.readers.table import TableReader

    reader = TableReader(options.resolve_input_path(input_location), reader_options)
    yield from (row.text for batch in reader for row in batch)
    reader.log_statistics()
