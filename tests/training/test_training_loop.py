import pytest
from helpers import build_tiny_model

from spamsift.training.config import TrainingConfig
from spamsift.training.state import get_trainable_parameters
from spamsift.training.train import configure_optimizer, freeze_parameters, set_learning_rate


@pytest.mark.parametrize(
    ("trainable_layer_count", "expected_modules"),
    [(0, {"head"}), (1, {"head", "h.1"}), (2, {"head", "h.0", "h.1"})],
)
def test_only_the_head_and_the_last_blocks_are_trainable(trainable_layer_count, expected_modules):
    model = build_tiny_model("gpt2")
    config = TrainingConfig(layer_count=2, trainable_layer_count=trainable_layer_count)
    freeze_parameters(model, config)
    trainable_modules = {
        name[:3] if name.startswith("h.") else name.split(".")[0]
        for name in get_trainable_parameters(model)
    }
    assert trainable_modules == expected_modules


@pytest.mark.parametrize(
    ("progress", "expected_lr"), [(0, 0), (0.1, 0.5), (0.2, 1), (0.6, 0.55), (1, 0.1)]
)
def test_learning_rate_has_linear_warmup_and_decay(progress, expected_lr):
    config = TrainingConfig(
        learning_rate=1, warmup_ratio=0.2, min_lr_ratio=0.1, embedding_lr_multiplier=3
    )
    optimizer = configure_optimizer(build_tiny_model("llama"), config)
    set_learning_rate(optimizer, config, progress)
    embedding_lr, *other_lrs = (param_group["lr"] for param_group in optimizer.param_groups)
    assert embedding_lr == pytest.approx(3 * expected_lr)
    assert other_lrs == pytest.approx([expected_lr] * 3)


def test_small_dataset_gets_more_epochs_unless_epochs_is_overridden():
    config = TrainingConfig()
    assert config.scale_epochs(10_000) == config
    assert config.scale_epochs(40 * 32).epochs == 5
    assert config.apply_overrides({"epochs": 1}).scale_epochs(40 * 32).epochs == 1
