"""Knowledge distillation: train a shallower, compact student on a checkpoint's predictions."""

from collections import Counter
from functools import partial
from itertools import batched
from pathlib import Path
from random import Random

import numpy as np
import torch
from msgspec.structs import replace
from scipy.special import softmax
from tqdm.auto import tqdm

from spamsift.adaptation.derive import refit_adapter
from spamsift.arrays import FloatArray, compute_probabilities
from spamsift.checkpoint.manifest import SourceRole, read_manifest
from spamsift.data.dataset import Dataset
from spamsift.data.loading import extend_parent_dataset
from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import compute_margins
from spamsift.labels import ClassMap
from spamsift.text.tokenizer import WINDOW_TOKENS, Tokenizer
from spamsift.training.augmentation import build_epoch_examples
from spamsift.training.batches import Example
from spamsift.training.config import DISTILLATION_CONFIG, TrainingConfig
from spamsift.training.finalize import TrainingResult, write_checkpoint
from spamsift.training.loading import load_gpt, parse_model_config
from spamsift.training.model import SpamGPT
from spamsift.training.run import TrainingRun
from spamsift.training.train import run_training_loop
from spamsift.training.weights import build_model_from_weights

TEACHER_CHUNK_SIZE = 4096  # sequences per update of the progress bar


def build_distillation_config(teacher_directory: Path) -> TrainingConfig:
    manifest = read_manifest(teacher_directory)
    config = replace(
        DISTILLATION_CONFIG,
        base=manifest.training_config["base"],
        seed=manifest.training_config["seed"],
        max_false_positive_rate=manifest.max_fpr,
    )
    teacher_layer_count = parse_model_config(teacher_directory, manifest).layer_count
    if teacher_layer_count > config.layer_count:
        return config
    # The student keeps every block and starts equal to the teacher, so train only the head.
    return replace(
        config,
        layer_count=teacher_layer_count,
        trainable_layer_count=0,
        center_inputs=False,
        epochs=1,
    )


def distill_model(config: TrainingConfig, run: TrainingRun) -> TrainingResult:
    dataset = run.resumed_dataset or extend_parent_dataset(
        run.dataset_spec, SourceRole.DATA, config.split, config.seed
    )
    teacher_directory = dataset.parent_directory
    assert teacher_directory is not None
    if not dataset.validation:
        raise SpamsiftError(
            f"found 0 validation rows for {teacher_directory}: its sources are missing or have "
            "changed; pass their paths with --data"
        )
    run.start(config, dataset)
    teacher = Classifier.load(teacher_directory)
    # Maps each student token id to the teacher's id of the same token.
    teacher_ids = _select_student_tokens(teacher.tokenizer, dataset, config.student_vocab_size)
    tokenizer = teacher.tokenizer.restrict_vocabulary(teacher_ids)
    student = _build_student(load_gpt(teacher_directory), teacher_ids, config.layer_count)

    def build_examples(rng: Random) -> list[Example]:
        labeled_examples = build_epoch_examples(dataset.train, tokenizer, ClassMap(()), config, rng)
        sequences = [example.input_ids for example in labeled_examples]
        sample = rng.sample(sequences, round(len(sequences) * config.splice_ratio))
        sequences += [_splice_sequences(first, rng.choice(sequences), rng) for first in sample]
        teacher_inputs = [[teacher_ids[token] for token in sequence] for sequence in sequences]
        teacher_logits = _compute_teacher_logits(teacher, teacher_inputs)
        labels = [example.target for example in labeled_examples]
        return _build_soft_examples(
            sequences, teacher_logits, labels, student.classes, config.hard_label_weight
        )

    state = run_training_loop(student, build_examples, dataset, tokenizer, config, run)

    # The targets excluded the teacher's adapter, so fit a new adapter for the student.
    fit_adapter = None
    if teacher.adapter:
        fit_adapter = partial(refit_adapter, dataset=dataset, previous_adapter=teacher.adapter)
    return write_checkpoint(
        student, state, dataset, tokenizer, config, run.output_directory, fit_adapter
    )


def _compute_teacher_logits(teacher: Classifier, sequences: list[list[int]]) -> FloatArray:
    chunks = list(batched(sequences, TEACHER_CHUNK_SIZE))  # noqa: B911
    progress_bar = tqdm(chunks, "Computing teacher logits", leave=False, disable=None)
    return np.concatenate([teacher.model.compute_logits(chunk) for chunk in progress_bar])


def _build_soft_examples(
    sequences: list[list[int]],
    teacher_logits: FloatArray,
    labels: list[float],
    classes: ClassMap,
    hard_label_weight: float,
) -> list[Example]:
    """Use the teacher's probabilities as targets.

    The first `len(labels)` targets are mixed with `labels`, which corrects the teacher's errors.
    """
    spam_targets = compute_probabilities(compute_margins(teacher_logits, classes))
    labeled_rows = slice(len(labels))
    spam_targets[labeled_rows] += hard_label_weight * (labels - spam_targets[labeled_rows])
    kind_targets = np.empty_like(teacher_logits)
    for class_mask, label_probabilities in (
        (classes.spam_mask, spam_targets),
        (~classes.spam_mask, 1 - spam_targets),
    ):
        conditional_probabilities = softmax(teacher_logits[:, class_mask], axis=1)
        kind_targets[:, class_mask] = label_probabilities[:, None] * conditional_probabilities
    rows = zip(sequences, spam_targets.tolist(), kind_targets.tolist(), strict=True)
    return [Example(*row) for row in rows]


def _select_student_tokens(tokenizer: Tokenizer, dataset: Dataset, vocab_size: int) -> list[int]:
    """Select the byte tokens, which encode any text, the dataset's tokens, then the lowest ids."""
    token_counts = Counter(
        token for message in dataset.train for token in tokenizer.encode(message.text)
    )
    byte_tokens = [token for token, text in enumerate(tokenizer.vocabulary) if len(text) == 1]
    tokens_by_priority = [
        tokenizer.pad_id,
        *byte_tokens,
        *(token for token, _ in token_counts.most_common()),
        *range(len(tokenizer.vocabulary)),  # BPE assigns ids in descending order of frequency
    ]
    return sorted(list(dict.fromkeys(tokens_by_priority))[:vocab_size])


def _build_student(teacher: SpamGPT, teacher_ids: list[int], layer_count: int) -> SpamGPT:
    """Reuse the teacher's first `layer_count` blocks and its embeddings of `teacher_ids`."""
    student_config = replace(
        teacher.config,
        layer_count=layer_count,
        vocab_size=len(teacher_ids),
        pad_id=teacher_ids.index(teacher.pad_id),
    )
    del teacher.h[layer_count:]
    weights = teacher.state_dict() | {"wte.weight": teacher.wte.weight.detach()[teacher_ids]}
    student = build_model_from_weights(student_config, teacher.classes, weights)
    if layer_count < teacher.config.layer_count:  # ln_f and head were trained on a removed block
        student.ln_f.reset_parameters()
        for parameter in student.head.parameters():
            torch.nn.init.zeros_(parameter)
    return student


def _splice_sequences(first: list[int], second: list[int], rng: Random) -> list[int]:
    """Join a prefix of `first` and a suffix of `second`. Only the teacher labels the result."""
    prefix = first[: rng.randrange(len(first))]
    suffix = second[rng.randrange(len(second)) : -1]
    return (prefix + suffix)[: WINDOW_TOKENS - 1] + first[-1:]
