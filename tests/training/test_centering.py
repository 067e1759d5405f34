import pytest
import torch
from helpers import build_tiny_model

from spamsift.training import calc_loss_batch
from spamsift.training.centering import center_layer_inputs, compute_input_statistics


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    torch.manual_seed(0)
    model = build_tiny_model(request.param)
    with torch.no_grad():
        model.wte.weight[:, 3] += 1  # an outlier feature
        model.head.weight.zero_()
    return model


@pytest.fixture
def input_ids(model):
    token_ids = torch.randint(1, 1000, (20, 12))
    return token_ids.masked_fill(torch.arange(12) >= torch.randint(2, 13, (20, 1)), model.pad_id)


def compute_last_block_output(model, input_ids):
    outputs = []
    with model.h[-1].register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        model(input_ids)
    return outputs[0]


def compute_outlier_ratio(model, input_ids):
    rms = compute_input_statistics(model, input_ids)[model.blocks[0].attn.c_attn].rms
    return rms.max() / rms.median()


def test_centering_rescales_outlier_features_and_preserves_block_outputs(model, input_ids):
    expected_output = compute_last_block_output(model, input_ids)
    initial_ratio = compute_outlier_ratio(model, input_ids)
    optimizer = torch.optim.AdamW(model.parameters())
    center_layer_inputs(model, input_ids, optimizer, head_input_std=0.5)
    torch.testing.assert_close(compute_last_block_output(model, input_ids), expected_output)
    assert compute_outlier_ratio(model, input_ids) < 1.1 < 5 < initial_ratio


def test_optimizer_steps_preserve_layer_output_for_mean_input(model, input_ids):
    optimizer, layer = torch.optim.AdamW(model.parameters(), 0.01), model.blocks[1].attn.c_proj
    mean_input = compute_input_statistics(model, input_ids)[layer].mean
    initial_weight = layer.weight.detach().clone()
    center_layer_inputs(model, input_ids, optimizer, head_input_std=0.5)
    for _ in range(3):
        calc_loss_batch(input_ids, torch.arange(20) % 2, model, "cpu").backward()
        optimizer.step()
    assert (layer.weight - initial_weight).abs().max() > 0.005
    torch.testing.assert_close(
        layer.weight @ mean_input, initial_weight @ mean_input, atol=1e-6, rtol=0
    )
