"""`spamsift calibrate`."""

from typing import Annotated

from spamsift.cli import options
from spamsift.cli.options import DATA, MODEL, make_option
from spamsift.cli.terminal import install_termination_handlers


def run_calibrate_command(
    data_location: Annotated[
        str, make_option(DATA, "--data SOURCE", "A labeled random sample of your traffic.")
    ],
    max_fpr: Annotated[
        float | None,
        make_option(
            MODEL,
            "--max-false-alarms RATE",
            "The maximum false positive rate. Default: 0.01, or the lowest that --data can verify.",
        ),
    ] = None,
    checkpoint: options.Checkpoint = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    spam_labels: options.SpamLabels = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    output_directory: options.OutputDirectory = None,
) -> None:
    """Fit a checkpoint's spam and action thresholds to your traffic, without training."""
    from spamsift.adaptation.derive import calibrate_checkpoint
    from spamsift.checkpoint.output_directory import resolve_output_directory
    from spamsift.cli.summaries import print_checkpoint_summary, print_parent_comparison
    from spamsift.data.dataset import DatasetSpec

    install_termination_handlers()
    output_directory = resolve_output_directory(output_directory)
    reader_options = options.build_reader_options(
        text_column=text_column,
        label_column=label_column,
        spam_labels=spam_labels,
        encoding=encoding,
        sheet=sheet,
    )
    spec = DatasetSpec([], data_location, reader_options, options.select_checkpoint(checkpoint))
    derived = calibrate_checkpoint(spec, output_directory, max_fpr)
    row_count = len(derived.dataset.sources[0].messages)
    if excluded_count := row_count - len(derived.calibration_messages):
        print(f"Excluded {excluded_count:,} rows that the model has seen, or may have seen.")
    print_parent_comparison(derived, "These rows", derived.calibration_messages)
    policy = derived.classifier.policy
    allow_below = min(policy.allow_below, policy.threshold)
    block_above = max(policy.block_above, policy.threshold)
    print(f"Action thresholds: allow below {allow_below:.4f}, block above {block_above:.4f}.")
    print_checkpoint_summary(derived, output_directory)
