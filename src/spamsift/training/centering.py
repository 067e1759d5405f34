"""Stabilize fine-tuning by rescaling and centering the inputs of the linear layers.

A pretrained GPT's hidden states have a large common mean and a few outlier features. Without
centering, each weight update shifts the outputs for all messages in the same direction.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from spamsift.training.model import SpamGPT
from spamsift.training.packing import PackedModel, pack_sequences


class InputStatistics(NamedTuple):
    mean: Tensor  # (in_features,)
    rms: Tensor  # (in_features,): the root mean square


@torch.no_grad()
def compute_input_statistics(model: SpamGPT, input_ids: Tensor) -> dict[nn.Linear, InputStatistics]:
    """Return the statistics of each linear layer's input features over `input_ids`."""
    statistics = {}
    # Exclude each message's first token: its massive activations would dominate the statistics.
    token_mask = pack_sequences(input_ids, model.pad_id).position_ids.flatten() > 0

    def record_statistics(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        [x] = inputs  # 2-D in the last MLP and the head, which get only each message's last token
        rows = (x.flatten(0, 1)[token_mask] if x.dim() == 3 else x).float()
        statistics[layer] = InputStatistics(rows.mean(dim=0), rows.square().mean(dim=0).sqrt())

    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(record_statistics) for layer in layers]
    PackedModel(model)(input_ids)
    for hook in hooks:
        hook.remove()
    return statistics


@torch.no_grad()
def center_layer_inputs(
    model: SpamGPT, input_ids: Tensor, optimizer: torch.optim.Optimizer, head_input_std: float
) -> None:
    """Rescale outlier input features, and keep `weight @ mean_input` constant during training.

    The statistics come from `input_ids`, and a hook on `optimizer` enforces the constraint. The
    blocks' outputs do not change. The head's weights must still be zero.
    """
    statistics = compute_input_statistics(model, input_ids)

    def rescale_features(norm: nn.Module, next_layers: list[nn.Linear], divisor: Tensor) -> None:
        for parameter in norm.parameters():
            parameter.div_(divisor)
        for layer in next_layers:
            layer.weight *= divisor
            statistics[layer].mean.div_(divisor)

    for block in model.blocks:
        for norm, next_layers in (
            (block.ln_1, [block.attn.c_attn]),
            (block.ln_2, block.mlp.input_projections),
        ):
            rms = statistics[next_layers[0]].rms
            rescale_features(norm, next_layers, (rms / rms.median()).clamp(min=1))
    mean, rms = statistics[model.head]
    std = (rms**2 - mean**2).clamp(min=1e-4).sqrt()
    rescale_features(model.ln_f, [model.head], std / head_input_std)

    constraints = []
    for layer, (mean, _) in statistics.items():
        if layer.weight.requires_grad:
            mean_direction = nn.functional.normalize(mean, dim=0)
            constraints.append((layer.weight, mean_direction, layer.weight @ mean_direction))

    @torch.no_grad()
    def project_weights(*_: object) -> None:
        for weight, mean_direction, initial_output in constraints:
            weight.addr_(initial_output - weight @ mean_direction, mean_direction)

    optimizer.register_step_post_hook(project_weights)
