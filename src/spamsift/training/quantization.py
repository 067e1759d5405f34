"""Quantized replacement layers. They run only as exported ONNX.

Each weight is stored once, as two int8 tensors. Integer matmuls read only `coarse`; fp32 code adds
the residual `fine`, which a compact checkpoint omits. The buffer names `coarse`, `fine`, `scale`
and `gain` are keys in model.safetensors.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.onnx.ops import symbolic

from spamsift.training.centering import compute_input_statistics
from spamsift.training.fused_layers import FusedAttention, build_fused_norm
from spamsift.training.model import SpamGPT

INT8_MAX = 127
# Without VNNI, the CPU sums two uint8 x int8 products in int16. 2 x 255 x 63 does not saturate.
MAX_MATMUL_WEIGHT = 63
# Fewer levels compress better, and add no more error than MAX_MATMUL_WEIGHT does.
MAX_COMPACT_EMBEDDING = 15
RESIDUAL_LEVELS = 254
MIN_INT8_HIDDEN_SIZE = 256  # below this, quantizing activations takes more time than int8 saves


class QuantizedWeight(nn.Module):
    """Symmetric quantization to [-max_level, max_level], with the scale reduced over `dim`."""

    def __init__(self, weight: Tensor, max_level: int, dim: int, compact: bool) -> None:
        super().__init__()
        scale = weight.detach().abs().amax(dim, keepdim=True).clamp(min=1e-12) / max_level
        levels = (weight.detach() / scale).contiguous()
        self.scale, self.coarse = nn.Buffer(scale.squeeze(0)), nn.Buffer(levels.round().char())
        residual = ((levels - self.coarse) * RESIDUAL_LEVELS).round().char()
        self.fine = None if compact else nn.Buffer(residual)

    def dequantize_weight(self) -> Tensor:
        return _dequantize_tensor(self.coarse, self.fine, self.scale)


def _dequantize_tensor(coarse: Tensor, fine: Tensor | None, scale: Tensor) -> Tensor:
    residual = 0 if fine is None else fine.float() / RESIDUAL_LEVELS
    return (coarse.float() + residual) * scale


class Int8Embedding(QuantizedWeight):
    def __init__(self, embedding: nn.Embedding, full_precision: bool, compact: bool) -> None:
        max_level = MAX_COMPACT_EMBEDDING if compact else INT8_MAX
        super().__init__(embedding.weight, max_level, dim=1, compact=compact)
        self.full_precision = full_precision

    def forward(self, input_ids: Tensor) -> Tensor:
        if self.full_precision:
            return F.embedding(input_ids, self.dequantize_weight())
        return F.embedding(input_ids, self.coarse).float() * F.embedding(input_ids, self.scale)


class WeightOnlyLinear(QuantizedWeight):
    """Stores a quantized weight, and multiplies in fp32."""

    def __init__(self, linear: nn.Linear, compact: bool) -> None:
        super().__init__(linear.weight.T, INT8_MAX, dim=0, compact=compact)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        output = x @ self.dequantize_weight()
        return output if self.bias is None else output + self.bias


class Int8Linear(QuantizedWeight):
    """Quantizes activations per token. A per-batch scale would make scores depend on the batch."""

    def __init__(self, linear: nn.Linear, smoothing_scale: Tensor, compact: bool) -> None:
        smoothed_weight = (linear.weight / smoothing_scale).T
        super().__init__(smoothed_weight, MAX_MATMUL_WEIGHT, dim=0, compact=compact)
        self.gain, self.bias = nn.Buffer(smoothing_scale.clone()), linear.bias
        self.unit_scale = nn.Buffer(torch.tensor(1.0), persistent=False)
        self.zero_point = nn.Buffer(torch.tensor(128, dtype=torch.uint8), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        rows = (x * self.gain).flatten(0, -2)
        row_scales = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)) / INT8_MAX + 1e-12
        quantized_rows = symbolic(
            "QuantizeLinear",
            (rows, row_scales, self.zero_point.expand(rows.shape[0])),
            {"axis": 0},
            dtype=torch.uint8,
            shape=rows.shape,
        )
        product = symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized_rows, self.coarse, self.unit_scale, self.scale, self.zero_point),
            dtype=torch.float32,
            shape=(rows.shape[0], self.coarse.shape[1]),
            version=1,
        )
        output = (product * row_scales[:, None]).view(*x.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def quantize_model(
    model: SpamGPT, calibration_ids: Tensor, full_precision: bool, compact: bool
) -> SpamGPT:
    """Return a copy of `model` with quantized and fused layers, for export.

    With `full_precision`, the copy dequantizes its weights and computes in fp32.
    """
    # The memo makes the copy share its parameters with `model`.
    quantized_model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    quantized_model.set_submodule("wte", Int8Embedding(model.wte, full_precision, compact))
    use_int8 = not full_precision and model.config.hidden_size >= MIN_INT8_HIDDEN_SIZE
    scales = _compute_layer_smoothing_scales(model, calibration_ids) if use_int8 else {}
    for name, module in model.h.named_modules():
        if isinstance(module, nn.Linear) and use_int8:
            quantized_model.h.set_submodule(name, Int8Linear(module, scales[module], compact))
        elif isinstance(module, nn.Linear):
            quantized_model.h.set_submodule(name, WeightOnlyLinear(module, compact))
        elif isinstance(module, nn.RMSNorm):
            quantized_model.h.set_submodule(name, build_fused_norm(module))
    for block in quantized_model.blocks:
        block.set_submodule("attn", FusedAttention(block.attn))
    return quantized_model


def _compute_layer_smoothing_scales(model: SpamGPT, input_ids: Tensor) -> dict[nn.Linear, Tensor]:
    """Layers with the same input share a scale, so the graph quantizes that input only once."""
    statistics = compute_input_statistics(model, input_ids)
    scales: dict[nn.Linear, Tensor] = {}
    for block in model.blocks:
        attn, mlp = block.attn, block.mlp
        for layers in ([attn.c_attn], [attn.c_proj], mlp.input_projections, [mlp.c_proj]):
            scale = compute_smoothing_scale(layers, statistics[layers[0]].rms)
            scales |= dict.fromkeys(layers, scale)
    return scales


def compute_smoothing_scale(layers: list[nn.Linear], input_rms: Tensor) -> Tensor:
    """Balance each feature's magnitude between activations and weights, as in SmoothQuant.

    Otherwise outliers in either would leave few quantization levels for the other features.
    """
    weight_norms = torch.cat([layer.weight.detach() for layer in layers]).norm(dim=0)
    relative_inputs, relative_weights = (
        (magnitudes / magnitudes.median()).nan_to_num(1).clamp(0.01, 1e4)
        for magnitudes in (input_rms, weight_norms)
    )
    return (relative_weights / relative_inputs).sqrt()


def dequantize_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the tensors of model.safetensors to an fp32 state dict of `SpamGPT`."""
    # Norms, biases, the head and all the weights of format 1 are not quantized.
    weights = {
        name: tensor.float().clone()
        for name, tensor in tensors.items()
        if name.endswith((".weight", ".bias"))
    }
    for layer in (name.removesuffix(".coarse") for name in tensors if name.endswith(".coarse")):
        weight = _dequantize_tensor(
            tensors[f"{layer}.coarse"], tensors.get(f"{layer}.fine"), tensors[f"{layer}.scale"]
        )
        if layer != "wte":
            weight = (weight.T * tensors.get(f"{layer}.gain", 1)).contiguous()
        weights[f"{layer}.weight"] = weight
    return weights
