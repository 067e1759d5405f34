"""`spamsift export`."""

from pathlib import Path
from typing import Annotated

from spamsift.checkpoint.manifest import read_manifest
from spamsift.cli import options
from spamsift.cli.options import OUTPUT, make_option
from spamsift.cli.terminal import install_termination_handlers, print_diagnostic


def run_export_command(
    output_directory: Annotated[Path, make_option(OUTPUT, "--out DIR", "A new directory.")],
    checkpoint: options.Checkpoint = None,
) -> None:
    """Export a checkpoint in the transformers format."""
    from spamsift.checkpoint.output_directory import publish_directory, validate_output_directory

    validate_output_directory(output_directory)  # before the slow import of torch
    from spamsift.training.export_transformers import export_to_transformers

    checkpoint_directory = options.select_checkpoint(checkpoint)
    install_termination_handlers()
    with publish_directory(output_directory) as directory:
        export_to_transformers(checkpoint_directory, directory)
    print_diagnostic(
        f"Wrote {output_directory}. Load it with: "
        f"transformers.pipeline('text-classification', {str(output_directory)!r})"
    )
    if (threshold := read_manifest(checkpoint_directory).policy.threshold) != 0.5:
        print_diagnostic(
            f"A pipeline returns the most probable class and ignores the threshold {threshold:.4f}."
        )
