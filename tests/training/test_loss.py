import math

import pytest
import torch
from helpers import HAM_TEXT, SPAM_TEXT, build_tiny_model, make_labeled_rows
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from spamsift.labels import ClassMap
from spamsift.training import (
    calc_accuracy_loader,
    calc_loss_batch,
    calc_loss_loader,
    evaluate_model,
    load_model,
    make_loader,
)
from spamsift.training.batches import Example, collate_examples
from spamsift.training.export_onnx import LastTokenModel
from spamsift.training.packing import PackedModel

torch.manual_seed(0)
TINY_GPT2 = build_tiny_model("gpt2").eval()
TINY_LLAMA = build_tiny_model("llama").eval()
INTERLEAVED_CLASSES = ClassMap(
    [("chat", "ham"), ("advert", "spam"), ("notice", "ham"), ("scam", "spam")]
)


def build_linear_model_and_loader(**loader_options):
    torch.manual_seed(0)
    inputs = torch.randn(10, 3)
    targets = (inputs[:, 0] + inputs[:, 1] > 0).long()
    torch.manual_seed(1)
    model = nn.Linear(3, 2)
    return model, DataLoader(TensorDataset(inputs, targets), batch_size=4, **loader_options)


def test_loader_loss_weights_batches_by_row_count():
    def build_batch(loss, row_count):
        logits = torch.tensor([[0, math.log(math.expm1(loss))]] * row_count)
        return logits, torch.zeros(row_count, dtype=torch.long)

    metrics = calc_loss_loader([build_batch(0.9, 4), build_batch(0.3, 2)], nn.Identity(), "cpu")
    assert (metrics.loss, metrics.accuracy, metrics.rows) == pytest.approx((0.70, 2 / 6, 6))


def test_loader_loss_differs_from_mean_of_batch_losses():
    model, loader = build_linear_model_and_loader()
    losses = [calc_loss_batch(inputs, targets, model, "cpu").item() for inputs, targets in loader]
    assert calc_loss_loader(loader, model, "cpu").loss == pytest.approx(0.8130, abs=5e-5)
    assert sum(losses) / 3 == pytest.approx(0.7529, abs=5e-5)
    assert calc_loss_loader(loader, model, "cpu", num_batches=2).rows == 8


def test_loader_loss_formats_converts_and_orders_as_a_float():
    model, loader = build_linear_model_and_loader()
    loss = calc_loss_loader(loader, model, "cpu")
    assert (f"{loss:.3f}", round(loss, 2), float(loss)) == ("0.813", 0.81, loss.loss)
    assert 0.8 < loss < math.inf
    assert loss.loss <= loss <= loss.loss
    assert "rows=10" in f"{loss}"


def test_accuracy_loader_evaluates_num_batches_without_dropout():
    model, loader = build_linear_model_and_loader()
    inputs, targets = loader.dataset[:8]
    expected = (model(inputs).argmax(dim=1) == targets).float().mean().item()
    model = nn.Sequential(model, nn.Dropout(1))
    assert calc_accuracy_loader(loader, model, "cpu", num_batches=2) == expected
    assert model.training


@pytest.mark.parametrize("is_training", [True, False])
def test_evaluate_model_restores_mode_on_return_and_on_exception(is_training):
    model, loader = build_linear_model_and_loader()
    forward_modes = []
    model.register_forward_hook(
        lambda module, *_: forward_modes.append(module.training or torch.is_grad_enabled())
    )
    model.train(is_training)
    evaluate_model(model, loader, loader, "cpu", 1)
    assert (model.training, forward_modes) == (is_training, [False, False])
    with pytest.raises(RuntimeError):
        evaluate_model(model, loader, [(torch.zeros(1, 9), torch.zeros(1))], "cpu", None)
    assert model.training == is_training


def test_evaluate_model_preserves_rng_state():
    generator = torch.Generator()
    model, train_loader = build_linear_model_and_loader(shuffle=True)
    _, val_loader = build_linear_model_and_loader(shuffle=True, generator=generator)
    global_state, generator_state = torch.get_rng_state(), generator.get_state()
    evaluate_model(model, train_loader, val_loader, "cpu", None)
    assert torch.equal(torch.get_rng_state(), global_state)
    assert torch.equal(generator.get_state(), generator_state)


@pytest.mark.parametrize("model", [TINY_GPT2, TINY_LLAMA], ids=["gpt2", "llama"])
@given(st.lists(st.integers(1, 128), min_size=1, max_size=9), st.integers(0, 5))
def test_logits_are_independent_of_padding_packing_and_batch(model, lengths, padding_length):
    examples = [Example(list(range(length, 2 * length)), length % 2 == 0) for length in lengths]
    input_ids, targets, *_ = collate_examples(examples, model.pad_id)
    padded_ids = F.pad(input_ids, (0, min(padding_length, 128 - max(lengths))), value=model.pad_id)
    expected_logits = torch.cat(
        [model(torch.tensor([example.input_ids]))[:, -1, :] for example in examples]
    )
    for module in (model, PackedModel(model, force_fp32=True)):
        loss = calc_loss_batch(padded_ids, targets, module, "cpu")
        torch.testing.assert_close(loss, F.cross_entropy(expected_logits, targets))
    torch.testing.assert_close(LastTokenModel(model)(padded_ids), expected_logits)


def test_sample_weight_is_equivalent_to_repeating_the_row():
    examples = [Example([1, 2, 3], True), Example([4, 5], False)]
    input_ids, targets, *_ = collate_examples(examples, TINY_GPT2.pad_id)
    loss = calc_loss_batch(input_ids, targets, TINY_GPT2, "cpu", weights=torch.tensor([1.5, 0.5]))
    row_indices = [0, 0, 0, 1]
    expected_loss = calc_loss_batch(input_ids[row_indices], targets[row_indices], TINY_GPT2, "cpu")
    torch.testing.assert_close(loss, expected_loss)


@pytest.mark.parametrize(("kinds", "class_indices"), [([0, 0, 0, 0], [1, 3]), ([0, 0, 0, 1], [3])])
def test_loss_marginalizes_over_kinds_only_if_kind_is_unknown(kinds, class_indices):
    model = build_tiny_model("llama", INTERLEAVED_CLASSES)
    input_ids, targets = torch.tensor([[1, 2, 3]]), torch.tensor([1])
    probabilities = model(input_ids)[0, -1].softmax(dim=0)
    loss = calc_loss_batch(input_ids, targets, model, "cpu", kinds=torch.tensor([kinds]))
    torch.testing.assert_close(loss, -probabilities[class_indices].sum().log())


def test_loaded_model_loss_matches_classifier_probabilities(trained_run, classifier):
    model, tokenizer = load_model(trained_run.checkpoint_directory)
    texts = [HAM_TEXT, SPAM_TEXT, *(text for _, text in make_labeled_rows(5, 5))]
    loader = make_loader(texts, [1] * len(texts), tokenizer, batch_size=5)
    train_metrics, val_metrics = evaluate_model(model, loader, [next(iter(loader))], "cpu", None)
    predictions = classifier.classify_many(texts)
    expected_losses = [-math.log(prediction.spam_probability) for prediction in predictions]
    assert (train_metrics.rows, val_metrics.rows) == (12, 5)
    assert train_metrics.loss == pytest.approx(sum(expected_losses) / 12, rel=0.01)
