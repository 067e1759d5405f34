"""Tokenize messages into examples, and collate examples into padded batches."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from spamsift.data.dataset import Dataset
from spamsift.data.message import Message
from spamsift.errors import SpamsiftError
from spamsift.text.tokenizer import Tokenizer
from spamsift.training.config import TrainingConfig


class Example(NamedTuple):
    input_ids: list[int]
    target: float  # a bool label (True for spam), or a teacher's spam probability
    kinds: Sequence[float] = ()  # one target per class; all 0 if the kind is unknown
    weight: float = 1


class Batch(NamedTuple):
    input_ids: Tensor  # (B, T), right-padded
    targets: Tensor  # (B,) labels, or (B, 2) probabilities
    kinds: Tensor  # (B, classes)
    weights: Tensor  # (B,)


type ExampleBuilder = Callable[[Random], list[Example]]  # returns the examples of one epoch


def encode_example(text: str, is_spam: bool, tokenizer: Tokenizer) -> Example:
    """Encode the first window of `text`, without augmentation."""
    return Example(tokenizer.split_windows(tokenizer.encode(text))[0], is_spam)


def sample_examples(
    messages: list[Message], max_count: int, tokenizer: Tokenizer, seed: int
) -> list[Example]:
    sample = Random(seed).sample(messages, min(len(messages), max_count))
    return [encode_example(message.text, message.is_spam, tokenizer) for message in sample]


def collate_examples(examples: Sequence[Example], pad_id: int) -> Batch:
    sequences, spam_targets, kinds, weights = zip(*examples, strict=True)
    input_ids = np.full((len(sequences), max(map(len, sequences))), pad_id)
    for padded_row, sequence in zip(input_ids, sequences, strict=True):
        padded_row[: len(sequence)] = sequence
    targets = torch.tensor(spam_targets)
    is_soft = targets.is_floating_point()
    targets = torch.stack([1 - targets, targets], dim=1) if is_soft else targets.long()
    return Batch(torch.from_numpy(input_ids), targets, torch.tensor(kinds), torch.tensor(weights))


def collate_batches(examples: list[Example], batch_size: int, pad_id: int) -> list[Batch]:
    """Collate `examples` in order. The last batch may be smaller than `batch_size`."""
    return [collate_examples(chunk, pad_id) for chunk in batched(examples, batch_size)]  # noqa: B911


def build_batches(
    examples: list[Example], batch_size: int, pad_id: int, rng: Random
) -> list[Batch]:
    """Shuffle and collate, so that each batch is a uniform sample.

    Sorting by length would save nothing, because packing removes the padding.
    """
    return collate_batches(rng.sample(examples, len(examples)), batch_size, pad_id)


def build_eval_loaders(
    dataset: Dataset, tokenizer: Tokenizer, config: TrainingConfig
) -> tuple[list[Batch], list[Batch]]:
    """Return `config.eval_iter` fixed batches of training rows, and all validation rows."""
    rng = Random(config.seed)

    def build_loader(messages: list[Message], max_count: int) -> list[Batch]:
        examples = sample_examples(messages, max_count, tokenizer, config.seed)
        return build_batches(examples, config.batch_size, tokenizer.pad_id, rng)

    return (
        build_loader(dataset.train, config.eval_iter * config.batch_size),
        build_loader(dataset.validation, len(dataset.validation)),
    )


def make_loader(
    texts: Iterable[str], labels: Iterable[int], tokenizer: Tokenizer, batch_size: int = 8
) -> DataLoader[Any]:
    """Return unshuffled batches of (padded token ids, labels). A label is 0 (ham) or 1 (spam)."""
    texts, labels = list(texts), list(labels)
    if len(texts) != len(labels) or not all(label in (0, 1) for label in labels):
        raise SpamsiftError("make_loader requires one label per text: 0 for ham, 1 for spam")
    examples: Any = [
        encode_example(text, bool(label), tokenizer)
        for text, label in zip(texts, labels, strict=True)
    ]
    return DataLoader(
        examples, batch_size, collate_fn=lambda chunk: collate_examples(chunk, tokenizer.pad_id)[:2]
    )
