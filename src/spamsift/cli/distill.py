"""`spamsift distill`."""

from typing import Annotated

from spamsift.cli import options
from spamsift.cli.options import DATA, make_option
from spamsift.cli.terminal import install_termination_handlers


def run_distill_command(
    checkpoint: options.Checkpoint = None,
    data_locations: Annotated[
        list[str] | None,
        make_option(DATA, "--data SOURCE", "A source to add to the checkpoint's. Repeatable."),
    ] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    spam_labels: options.SpamLabels = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    device_name: options.Device = "auto",
    output_directory: options.OutputDirectory = None,
) -> None:
    """Distill a checkpoint into a smaller, faster model."""
    from spamsift.checkpoint.output_directory import resolve_output_directory
    from spamsift.cli.training_runner import run_training
    from spamsift.data.dataset import DatasetSpec
    from spamsift.training.distill import build_distillation_config

    install_termination_handlers()
    teacher_directory = options.select_checkpoint(checkpoint)
    reader_options = options.build_reader_options(
        text_column=text_column,
        label_column=label_column,
        spam_labels=spam_labels,
        encoding=encoding,
        sheet=sheet,
    )
    spec = DatasetSpec(data_locations or [], None, reader_options, teacher_directory)
    config = build_distillation_config(teacher_directory)
    run_training(config, spec, resolve_output_directory(output_directory), device_name)
