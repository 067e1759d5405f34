"""`spamsift train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from spamsift.checkpoint.paths import resolve_checkpoint_path
from spamsift.cli import options
from spamsift.cli.options import DATA, MODEL, TRAINING, make_option
from spamsift.cli.terminal import install_termination_handlers, print_diagnostic
from spamsift.errors import SpamsiftError

if TYPE_CHECKING:
    from spamsift.data.dataset import DatasetSpec

# The flags that --from rejects, and those that it ignores, by `train_classifier` keyword.
MODEL_FLAGS = {
    "preset": "--preset",
    "base": "--base",
    "layers": "--layers",
    "from_scratch": "--from-scratch",
    "balance": "--balance",
}
TRAINING_LOOP_FLAGS = {
    "epochs": "--epochs",
    "lr": "--lr",
    "batch_size": "--batch-size",
    "train_layers": "--train-layers",
    "plain_loss": "--plain-loss",
    "augment": "--augment",
    "centre": "--centre",
    "eval_every": "--eval-every",
    "eval_iter": "--eval-iter",
}


def run_train_command(
    data_locations: Annotated[
        list[str] | None,
        make_option(
            DATA, "--data SOURCE", "uci, builtin or a file. Repeatable. Default: uci and builtin."
        ),
    ] = None,
    validation_location: Annotated[
        str | None, make_option(DATA, "--val-data SOURCE", "Use this as the validation set.")
    ] = None,
    split: Annotated[
        str | None, make_option(DATA, "--split TRAIN,VAL,TEST", "Default: 0.8,0.1,0.1.")
    ] = None,
    balance: Annotated[
        bool | None, make_option(DATA, "--balance/--no-balance", "Undersample the majority label.")
    ] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    spam_labels: options.SpamLabels = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    preset_name: Annotated[
        str | None, make_option(MODEL, "--preset NAME", "default, best (slower) or book.")
    ] = None,
    base_model: Annotated[
        str | None,
        make_option(MODEL, "--base MODEL", "A SmolLM2 or GPT-2, on the hub or in a directory."),
    ] = None,
    layer_count: Annotated[
        int | None, make_option(MODEL, "--layers N", "Keep the first N blocks.", min=1)
    ] = None,
    trainable_layer_count: Annotated[
        int | None,
        make_option(MODEL, "--train-layers N", "Train the last N blocks; 0: the head only.", min=0),
    ] = None,
    from_scratch: Annotated[
        bool | None, make_option(MODEL, "--from-scratch", "Initialize the weights randomly.")
    ] = None,
    parent_checkpoint: Annotated[
        str | None,
        make_option(MODEL, "--from CHECKPOINT", "Adapt it to the corrections in --data."),
    ] = None,
    epoch_count: Annotated[
        int | None, make_option(TRAINING, "--epochs N", "The number of epochs.", min=1)
    ] = None,
    learning_rate: Annotated[
        float | None, make_option(TRAINING, "--lr RATE", "The peak learning rate.")
    ] = None,
    batch_size: Annotated[
        int | None, make_option(TRAINING, "--batch-size N", "Messages per step.", min=1)
    ] = None,
    plain_loss: Annotated[
        bool | None,
        make_option(
            TRAINING, "--plain-loss/--no-plain-loss", "Use only the last token's cross-entropy."
        ),
    ] = None,
    augment: Annotated[
        bool | None,
        make_option(TRAINING, "--augment/--no-augment", "Obfuscate and concatenate some messages."),
    ] = None,
    center_inputs: Annotated[
        bool | None,
        make_option(TRAINING, "--centre/--no-centre", "Rescale and center the layers' inputs."),
    ] = None,
    seed: Annotated[
        int | None, make_option(TRAINING, "--seed N", "Default: 0.", min=0, max=2**63)
    ] = None,
    device_name: options.Device = "auto",
    eval_interval: Annotated[
        int | None,
        make_option(TRAINING, "--eval-every STEPS", "The evaluation interval in an epoch.", min=1),
    ] = None,
    eval_batch_count: Annotated[
        int | None,
        make_option(TRAINING, "--eval-iter BATCHES", "Batches per evaluation. Default: 5.", min=1),
    ] = None,
    max_fpr: Annotated[
        float | None,
        make_option(
            TRAINING, "--max-false-alarms RATE", "Fit the threshold to this false positive rate."
        ),
    ] = None,
    resume_directory: Annotated[
        Path | None, make_option(TRAINING, "--resume DIR", "Resume an interrupted run.")
    ] = None,
    output_directory: options.OutputDirectory = None,
) -> None:
    """Train a classifier and save it as a checkpoint."""
    from spamsift.checkpoint.output_directory import resolve_output_directory
    from spamsift.data.dataset import DatasetSpec
    from spamsift.data.split_fractions import parse_split_fractions

    install_termination_handlers()
    option_values = {
        "split": None if split is None else parse_split_fractions(split),
        "balance": balance,
        "preset": preset_name,
        "base": base_model,
        "layers": layer_count,
        "train_layers": trainable_layer_count,
        "from_scratch": from_scratch,
        "epochs": epoch_count,
        "lr": learning_rate,
        "batch_size": batch_size,
        "plain_loss": plain_loss,
        "augment": augment,
        "centre": center_inputs,
        "seed": seed,
        "eval_every": eval_interval,
        "eval_iter": eval_batch_count,
        "max_false_alarms": max_fpr,
    }
    training_options: dict[str, Any] = {
        name: value for name, value in option_values.items() if value is not None
    }
    column_options: dict[str, Any] = {
        "text_column": text_column,
        "label_column": label_column,
        "spam_labels": spam_labels,
        "encoding": encoding,
        "sheet": sheet,
    }
    if parent_checkpoint == "":
        raise SpamsiftError("--from is empty; pass a checkpoint directory, or builtin")
    run_directory = resume_directory or resolve_output_directory(output_directory)
    if parent_checkpoint and not resume_directory:  # adaptation must work without torch
        spec = DatasetSpec(
            data_locations or [],
            validation_location,
            options.build_reader_options(**column_options),
            resolve_checkpoint_path(parent_checkpoint),
        )
        _run_adaptation(spec, run_directory, training_options)
        return

    from spamsift.cli import training_runner
    from spamsift.training import train_classifier

    with training_runner.print_resume_hint_on_failure(run_directory):
        result = train_classifier(
            data_locations,
            output_directory or run_directory,
            val_data=validation_location,
            device=device_name,
            resume=resume_directory,
            on_evaluation=training_runner.print_evaluation,
            **column_options,
            **training_options,
        )
    training_runner.print_training_summary(result, run_directory)


def _run_adaptation(
    spec: DatasetSpec, output_directory: Path, training_options: dict[str, Any]
) -> None:
    from spamsift.adaptation.derive import TRAIN_ONLY_SPLIT, adapt_checkpoint
    from spamsift.cli.summaries import print_adaptation_summary

    def format_given_flags(flags: dict[str, str]) -> str:
        return ", ".join(flag for name, flag in flags.items() if name in training_options)

    if flags := format_given_flags(MODEL_FLAGS):
        raise SpamsiftError(f"--from uses the checkpoint's model and rows; remove {flags}")
    if flags := format_given_flags(TRAINING_LOOP_FLAGS):
        print_diagnostic(f"--from fits only an adapter, so it ignores {flags}")
    derived = adapt_checkpoint(
        spec,
        output_directory,
        split_fractions=training_options.get("split", TRAIN_ONLY_SPLIT),
        seed=training_options.get("seed", 0),
        max_fpr=training_options.get("max_false_alarms"),
    )
    print_adaptation_summary(derived, output_directory)
