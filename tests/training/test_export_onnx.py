import math
from random import Random

import numpy as np
import pytest
import torch
from helpers import build_tiny_model
from safetensors.torch import load_file

from spamsift.checkpoint.paths import ONNX_MODEL_FILE, WEIGHTS_FILE
from spamsift.inference.decision import compute_margins
from spamsift.inference.onnx_model import OnnxModel
from spamsift.training.batches import Example
from spamsift.training.export_onnx import (
    compute_torch_margins,
    export_and_verify,
    is_within_tolerance,
)
from spamsift.training.quantization import MIN_INT8_HIDDEN_SIZE, Int8Linear, dequantize_weights


@pytest.fixture(scope="module")
def examples():
    rng = Random(0)
    return [Example(rng.sample(range(1, 40_000), rng.randint(1, 30)), False) for _ in range(99)]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_int8_export_matches_torch_and_is_independent_of_batch(tmp_path, examples, family):
    torch.manual_seed(0)
    model = build_tiny_model(family, hidden_size=MIN_INT8_HIDDEN_SIZE, intermediate_size=512).eval()
    assert export_and_verify(model, tmp_path, examples)["precision"] == "int8"
    onnx_model = OnnxModel(tmp_path / ONNX_MODEL_FILE, model.pad_id)
    batch_logits = onnx_model.compute_logits(example.input_ids for example in examples)
    expected_margins = compute_torch_margins(model, examples)
    assert np.corrcoef(compute_margins(batch_logits, model.classes), expected_margins)[0, 1] > 0.999
    single_logits = [onnx_model.compute_logits([example.input_ids]) for example in examples]
    assert batch_logits == pytest.approx(np.concatenate(single_logits), abs=1e-5)

    # The graph has no copy of the weights, and their precision is sufficient for more training.
    assert (tmp_path / ONNX_MODEL_FILE).stat().st_size < 200_000
    dequantized_weights = dequantize_weights(load_file(tmp_path / WEIGHTS_FILE))
    torch.testing.assert_close(dequantized_weights, dict(model.state_dict()), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_export_falls_back_to_fp32_if_int8_exceeds_tolerance(tmp_path, examples, caplog):
    torch.manual_seed(0)
    model = build_tiny_model("llama", layer_count=1).eval()
    with torch.no_grad():
        model.head.weight *= 200  # amplifies the quantization error of the compact embeddings
    assert export_and_verify(model, tmp_path, examples, compact=True)["precision"] == "fp32"
    assert "The int8 export differs from torch" in caplog.text
    onnx_model = OnnxModel(tmp_path / ONNX_MODEL_FILE, model.pad_id)
    logits = onnx_model.compute_logits(example.input_ids for example in examples)
    expected_margins = compute_torch_margins(model, examples)
    assert compute_margins(logits, model.classes) == pytest.approx(expected_margins, abs=0.01)


@pytest.mark.parametrize(
    ("expected_probability", "probability", "is_accepted"),
    [(0.45, 0.85, False), (0.55, 0.15, False), (0.45, 0.6, True), (1e-6, 1e-3, True)],
    ids=["ham_to_block", "spam_to_allow", "near_threshold", "beyond_margin_clip"],
)
def test_tolerance_bounds_the_error_of_each_row(expected_probability, probability, is_accepted):
    # The 127 exact rows keep the mean error within its limit.
    expected_margins, margins = (
        np.array([math.log(value / (1 - value)), *[-8] * 127])
        for value in (expected_probability, probability)
    )
    assert is_within_tolerance(margins, expected_margins) == is_accepted


def test_int8_matmul_cannot_saturate_without_vnni():
    layer = Int8Linear(torch.nn.Linear(64, 64), torch.ones(64), compact=False)
    assert 2 * 255 * int(layer.coarse.abs().max()) < 2**15
