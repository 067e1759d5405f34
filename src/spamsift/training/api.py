"""`train_classifier`: the Python interface of a training run, which `spamsift train` calls."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, SupportsIndex

import msgspec
import pandas as pd

from spamsift.checkpoint.output_directory import lock_output_directory, resolve_output_directory
from spamsift.data.dataset import Dataset, DatasetSpec
from spamsift.data.split_fractions import parse_split_fractions
from spamsift.errors import SpamsiftError
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.inference.classifier import Classifier
from spamsift.readers.records import ReaderOptions
from spamsift.training.config import DISTILLATION_CONFIG, PRESETS, TrainingConfig
from spamsift.training.device import select_device
from spamsift.training.distill import distill_model
from spamsift.training.run import TrainingRun, read_plan
from spamsift.training.state import EvaluationRecord
from spamsift.training.train import train_model
from spamsift.training.weights import read_base_config

type PathLike = str | os.PathLike[str]
type DataSource = pd.DataFrame | PathLike  # a str can also be uci, builtin or LABEL=FILE
type EvaluationCallback = Callable[[EvaluationRecord, str], None]


@dataclass(frozen=True)
class TrainedClassifier:
    classifier: Classifier
    history: list[EvaluationRecord] = field(repr=False)  # one per call of `evaluate_model`
    dataset: Dataset = field(repr=False)
    evaluation: EvaluationResult = field(repr=False)  # on the test split, else on validation


def train_classifier(
    data: DataSource | Sequence[DataSource] | None = None,
    output_directory: PathLike | None = None,
    *,
    val_data: DataSource | None = None,
    split: str | Sequence[float] | None = None,
    balance: bool | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    spam_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    preset: str | None = None,
    base: PathLike | None = None,
    layers: int | None = None,
    train_layers: int | None = None,
    from_scratch: bool | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    plain_loss: bool | None = None,
    augment: bool | None = None,
    centre: bool | None = None,
    seed: int | None = None,
    device: str = "auto",
    eval_every: int | None = None,
    eval_iter: int | None = None,
    max_false_alarms: float | None = None,
    resume: PathLike | None = None,
    on_evaluation: EvaluationCallback = lambda record, origin_description: None,
) -> TrainedClassifier:
    """Fine-tune a GPT on `data`, and save it as a checkpoint in `output_directory`.

    Each keyword is the `spamsift train` option of the same name, and None selects the preset's
    value. `on_evaluation` receives each new `history` record, and a description of its rows.
    """
    config_values = {
        "split": None if split is None else parse_split_fractions(split),
        "balance": balance,
        "base": None if base is None else os.fspath(base),
        "layer_count": _validate_integer("layers", layers),
        "trainable_layer_count": _validate_integer("train_layers", train_layers, minimum=0),
        "from_scratch": from_scratch,
        "epochs": _validate_integer("epochs", epochs),
        "learning_rate": None if lr is None else float(lr),
        "batch_size": _validate_integer("batch_size", batch_size),
        "plain_loss": plain_loss,
        "augment": augment,
        "center_inputs": centre,
        "seed": _validate_integer("seed", seed, minimum=0),
        "eval_interval": _validate_integer("eval_every", eval_every),
        "eval_iter": _validate_integer("eval_iter", eval_iter),
        "max_false_positive_rate": None if max_false_alarms is None else float(max_false_alarms),
    }
    overrides = {name: value for name, value in config_values.items() if value is not None}
    reader_options = ReaderOptions(
        text_column=text_column,
        label_column=label_column,
        spam_labels=(spam_labels,) if isinstance(spam_labels, str) else tuple(spam_labels or ()),
        encoding=encoding,
        sheet=sheet,
    )
    output_path = None if output_directory is None else Path(output_directory)
    with TemporaryDirectory(prefix="spamsift-") as temporary_directory:
        spec = _build_dataset_spec(data, val_data, reader_options, Path(temporary_directory))
        if resume is None:
            output_path = resolve_output_directory(output_path)
            config = _build_config(preset or "default", overrides)
            return execute_run(config, spec, output_path, device, on_evaluation)
        config, dataset = read_plan(Path(resume), spec)
        if (
            preset not in (None, config.name)
            or output_path not in (None, Path(resume))
            or any(getattr(config, name) != value for name, value in overrides.items())
        ):
            raise SpamsiftError(
                f"--resume uses the configuration saved in {resume}; remove the other options"
            )
        return execute_run(config, spec, Path(resume), device, on_evaluation, dataset)


def execute_run(
    config: TrainingConfig,
    spec: DatasetSpec,
    output_directory: Path,
    device_name: str,
    on_evaluation: EvaluationCallback,
    resumed_dataset: Dataset | None = None,
) -> TrainedClassifier:
    """Train or distill a model, as `config` specifies, with `output_directory` locked."""
    device = select_device(device_name)
    run = TrainingRun(spec, output_directory, device, on_evaluation, resumed_dataset)
    fit_model = distill_model if config.name == DISTILLATION_CONFIG.name else train_model
    try:
        with lock_output_directory(output_directory, resume=resumed_dataset is not None):
            classifier, dataset, evaluation = fit_model(config, run)
    except RuntimeError as error:
        # torch has no out-of-memory exception class that is common to all devices.
        if not re.search("out of memory|allocate memory", str(error)):
            raise
        raise MemoryError from error
    history = msgspec.convert(classifier.manifest.history, list[EvaluationRecord])
    return TrainedClassifier(classifier, history, dataset, evaluation)


def _validate_integer(name: str, value: int | None, minimum: int = 1) -> int | None:
    """Return `value` as a built-in int, because a NumPy integer is not JSON-serializable."""
    if value is None:
        return None
    if not isinstance(value, SupportsIndex) or value < minimum:
        raise SpamsiftError(f"{name}={value!r} is invalid; pass an integer of at least {minimum}")
    return int(value)


def _build_dataset_spec(
    data: DataSource | Sequence[DataSource] | None,
    val_data: DataSource | None,
    reader_options: ReaderOptions,
    temporary_directory: Path,
) -> DatasetSpec:
    """Write each DataFrame to `temporary_directory`, so that it is read as any other file is."""

    def resolve_location(source: DataSource, file_name: str) -> str:
        if isinstance(source, str | os.PathLike):
            return os.fspath(source)
        if not isinstance(source, pd.DataFrame):
            raise SpamsiftError(
                f"a data source has type {type(source).__name__}; pass a DataFrame with a text "
                "column and a label column, a path, 'uci' or 'builtin'"
            )
        path = temporary_directory / file_name
        source.rename(columns=str).astype("string").to_parquet(path, index=False)
        return str(path)

    sources: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    locations = [
        resolve_location(source, f"DataFrame {index + 1}" if index else "DataFrame")
        for index, source in enumerate(sources)
        if source is not None
    ]
    if val_data is None:
        return DatasetSpec(locations, None, reader_options)
    return DatasetSpec(locations, resolve_location(val_data, "val_data"), reader_options)


def _build_config(preset_name: str, overrides: dict[str, Any]) -> TrainingConfig:
    if preset_name not in PRESETS:
        raise SpamsiftError(f"unknown --preset '{preset_name}'; use one of: {', '.join(PRESETS)}")
    preset = PRESETS[preset_name]
    base_model = overrides.get("base", preset.base)
    max_layer_count = read_base_config(base_model).layer_count
    if overrides.get("layer_count", 0) > max_layer_count:
        raise SpamsiftError(
            f"{base_model} has {max_layer_count} blocks; pass --layers {max_layer_count} or fewer"
        )
    default_layer_count = min(preset.layer_count, max_layer_count)
    return preset.apply_overrides({"layer_count": default_layer_count} | overrides)
