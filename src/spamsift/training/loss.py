"""The training loss and the evaluation loop."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import SupportsFloat

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spamsift.labels import ClassMap

type Loader = Iterable[Sequence[Tensor]]  # yields (input_batch, target_batch, ...)
type Device = torch.device | str

GPT2_PAD_ID = 50256  # the default for a model without a `pad_id` attribute


@dataclass(frozen=True)
class LossMetrics:
    """Converts, formats, rounds and orders as its `loss`, so it can replace a float loss."""

    loss: float
    accuracy: float
    rows: int

    def __float__(self) -> float:
        return self.loss

    def __format__(self, format_spec: str) -> str:
        return format(self.loss, format_spec) if format_spec else str(self)

    def __round__(self, digit_count: int | None = None) -> float:
        return round(self.loss, digit_count)

    def __lt__(self, other: SupportsFloat) -> bool:
        return self.loss < float(other)

    def __le__(self, other: SupportsFloat) -> bool:
        return self.loss <= float(other)

    def __gt__(self, other: SupportsFloat) -> bool:
        return self.loss > float(other)

    def __ge__(self, other: SupportsFloat) -> bool:
        return self.loss >= float(other)


def calc_loss_batch(
    input_batch: Tensor,
    target_batch: Tensor,
    model: nn.Module,
    device: Device,
    *,
    kinds: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the mean cross-entropy of the logits at each row's last token.

    `target_batch` holds labels (B,), 0 for ham and 1 for spam, or their probabilities (B, 2).
    `weights` (B,) are sample weights for that loss.
    `kinds` (B, classes) holds one-hot or soft targets for an auxiliary loss, -log P(kind | label).
    A row of zeros, for an unknown kind, adds nothing.
    """
    class_logits = compute_last_token_logits(model, input_batch.to(device))  # (B, classes)
    classes = get_model_classes(model)
    label_logits = compute_label_logits(class_logits, classes)  # (B, 2)
    losses = F.cross_entropy(label_logits, target_batch.to(device), reduction="none")
    if weights is not None:
        losses = losses * weights.to(device)
    if kinds is not None:
        label_of_class = classes.spam_mask.astype(int).tolist()
        kind_log_probabilities = class_logits - label_logits[:, label_of_class]
        losses = losses - (kinds.to(device) * kind_log_probabilities).sum(dim=1)
    return losses.mean()


def calc_loss_loader(
    data_loader: Loader, model: nn.Module, device: Device, num_batches: int | None = None
) -> LossMetrics:
    """Average loss and accuracy over rows, not batches, so a short last batch adds no bias."""
    total_loss, correct_count, row_count = 0.0, 0, 0
    for input_batch, target_batch, *_ in islice(data_loader, num_batches):
        class_logits = compute_last_token_logits(model, input_batch.to(device))
        logits = compute_label_logits(class_logits, get_model_classes(model))
        targets = target_batch.to(device)
        total_loss += F.cross_entropy(logits, targets, reduction="none").sum().item()
        correct_count += int((logits.argmax(dim=-1) == targets).sum())
        row_count += len(targets)
    if row_count == 0:
        return LossMetrics(math.nan, math.nan, 0)
    return LossMetrics(total_loss / row_count, correct_count / row_count, row_count)


def calc_accuracy_loader(
    data_loader: Loader, model: nn.Module, device: Device, num_batches: int | None = None
) -> float:
    """Return the accuracy on `num_batches` batches (None: all), in eval mode."""
    return evaluate_model(model, data_loader, [], device, num_batches)[0].accuracy


def evaluate_model(
    model: nn.Module,
    train_loader: Loader,
    val_loader: Loader,
    device: Device,
    eval_iter: int | None,
) -> tuple[LossMetrics, LossMetrics]:
    """Evaluate `eval_iter` batches of each loader (None: all), then restore mode and RNG state."""
    training_modes = {module: module.training for module in model.modules()}
    # A DataLoader advances its own generator or the global one, even with shuffle=False.
    generators = [getattr(loader, "generator", None) for loader in (train_loader, val_loader)]
    rng_states = [
        (generator, generator.get_state())
        for generator in [torch.default_generator, *generators]
        if generator is not None
    ]
    model.eval()
    try:
        with torch.no_grad():
            return (
                calc_loss_loader(train_loader, model, device, eval_iter),
                calc_loss_loader(val_loader, model, device, eval_iter),
            )
    finally:
        for module, was_training in training_modes.items():
            module.training = was_training
        for generator, rng_state in rng_states:
            generator.set_state(rng_state)


def compute_last_token_logits(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the logits (B, classes) at the last non-padding token of each right-padded row."""
    if hasattr(model, "save_pretrained"):  # a transformers model
        pad_id = getattr(model.config, "pad_token_id", None)
        output = model(inputs, attention_mask=inputs != (-1 if pad_id is None else pad_id)).logits
    else:
        output = model(inputs)
    logits: Tensor = output
    if logits.dim() == 2:  # the model has already selected the token
        return logits
    if inputs.dim() != 2:  # the inputs are not token ids, so they have no padding
        return logits[:, -1, :]
    lengths = (inputs != getattr(model, "pad_id", GPT2_PAD_ID)).sum(dim=1)
    return logits[torch.arange(len(inputs), device=inputs.device), lengths - 1]


def get_model_classes(model: nn.Module) -> ClassMap:
    """Return `model.classes`, or `model.config.classes` after `spamsift export`, or no classes."""
    config = getattr(model, "config", None)
    return ClassMap(getattr(model, "classes", ()) or getattr(config, "classes", ()))


def compute_label_logits(class_logits: Tensor, classes: ClassMap) -> Tensor:
    """Reduce (..., classes) to ham and spam (..., 2): P(label) is the sum of its classes' P."""
    if not classes:
        return class_logits
    class_indices = [mask.nonzero()[0].tolist() for mask in (~classes.spam_mask, classes.spam_mask)]
    label_logits = [class_logits[..., indices].logsumexp(dim=-1) for indices in class_indices]
    return torch.stack(label_logits, dim=-1)
