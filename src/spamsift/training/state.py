"""The training loop's state, saved in one safetensors file so that a run can be resumed."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Self

import msgspec
import torch
from msgspec import Struct, field
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from spamsift.checkpoint.manifest import make_corrupt_file_error
from spamsift.filesystem import replace_atomically
from spamsift.training.loss import LossMetrics

# A tensor's key in the file is "<group>/<name>". The optimizer's groups are parameter indices.
BEST_WEIGHTS_GROUP = "best"
CURRENT_WEIGHTS_GROUP = "now"
METADATA_KEY = "progress"


class EvaluationRecord(Struct, frozen=True):
    """An entry of `history` in `checkpoint.json`. The field names are its stored keys."""

    epoch: int
    step: int
    end_of_epoch: bool
    train: LossMetrics
    validation: LossMetrics


class TrainingState(Struct):
    completed_epochs: int = field(default=0, name="epoch")
    epoch_step: int = field(default=0, name="batch")  # steps completed in the current epoch
    step: int = 0  # steps completed in all epochs
    finished: bool = False
    history: list[EvaluationRecord] = field(default_factory=list)
    best_epoch: int = 0
    best_sort_key: tuple[float, ...] = field(default=(), name="best_rank")  # lower is better
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        groups = {BEST_WEIGHTS_GROUP: self.best_weights}
        if not self.finished:
            groups[CURRENT_WEIGHTS_GROUP] = get_trainable_parameters(model)
            for parameter_index, tensors in optimizer.state_dict()["state"].items():
                groups[str(parameter_index)] = tensors
        tensors_by_key = {
            f"{group_name}/{name}": tensor
            for group_name, group in groups.items()
            for name, tensor in group.items()
        }
        metadata = json.dumps(msgspec.to_builtins(replace(self, best_weights={})))
        save_tensors(tensors_by_key, path, {METADATA_KEY: metadata})

    @classmethod
    def load_or_create(cls, path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Self:
        """If `path` exists, load it and restore `model` and `optimizer`. Else start at step 0."""
        if not path.exists():
            return cls()
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                state = msgspec.convert(json.loads(file.metadata()[METADATA_KEY]), cls)
                for key in file.keys():  # noqa: SIM118
                    group_name, name = key.split("/")
                    groups[group_name][name] = file.get_tensor(key).clone()
        except (SafetensorError, json.JSONDecodeError, msgspec.ValidationError) as error:
            raise make_corrupt_file_error(path) from error
        model.load_state_dict(groups[CURRENT_WEIGHTS_GROUP], strict=False)
        optimizer_state = {int(name): group for name, group in groups.items() if name.isdigit()}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})
        return replace(state, best_weights=groups[BEST_WEIGHTS_GROUP])


def get_trainable_parameters(model: nn.Module) -> dict[str, Tensor]:
    return {
        name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad
    }


def save_tensors(
    tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically, with the default file permissions."""
    cpu_tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    with replace_atomically(path) as temporary_path:
        default_mode = temporary_path.stat().st_mode
        try:
            save_file(cpu_tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error
        temporary_path.chmod(default_mode)  # safetensors makes the file owner-only
