"""Write the quantized weights and their ONNX graph, and verify the graph against torch."""

import json
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from spamsift.arrays import FloatArray, compute_probabilities
from spamsift.checkpoint.paths import ONNX_MODEL_FILE, WEIGHTS_FILE
from spamsift.errors import SpamsiftError
from spamsift.filesystem import write_atomically
from spamsift.inference.decision import compute_margins
from spamsift.inference.onnx_model import OnnxModel
from spamsift.training.batches import Example, collate_batches, collate_examples
from spamsift.training.model import SpamGPT
from spamsift.training.packing import PackedModel
from spamsift.training.quantization import quantize_model
from spamsift.training.state import save_tensors

logger = logging.getLogger(__name__)

MAX_MEAN_PROBABILITY_ERROR = 0.01
# The log-odds from probability 0.5 to 0.8, the minimum `block` threshold. With a larger error, ham
# could become `block`, or spam `allow`.
MAX_MARGIN_ERROR = math.log(4)
MARGIN_CLIP = 3  # errors beyond these log-odds (probability 0.05 and 0.95) are not counted
VERIFICATION_BATCH_SIZE = 32


class LastTokenModel(nn.Module):
    """Returns the logits (B, classes) at each row's last non-padding token."""

    def __init__(self, model: SpamGPT) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        row_offsets = torch.arange(input_ids.shape[0]) * input_ids.shape[1]
        last_token_indices = row_offsets + (input_ids != self.model.pad_id).sum(dim=1) - 1
        logits: Tensor = self.model(input_ids, output_indices=last_token_indices)
        return logits


def export_and_verify(
    model: SpamGPT, output_directory: Path, examples: list[Example], compact: bool = False
) -> dict[str, Any]:
    """Export in int8, or in fp32 if int8 differs from torch on `examples`. Return a summary."""
    expected_margins = compute_torch_margins(model, examples)
    calibration_ids = collate_examples(examples, model.pad_id).input_ids
    weights_path, onnx_path = output_directory / WEIGHTS_FILE, output_directory / ONNX_MODEL_FILE
    for precision in ("int8", "fp32"):
        full_precision = precision == "fp32"
        quantized_model = quantize_model(
            model, calibration_ids, full_precision, compact and not full_precision
        )
        save_tensors(quantized_model.state_dict(), weights_path)
        write_atomically(onnx_path, convert_to_onnx(LastTokenModel(quantized_model), weights_path))
        onnx_model = OnnxModel(onnx_path, model.pad_id)
        logits = onnx_model.compute_logits(example.input_ids for example in examples)
        margins = compute_margins(logits, model.classes)
        errors = compute_probability_errors(margins, expected_margins)
        if is_within_tolerance(margins, expected_margins):
            return {
                "precision": precision,
                "rows": len(examples),
                "mean_gap": float(errors.mean()),
                "largest_gap": float(errors.max()),
            }
        logger.warning(
            f"The {precision} export differs from torch by up to {errors.max():.3f} in probability"
        )
    raise SpamsiftError(
        f"the ONNX export does not match torch; the weights are saved in {output_directory}, so "
        "install the versions in constraints.txt and finish with train --resume"
    )


def compute_probability_errors(margins: FloatArray, expected_margins: FloatArray) -> FloatArray:
    return np.abs(compute_probabilities(margins) - compute_probabilities(expected_margins))


def is_within_tolerance(margins: FloatArray, expected_margins: FloatArray) -> bool:
    """Bound the mean error in probability, and each row's error in clipped log-odds."""
    clipped_margins, expected_clipped = np.clip(
        [margins, expected_margins], -MARGIN_CLIP, MARGIN_CLIP
    )
    return bool(
        compute_probability_errors(margins, expected_margins).mean() <= MAX_MEAN_PROBABILITY_ERROR
        and np.abs(clipped_margins - expected_clipped).max() <= MAX_MARGIN_ERROR
    )


@torch.no_grad()
def compute_torch_margins(model: SpamGPT, examples: list[Example]) -> FloatArray:
    """Return each example's spam logit minus ham logit, computed in fp32 on the model's device."""
    packed_model, device = PackedModel(model, force_fp32=True), model.head.weight.device
    batches = collate_batches(examples, VERIFICATION_BATCH_SIZE, model.pad_id)
    logits = torch.cat([packed_model(batch.input_ids.to(device)) for batch in batches])
    return compute_margins(logits.cpu().double().numpy(), model.classes)


def convert_to_onnx(model: nn.Module, weights_path: Path | None = None) -> bytes:
    """Serialize `model`. With `weights_path`, the graph reads its matrices from that file."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model.eval(),
            (torch.zeros(3, 5, dtype=torch.long),),
            input_names=["tokens"],
            output_names=["logits"],
            dynamic_shapes=({0: "rows", 1: "length"},),
            opset_version=23,
            verbose=False,
        )
    assert program is not None
    # The exporter's metadata contains stack traces, and therefore absolute paths.
    ClearMetadataAndDocStringPass()(program.model)
    if weights_path:
        _link_external_weights(program.model.graph, weights_path)
    serialized_model: bytes = program.model_proto.SerializeToString()
    return serialized_model


def _link_external_weights(graph: onnx_ir.Graph, weights_path: Path) -> None:
    """Replace the graph's 2-D initializers with references into the safetensors file."""
    with weights_path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        data_offset = file.tell()
    for name, initializer in graph.initializers.items():
        entry, tensor = header.get(name.removeprefix("model.")), initializer.const_value
        if entry and tensor is not None and len(entry["shape"]) == 2:
            start, end = entry["data_offsets"]
            initializer.const_value = onnx_ir.ExternalTensor(
                location=weights_path.name,
                offset=data_offset + start,
                length=end - start,
                dtype=tensor.dtype,
                shape=onnx_ir.Shape(entry["shape"]),
                name=name,
            )
