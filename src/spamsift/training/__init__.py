"""Training: the only package of spamsift that imports torch.

A run is in four files: `train.py`, `model.py`, `loss.py` and `config.py`. Start at `train.py`.
"""

from spamsift.training.api import train_classifier
from spamsift.training.batches import make_loader
from spamsift.training.loading import load_model
from spamsift.training.loss import (
    calc_accuracy_loader,
    calc_loss_batch,
    calc_loss_loader,
    evaluate_model,
)

__all__ = [
    "calc_accuracy_loader",
    "calc_loss_batch",
    "calc_loss_loader",
    "evaluate_model",
    "load_model",
    "make_loader",
    "train_classifier",
]
