"""A run's inputs and outputs, and the plan file that `--resume` reads."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from spamsift.checkpoint.manifest import SourceRecord, make_corrupt_file_error, read_checkpoint_json
from spamsift.checkpoint.output_directory import require_unfinished_run
from spamsift.checkpoint.paths import PLAN_FILE, TRAINING_STATE_FILE
from spamsift.data.correction_log import LogEntry
from spamsift.data.dataset import Dataset, DatasetSpec
from spamsift.data.sources import reload_sources
from spamsift.data.splits import Split
from spamsift.errors import SpamsiftError
from spamsift.evaluation.fpr_limit import require_sample_size
from spamsift.filesystem import get_relative_path, write_json
from spamsift.training.config import TrainingConfig
from spamsift.training.device import configure_process, supports_bf16
from spamsift.training.state import EvaluationRecord

logger = logging.getLogger(__name__)


class RunPlan(msgspec.Struct, frozen=True):
    """The schema of `plan.json`."""

    config: TrainingConfig = msgspec.field(name="recipe")
    sources: list[SourceRecord]
    assignment: dict[str, Split]
    notes: list[str]
    parent_path: str | None = msgspec.field(name="parent")
    correction_log: list[LogEntry] = msgspec.field(default_factory=list)


@dataclass(frozen=True)
class TrainingRun:
    dataset_spec: DatasetSpec
    output_directory: Path
    device: torch.device
    on_evaluation: Callable[[EvaluationRecord, str], None]  # (record, origin_description)
    resumed_dataset: Dataset | None = None  # from `read_plan`, for an interrupted run

    @property
    def state_path(self) -> Path:
        return self.output_directory / TRAINING_STATE_FILE

    def start(self, config: TrainingConfig, dataset: Dataset) -> None:
        """Validate `dataset` before any training, write the plan, and seed torch."""
        if config.max_false_positive_rate is not None:
            require_sample_size(dataset, dataset.validation, config.max_false_positive_rate)
        write_plan(self.output_directory, config, dataset)
        configure_process(self.device)
        torch.manual_seed(config.seed)
        precision = "bf16" if supports_bf16(self.device) else "fp32"
        logger.info(f"Training a {config.layer_count}-block model on {self.device} in {precision}")


def write_plan(output_directory: Path, config: TrainingConfig, dataset: Dataset) -> None:
    parent_path = None
    if parent_directory := dataset.parent_directory:
        parent_path = get_relative_path(parent_directory, output_directory) or str(parent_directory)
    records = [source.to_record(output_directory) for source in dataset.sources]
    plan = RunPlan(
        config, records, dataset.assignment, dataset.notes, parent_path, dataset.correction_log
    )
    write_json(output_directory / PLAN_FILE, msgspec.to_builtins(plan))


def read_plan(output_directory: Path, dataset_spec: DatasetSpec) -> tuple[TrainingConfig, Dataset]:
    """Return an interrupted run's config and dataset. Its sources must be unchanged."""
    require_unfinished_run(output_directory)
    plan_path = output_directory / PLAN_FILE
    locations = [*dataset_spec.locations]
    if dataset_spec.validation_location:
        locations.append(dataset_spec.validation_location)
    try:
        plan = msgspec.convert(read_checkpoint_json(plan_path), RunPlan)
        sources, unmatched_locations = reload_sources(
            plan.sources, output_directory, locations, dataset_spec.reader_options
        )
    except msgspec.ValidationError as error:
        raise make_corrupt_file_error(plan_path) from error
    if unmatched_locations:
        raise SpamsiftError(
            f"{unmatched_locations[0]} is not a source of this run; omit it, or start a new run"
        )
    for source, record in zip(sources, plan.sources, strict=True):
        if (source.sha256, len(source.messages)) != (record.sha256, record.row_count):
            raise SpamsiftError(
                f"source {source.name} is missing or has changed since this run started; pass the "
                "original file with --data, or start a new run"
            )
    parent_directory = (output_directory / plan.parent_path).resolve() if plan.parent_path else None
    dataset = Dataset(sources, plan.assignment, plan.notes, parent_directory, plan.correction_log)
    return plan.config, dataset
