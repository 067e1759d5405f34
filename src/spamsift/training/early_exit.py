"""A small classifier on the GPT's token embeddings. Obvious ham skips the blocks."""

from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spamsift.arrays import BoolArray, FloatArray
from spamsift.training.batches import ExampleBuilder, collate_batches
from spamsift.training.config import TrainingConfig
from spamsift.training.loss import calc_loss_batch
from spamsift.training.model import SpamGPT
from spamsift.training.quantization import Int8Embedding

KERNEL_SIZE = 3  # in tokens
LENGTH_JITTER = 20  # in tokens: noise in the sort by length, so that batches differ between epochs


class ProjectedEmbedding(nn.Module):
    """A learned projection of frozen embeddings, which also covers tokens unseen in training."""

    def __init__(self, embeddings: Tensor, embedding_size: int) -> None:
        super().__init__()
        centered_embeddings = embeddings - embeddings.mean(dim=0)
        self.frozen_embeddings = F.rms_norm(centered_embeddings, embeddings.shape[1:])
        self.projection = nn.Linear(embeddings.shape[1], embedding_size)

    def forward(self, input_ids: Tensor) -> Tensor:
        unique_ids, inverse_indices = input_ids.unique(return_inverse=True)
        return F.embedding(inverse_indices, self.projection(self.frozen_embeddings[unique_ids]))


class ExitHead(nn.Module):
    """A causal 1-D convolution, max and mean pooling over the tokens, and an MLP."""

    def __init__(self, model: SpamGPT, hidden_size: int) -> None:
        super().__init__()
        self.pad_id, self.classes = model.pad_id, model.classes
        channel_count = 2 * hidden_size
        self.embedding: nn.Module = ProjectedEmbedding(model.wte.weight.detach(), hidden_size)
        self.convolution = nn.Linear(KERNEL_SIZE * hidden_size, channel_count)
        self.head = nn.Sequential(
            nn.Linear(2 * channel_count, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, len(model.classes)),
        )

    def forward(self, input_ids: Tensor) -> Tensor:
        """Return the logits (B, classes)."""
        length = input_ids.shape[1]
        x = F.pad(self.embedding(input_ids), (0, 0, KERNEL_SIZE - 1, 0))
        ngrams = torch.cat([x[:, start : start + length] for start in range(KERNEL_SIZE)], dim=-1)
        token_mask = (input_ids != self.pad_id)[..., None].float()
        features = self.convolution(ngrams).relu() * token_mask
        max_pooled, mean_pooled = features.amax(dim=1), features.sum(dim=1) / token_mask.sum(dim=1)
        logits: Tensor = self.head(torch.cat([max_pooled, mean_pooled], dim=-1))
        return logits


def train_exit_head(
    model: SpamGPT, build_examples: ExampleBuilder, config: TrainingConfig
) -> ExitHead:
    torch.manual_seed(config.seed)
    head, rng = ExitHead(model, config.exit_hidden_size), Random(config.seed)
    batches = []
    for _ in range(config.exit_epochs):
        examples = build_examples(rng)
        # Bucket by length. Otherwise most of the compute would go to padding.
        examples.sort(key=lambda example: len(example.input_ids) + rng.uniform(0, LENGTH_JITTER))
        epoch_batches = collate_batches(examples, config.exit_batch_size, model.pad_id)
        batches += rng.sample(epoch_batches, len(epoch_batches))
    optimizer = torch.optim.AdamW(
        head.parameters(), weight_decay=config.exit_weight_decay, fused=True
    )
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        max_lr=config.exit_learning_rate,
        total_steps=len(batches),
        pct_start=config.exit_warmup_ratio,
    )
    for input_ids, targets, kinds, weights in batches:
        calc_loss_batch(input_ids, targets, head, "cpu", kinds=kinds, weights=weights).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    # The projection is now constant, so a lookup table can replace it.
    table = head.embedding(torch.arange(model.config.vocab_size)).detach()
    head.embedding = Int8Embedding(
        nn.Embedding.from_pretrained(table), full_precision=False, compact=True
    )
    return head


def fit_exit_threshold(
    exit_margins: FloatArray, predicted_spam: BoolArray, config: TrainingConfig
) -> float:
    """Return the margin below which the exit head's prediction of ham is final.

    `predicted_spam` holds the full model's predictions for the same rows as `exit_margins`.
    The head never decides on spam: it is too weak to block a message or to tell scams from adverts.
    """
    max_error_count = int(config.max_exit_disagreement * len(exit_margins) / 2)
    remaining_margins = np.sort(exit_margins[predicted_spam])[max_error_count:]
    return float(remaining_margins.min(initial=-config.min_exit_margin))
