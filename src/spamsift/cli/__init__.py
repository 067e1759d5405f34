"""The `spamsift` command. Each subcommand imports its heavy dependencies only when it runs."""

import gc
import io
import logging
import os
import sys
from typing import Annotated, NoReturn, override

import typer

from spamsift.cli import (
    calibrate,
    campaigns,
    classify,
    distill,
    evaluate,
    export,
    pick,
    review,
    serve,
    train,
)
from spamsift.cli.terminal import ERROR_EXIT_CODE, print_diagnostic, print_error
from spamsift.errors import SpamsiftError

app = typer.Typer(
    help="A small GPT that tells SMS spam from real messages.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.run_train_command)
app.command("evaluate")(evaluate.run_evaluate_command)
app.command("classify")(classify.run_classify_command)
app.command("campaigns")(campaigns.run_campaigns_command)
app.command("pick")(pick.run_pick_command)
app.command("review")(review.run_review_command)
app.command("calibrate")(calibrate.run_calibrate_command)
app.command("distill")(distill.run_distill_command)
app.command("export")(export.run_export_command)
app.command("serve")(serve.run_serve_command)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if show_version:
        from importlib import metadata

        print(f"spamsift {metadata.version('spamsift')}")
        raise typer.Exit


class _DiagnosticHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(record.getMessage())


def main(command: str | None = None) -> NoReturn:
    """The process entry point. `command` is the subcommand; by default, the first argument is."""
    # Exclude the modules imported so far from garbage collection, which shortens a short run.
    # Later imports must stay collectable: onnx's bindings report uncollected objects as leaks.
    gc.freeze()
    run_command([command, *sys.argv[1:]] if command else sys.argv[1:])


def run_command(arguments: list[str]) -> NoReturn:
    """Run a command line and exit. An expected error is printed as one line, with exit code 2."""
    _configure_output()
    try:
        sys.exit(app(arguments or ["--help"], prog_name="spamsift", standalone_mode=False))
    except SpamsiftError as error:
        print_error(str(error))
    except typer.TyperException as error:
        print_error(f"{error.format_message().rstrip('.')}; see --help")
    except ModuleNotFoundError as error:  # a light install, or one without the serve extra
        print_error(
            f"this command requires {error.name}; in the spamsift repository, run: "
            "pip install '.[serve]'"
        )
    except OSError as error:
        prefix = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print_error(
            f"{prefix}{error.strerror or error}; check the path, its permissions and free space"
        )
    except MemoryError:
        print_error("out of memory; reduce the input size or --batch-size")
    sys.exit(ERROR_EXIT_CODE)


def _configure_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    logger = logging.getLogger("spamsift")
    logger.handlers, logger.propagate = [_DiagnosticHandler()], False
    logger.setLevel(logging.INFO)
