"""A training run: load the data, build the model, run the training loop, write the checkpoint."""

import math
from functools import partial
from random import Random

import torch
from torch import nn
from tqdm.auto import tqdm

from spamsift.data.dataset import Dataset
from spamsift.data.loading import load_dataset
from spamsift.errors import SpamsiftError
from spamsift.text.tokenizer import Tokenizer
from spamsift.training.augmentation import build_epoch_examples
from spamsift.training.batches import (
    Batch,
    ExampleBuilder,
    build_batches,
    build_eval_loaders,
    collate_examples,
    sample_examples,
)
from spamsift.training.centering import center_layer_inputs
from spamsift.training.config import TrainingConfig
from spamsift.training.finalize import TrainingResult, write_checkpoint
from spamsift.training.loss import LossMetrics, calc_loss_batch, evaluate_model
from spamsift.training.model import SpamGPT
from spamsift.training.packing import PackedModel
from spamsift.training.run import TrainingRun
from spamsift.training.state import EvaluationRecord, TrainingState, get_trainable_parameters
from spamsift.training.weights import load_base_model, load_base_tokenizer


def train_model(config: TrainingConfig, run: TrainingRun) -> TrainingResult:
    # 1. Load labeled messages. Near-duplicates share a split, so none leaks into the test split.
    dataset = run.resumed_dataset or load_dataset(
        run.dataset_spec, config.sources, config.split, config.seed, config.balance
    )
    config = config.scale_epochs(len(dataset.train))
    run.start(config, dataset)

    # 2. Build the model: the first blocks of a pretrained GPT, and a new classification head.
    tokenizer = load_base_tokenizer(config.base, config.preprocessing)
    model = load_base_model(config, dataset.classes)

    # 3. Fine-tune it. Each epoch augments and tokenizes the training messages again.
    build_examples = partial(build_epoch_examples, dataset.train, tokenizer, model.classes, config)
    state = run_training_loop(model, build_examples, dataset, tokenizer, config, run)

    # 4. Write the weights, the ONNX export, the thresholds and the report.
    return write_checkpoint(model, state, dataset, tokenizer, config, run.output_directory)


def run_training_loop(
    model: SpamGPT,
    build_examples: ExampleBuilder,
    dataset: Dataset,
    tokenizer: Tokenizer,
    config: TrainingConfig,
    run: TrainingRun,
) -> TrainingState:
    """Train `model` for `config.epochs`, then load the weights of its best epoch."""
    freeze_parameters(model, config)
    packed_model = PackedModel(model.to(run.device)).train()  # same logits, no compute on padding
    optimizer = configure_optimizer(model, config)
    if config.center_inputs and not config.from_scratch:
        sample = sample_examples(
            dataset.train, config.activation_sample_size, tokenizer, config.seed
        )
        input_ids = collate_examples(sample, model.pad_id).input_ids.to(run.device)
        center_layer_inputs(model, input_ids, optimizer, config.head_input_std)
    state = TrainingState.load_or_create(run.state_path, model, optimizer)
    train_loader, val_loader = build_eval_loaders(dataset, tokenizer, config)

    def run_evaluation(epoch: int, end_of_epoch: bool) -> LossMetrics:
        # Epochs are compared on all validation rows. Within an epoch, a sample is enough.
        eval_iter = None if end_of_epoch else config.eval_iter
        train_metrics, val_metrics = evaluate_model(
            packed_model, train_loader, val_loader, run.device, eval_iter
        )
        require_finite_loss(val_metrics.loss, state.step)
        record = EvaluationRecord(epoch, state.step, end_of_epoch, train_metrics, val_metrics)
        state.history.append(record)
        run.on_evaluation(record, dataset.origin_description)
        return val_metrics

    for epoch in range(state.completed_epochs + 1, config.epochs + 1):
        # With one seed per epoch, a resumed run gets the same batches as an uninterrupted run.
        rng = Random(f"{config.seed}/{epoch}")
        batches = build_batches(build_examples(rng), config.batch_size, model.pad_id, rng)
        total_steps = config.epochs * len(batches)
        eval_interval = config.eval_interval or max(1, total_steps // config.evaluations_per_run)

        remaining_batches = batches[state.epoch_step :]
        description = f"Epoch {epoch}/{config.epochs}"
        for batch in tqdm(remaining_batches, description, leave=False, disable=None):
            state.step += 1
            state.epoch_step += 1
            fractional_epoch = epoch - 1 + (state.epoch_step - 0.5) / len(batches)
            set_learning_rate(optimizer, config, progress=fractional_epoch / config.epochs)
            loss = run_training_step(packed_model, batch, optimizer, config, run.device)
            require_finite_loss(loss, state.step)

            if state.step % eval_interval == 0 and state.epoch_step < len(batches):
                run_evaluation(epoch, end_of_epoch=False)
            if state.epoch_step % config.save_interval == 0:
                state.save(run.state_path, model, optimizer)

        # The best epoch has the highest validation accuracy. Loss only breaks ties, because it
        # also penalizes overconfidence, which calibration corrects after training.
        val_metrics = run_evaluation(epoch, end_of_epoch=True)
        sort_key = (-val_metrics.accuracy, val_metrics.loss)
        if epoch == 1 or sort_key < state.best_sort_key:
            state.best_epoch, state.best_sort_key = epoch, sort_key
            parameters = get_trainable_parameters(model)
            state.best_weights = {name: p.detach().clone() for name, p in parameters.items()}
        state.completed_epochs, state.epoch_step = epoch, 0
        state.finished = epoch == config.epochs
        state.save(run.state_path, model, optimizer)

    model.load_state_dict(state.best_weights, strict=False)
    return state


def run_training_step(
    model: nn.Module,
    batch: Batch,
    optimizer: torch.optim.Optimizer,
    config: TrainingConfig,
    device: torch.device,
) -> float:
    """Run the forward pass, the backward pass and the optimizer step. Return the loss."""
    loss_options = {} if config.plain_loss else {"kinds": batch.kinds, "weights": batch.weights}
    loss = calc_loss_batch(batch.input_ids, batch.targets, model, device, **loss_options)
    loss.backward()
    if config.max_gradient_norm:
        nn.utils.clip_grad_norm_(model.parameters(), config.max_gradient_norm, foreach=True)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def freeze_parameters(model: SpamGPT, config: TrainingConfig) -> None:
    """Freeze the embeddings and the first blocks: they need no gradients, and stay pretrained."""
    if config.from_scratch and config.trainable_layer_count is None:
        return
    model.requires_grad_(False)
    trainable_blocks = model.h[config.frozen_layer_count :]
    final_norm = [model.ln_f] if trainable_blocks else []
    for module in [*trainable_blocks.modules(), *final_norm, model.head]:
        if isinstance(module, nn.Linear) or config.train_norms:
            module.requires_grad_(True)


def configure_optimizer(model: SpamGPT, config: TrainingConfig) -> torch.optim.Optimizer:
    """Create AdamW with one parameter group per top-level module."""
    param_groups = []
    for module in model.children():
        if parameters := list(get_trainable_parameters(module).values()):
            multiplier = config.embedding_lr_multiplier if module is model.wte else 1
            peak_lr = config.learning_rate * multiplier
            param_groups.append({"params": parameters, "peak_lr": peak_lr})
    return torch.optim.AdamW(
        param_groups, lr=0, betas=config.betas, weight_decay=config.weight_decay, fused=True
    )


def set_learning_rate(
    optimizer: torch.optim.Optimizer, config: TrainingConfig, progress: float
) -> None:
    """Apply linear warmup, then linear decay. `progress` goes from 0 to 1 over the run."""
    if progress < config.warmup_ratio:
        lr_ratio = progress / config.warmup_ratio
    else:
        decay_progress = (progress - config.warmup_ratio) / (1 - config.warmup_ratio)
        lr_ratio = 1 - (1 - config.min_lr_ratio) * decay_progress
    for param_group in optimizer.param_groups:
        param_group["lr"] = lr_ratio * param_group["peak_lr"]


def require_finite_loss(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise SpamsiftError(f"the loss is not finite ({loss}) at step {step}; try a lower --lr")
