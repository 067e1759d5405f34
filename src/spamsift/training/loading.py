"""Load a checkpoint as a torch module."""

import os
from pathlib import Path

import msgspec
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from spamsift.checkpoint.manifest import (
    DecisionPolicy,
    Manifest,
    make_corrupt_file_error,
    read_manifest,
    verify_checksums,
)
from spamsift.checkpoint.paths import (
    ADAPTER_FILE,
    MANIFEST_FILE,
    PACKAGED_DIRECTORY,
    WEIGHTS_FILE,
    resolve_checkpoint_path,
)
from spamsift.errors import SpamsiftError
from spamsift.text.tokenizer import Tokenizer
from spamsift.training.config import ModelConfig
from spamsift.training.loss import compute_label_logits
from spamsift.training.model import SpamGPT
from spamsift.training.quantization import dequantize_weights
from spamsift.training.weights import build_model_from_weights


class CalibratedModel(nn.Module):
    """Returns ham and spam logits (B, T, 2), with the checkpoint's calibration applied."""

    def __init__(self, gpt: SpamGPT, policy: DecisionPolicy) -> None:
        super().__init__()
        self.gpt, self.policy, self.pad_id = gpt, policy, gpt.pad_id

    def forward(self, input_ids: Tensor) -> Tensor:
        logits = self.policy.scale * compute_label_logits(self.gpt(input_ids), self.gpt.classes)
        return logits + logits.new_tensor([0, self.policy.bias])


def load_model(checkpoint: str | os.PathLike[str]) -> tuple[CalibratedModel, Tokenizer]:
    """Return `checkpoint` as a torch module in eval mode, and its tokenizer."""
    directory = resolve_checkpoint_path(checkpoint) or PACKAGED_DIRECTORY
    manifest = read_manifest(directory)
    if ADAPTER_FILE in manifest.file_sizes:
        raise SpamsiftError(
            f"{directory} has an adapter from train --from, which a torch model cannot include; "
            "use its parent checkpoint, or train a new one with the corrections in --data"
        )
    model = CalibratedModel(load_gpt(directory), manifest.policy)
    return model.eval(), Tokenizer.load(directory, manifest)


def load_gpt(checkpoint_directory: Path) -> SpamGPT:
    """Return the checkpoint's GPT with dequantized weights, without calibration or adapter."""
    manifest = read_manifest(checkpoint_directory)
    verify_checksums(checkpoint_directory, manifest)
    config = parse_model_config(checkpoint_directory, manifest)
    weights_path = checkpoint_directory / WEIGHTS_FILE
    try:
        weights = dequantize_weights(load_file(weights_path))
        return build_model_from_weights(config, manifest.classes, weights)
    except (SafetensorError, RuntimeError) as error:
        raise make_corrupt_file_error(weights_path) from error


def parse_model_config(checkpoint_directory: Path, manifest: Manifest) -> ModelConfig:
    try:
        return msgspec.convert(manifest.model_config, ModelConfig)
    except msgspec.ValidationError as error:
        raise make_corrupt_file_error(checkpoint_directory / MANIFEST_FILE) from error
