"""Options that several commands share, and their validation.

Every option declares its flag explicitly, so renaming a parameter cannot change the interface.
"""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from spamsift.checkpoint import paths
from spamsift.checkpoint.manifest import find_latest_checkpoint
from spamsift.cli.terminal import print_diagnostic
from spamsift.errors import SpamsiftError
from spamsift.labels import Label
from spamsift.readers.records import ReaderOptions

# The panels of --help.
DATA, TABLES, MODEL = "Data", "Tables", "Model"
TRAINING, OUTPUT, NETWORK = "Training", "Output", "Network"

STDIN_LOCATION = "-"
MAX_PORT = 65535


def make_option(panel: str, declaration: str, help_text: str, **bounds: int) -> Any:
    """`declaration` is the flag and its metavar, if any: "--port N". `bounds` are min and max."""
    flag, _, metavar = declaration.partition(" ")
    settings: dict[str, Any] = {"metavar": metavar or None, "show_default": False, **bounds}
    return typer.Option(flag, help=help_text, rich_help_panel=panel, **settings)


Checkpoint = Annotated[
    str | None,
    make_option(
        MODEL, "--checkpoint DIR", "A checkpoint directory, or builtin. Default: the latest run."
    ),
]
Threshold = Annotated[
    float | None,
    make_option(MODEL, "--threshold P", "Spam probability threshold. Default: the checkpoint's."),
]
RulesPath = Annotated[
    Path | None,
    make_option(MODEL, "--rules FILE", "A TOML file of senders, domains and patterns."),
]
OutputDirectory = Annotated[
    Path | None,
    make_option(OUTPUT, "--out DIR", "A new checkpoint directory. Default: under checkpoints/."),
]
UnlabeledInput = Annotated[
    str, make_option(DATA, "--input FILE", "A file of messages, or - for stdin.")
]
Device = Annotated[
    str, make_option(TRAINING, "--device DEVICE", "cpu, cuda or mps. Default: the fastest.")
]
TextColumn = Annotated[
    str | None, make_option(TABLES, "--text-column NAME", "The text column: name or number.")
]
LabelColumn = Annotated[
    str | None, make_option(TABLES, "--label-column NAME", "The label column: name or number.")
]
SenderColumn = Annotated[
    str | None, make_option(TABLES, "--sender-column NAME", "The sender column: name or number.")
]
SpamLabels = Annotated[
    list[str] | None,
    make_option(TABLES, "--spam-label LABEL", "A spam label; unknown labels are ham. Repeatable."),
]
Encoding = Annotated[
    str | None, make_option(TABLES, "--encoding NAME", "Such as cp1251. Default: detected.")
]
Sheet = Annotated[str | None, make_option(TABLES, "--sheet NAME", "The worksheet: name or number.")]


def build_reader_options(
    *,
    text_column: str | None,
    encoding: str | None,
    sheet: str | None,
    label_column: str | None = None,
    spam_labels: list[str] | None = None,
    sender_column: str | None = None,
) -> ReaderOptions:
    return ReaderOptions(
        text_column=text_column,
        label_column=label_column,
        spam_labels=tuple(spam_labels or ()),
        encoding=encoding,
        sheet=sheet,
        sender_column=sender_column,
    )


def select_checkpoint(checkpoint: str | None) -> Path:
    """Resolve `checkpoint` or SPAMSIFT_CHECKPOINT; default to the latest run, then to builtin."""
    if checkpoint_directory := paths.resolve_checkpoint_path(checkpoint):
        return checkpoint_directory
    checkpoint_directory = find_latest_checkpoint()
    print_diagnostic(f"Using the checkpoint {checkpoint_directory or paths.PACKAGED_NAME}")
    return checkpoint_directory or paths.PACKAGED_DIRECTORY


def resolve_input_path(input_location: str) -> Path | None:
    """Return the path that --input names, or None for stdin."""
    return None if input_location == STDIN_LOCATION else Path(input_location).expanduser()


def validate_output_file(
    output_path: Path, input_locations: list[str], checkpoint_directory: Path
) -> None:
    """Reject an `output_path` that is a directory, an input or a file of the checkpoint."""
    if output_path.is_dir():
        raise SpamsiftError(f"{output_path} is a directory; pass a file path")
    if not output_path.is_file():
        return
    protected_paths = [
        *(checkpoint_directory / name for name in (paths.MANIFEST_FILE, *paths.ALL_FILES)),
        *(
            Path(location.removeprefix(f"{label}=")).expanduser()
            for location in input_locations
            for label in Label
        ),
    ]
    protected_stats = [path.stat() for path in protected_paths if path.exists()]
    if STDIN_LOCATION in input_locations and sys.stdin:
        protected_stats.append(os.fstat(sys.stdin.fileno()))
    if any(os.path.samestat(output_path.stat(), stat) for stat in protected_stats):
        raise SpamsiftError(f"{output_path} is an input of this command; pass another output path")


def validate_label_path(label_path: Path, input_location: str, checkpoint_directory: Path) -> None:
    if label_path.suffix.lower() != ".csv":
        raise SpamsiftError(f"{label_path} is written as CSV; use the extension .csv")
    validate_output_file(label_path, [input_location], checkpoint_directory)
