"""The model's dimensions and the training hyperparameters. A checkpoint stores both.

`field(name=...)` gives the key in `checkpoint.json` where it differs from the attribute.
"""

import math
from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from spamsift.checkpoint.manifest import Preprocessing
from spamsift.errors import SpamsiftError


class ModelConfig(Struct, frozen=True, kw_only=True):
    family: Literal["gpt2", "llama"]
    layer_count: int = field(name="layers")
    hidden_size: int = field(name="width")
    head_count: int = field(name="heads")
    kv_head_count: int = field(name="key_heads")  # below head_count in grouped-query attention
    intermediate_size: int = field(name="neurons")  # of the MLP
    context_length: int = field(name="context")
    vocab_size: int = field(name="vocabulary")
    pad_id: int  # the end-of-text token, which the tokenizer never emits
    norm_epsilon: float = field(default=1e-5, name="epsilon")
    rope_theta: float = field(default=0, name="rotary_base")

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.head_count


class TrainingConfig(Struct, frozen=True, kw_only=True):
    name: str = "default"
    seed: int = 0

    # Data
    sources: tuple[str, ...] = ("uci", "builtin")  # --data overrides this
    balance: bool = False  # undersample the majority label to the size of the minority label
    split: tuple[float, ...] = (0.8, 0.1, 0.1)  # train, validation, test
    # Oversample the minority label up to this fraction of an epoch.
    min_minority_fraction: float = field(default=0.2, name="rare_share")
    # An epoch has every real row, and a weighted sample of this many built-in rows. None: all.
    max_builtin_rows: int | None = 16_000
    sector_sampling_weights: dict[str, float] = field(default_factory=lambda: {"senders": 5})
    preprocessing: Preprocessing = Preprocessing.PLACEHOLDERS

    # Augmentation
    augment: bool = True
    # The fraction of built-in notices with a link that also appear as a scam with a spoofed link.
    link_spoofing_rate: float = field(default=0.15, name="forged")
    link_truncation_rate: float = 0.12  # of messages: each link is cut, masked or removed
    # The probability that a link's host gets another category, so that no category decides alone.
    # Genuine senders' hosts in the corpus are often fictional, and scams also use popular hosts.
    host_promotion_rates: tuple[float, float] = (0.4, 0.07)  # unknown to established: (other, scam)
    host_demotion_rate: float = 0.08  # established to unknown
    raw_link_rate: float = 0.08  # no category, which is the input of an exported model
    # The probability of each augmentation for (ham, spam). A message gets at most one per epoch.
    augmentation_rates: dict[str, tuple[float, float]] = field(
        name="changes",
        default_factory=lambda: {
            "spaced_letters": (0.003, 0.015),
            "digits_for_letters": (0.003, 0.02),
            "with_footer": (0.13, 0.09),
            "small_talk": (0.03, 0.07),
            "genuine_line": (0.04, 0.16),
        },
    )

    # Model
    base: str = "smollm2"  # the pretrained model: an alias, a Hugging Face repository or a path
    layer_count: int = field(default=15, name="layers")  # keep the base's first N blocks
    # Train the last N blocks. None: all but the first `frozen_layer_fraction` of them.
    trainable_layer_count: int | None = field(default=None, name="train_layers")
    frozen_layer_fraction: float = field(default=1 / 3, name="frozen_share")
    train_norms: bool = False
    from_scratch: bool = False  # initialize randomly and train every parameter
    center_inputs: bool = field(default=True, name="centre")  # see centering.py
    head_input_std: float = 0.5  # centering scales each input feature of the head to this
    # Rows sampled for the activation statistics of centering and quantization.
    activation_sample_size: int = field(default=128, name="sample_rows")

    # Loss
    plain_loss: bool = False  # cross-entropy of the label only: no kind loss, no sample weights
    real_weight: float = 2  # the sample weight of a real message; a model-written one has 1
    # Sample weights of built-in messages by kind, else by sector. Real scams are harder to detect
    # than model-written ones.
    builtin_weights: dict[str, float] = field(
        name="weights", default_factory=lambda: {"scam": 1.3, "bank": 2}
    )

    # AdamW, with linear warmup and linear decay
    epochs: int = 1
    min_steps: int = field(default=200, name="fewest_steps")  # add epochs on a small dataset,
    max_epochs: int = field(default=12, name="most_epochs")  # up to this many
    batch_size: int = 32
    learning_rate: float = field(default=3.5e-4, name="lr")  # the peak
    warmup_ratio: float = field(default=0.06, name="warm_up")  # as a fraction of all steps
    min_lr_ratio: float = field(default=0, name="final_rate")  # as a fraction of the peak
    # For trainable token embeddings: a rare token gets few updates.
    embedding_lr_multiplier: float = field(default=2, name="embedding_boost")
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.01
    max_gradient_norm: float | None = field(default=1, name="clip")

    # Evaluation and saving. Both also run at the end of each epoch.
    # In steps. None: the interval that gives `evaluations_per_run`.
    eval_interval: int | None = field(default=None, name="eval_every")
    evaluations_per_run: int = field(default=10, name="curve_points")
    eval_iter: int = 5  # batches per evaluation within an epoch
    save_interval: int = field(default=200, name="save_every")  # in steps, for --resume

    # Thresholds, fitted on the validation split
    max_false_positive_rate: float | None = field(default=None, name="max_false_alarms")
    # The maximum `allow` threshold and the minimum `block` threshold.
    action_threshold_bounds: tuple[float, float] = field(default=(0.2, 0.8), name="loosest_lines")
    max_spam_allow_rate: float = field(default=0.03, name="spam_allowed")  # per kind
    max_ham_block_rate: float = field(default=0.012, name="ham_blocked")  # per kind
    # A word in a smaller fraction of the training rows is out of vocabulary (OOV).
    min_word_frequency: float = field(default=1 / 4000, name="common_word")
    # A message whose OOV rate exceeds the threshold gets `review`. The threshold is raised from
    # its minimum until at most `max_oov_review_rate` of the validation rows exceed it.
    min_oov_threshold: float = field(default=0.5, name="strange_words")
    max_oov_review_rate: float = field(default=0.1, name="strange_rows")

    # Export and early exit
    compact: bool = False  # store one byte per weight instead of two
    # The fraction of validation labels on which the early exit may differ from the full model.
    max_exit_disagreement: float = field(default=0.001, name="exit_changes")
    min_exit_margin: float = field(default=3, name="exit_margin")  # in log-odds
    exit_hidden_size: int = field(default=64, name="exit_width")
    exit_epochs: int = 3
    exit_batch_size: int = 64
    exit_learning_rate: float = field(default=4e-3, name="exit_lr")
    exit_warmup_ratio: float = 0.1
    exit_weight_decay: float = 0.05

    # Distillation only
    student_vocab_size: int = field(default=24_576, name="vocabulary")
    # The label's weight in the target of a labeled row. The teacher's probability has the rest.
    hard_label_weight: float = field(default=0.5, name="label_share")
    splice_ratio: float = field(default=0.2, name="spliced")  # spliced rows per original row

    def apply_overrides(self, overrides: dict[str, Any]) -> Self:
        """Return a validated copy with `overrides`. An explicit `epochs` disables `min_steps`."""
        min_steps = 0 if "epochs" in overrides else self.min_steps
        config = replace(self, **overrides, min_steps=min_steps)
        if not 0 < config.learning_rate < math.inf:
            raise SpamsiftError(
                f"--lr must be positive and finite, got {config.learning_rate}; try 2e-4"
            )
        if (config.trainable_layer_count or 0) > config.layer_count:
            raise SpamsiftError(
                f"--train-layers {config.trainable_layer_count} exceeds the model's "
                f"{config.layer_count} blocks; pass --train-layers {config.layer_count} or fewer"
            )
        return config

    def scale_epochs(self, row_count: int) -> Self:
        """Return a copy with enough epochs for `min_steps` on `row_count` training rows."""
        steps_per_epoch = math.ceil(row_count / self.batch_size)
        required_epochs = min(math.ceil(self.min_steps / steps_per_epoch), self.max_epochs)
        return replace(self, epochs=max(self.epochs, required_epochs))

    @property
    def frozen_layer_count(self) -> int:
        if self.trainable_layer_count is None:
            return int(self.frozen_layer_fraction * self.layer_count)
        return self.layer_count - self.trainable_layer_count


PRESETS = {
    "default": TrainingConfig(),
    "best": TrainingConfig(name="best", max_builtin_rows=None, layer_count=30, learning_rate=3e-4),
    # Chapter 6 of "Build a Large Language Model (From Scratch)".
    "book": TrainingConfig(
        name="book",
        sources=("uci",),
        balance=True,
        split=(0.7, 0.1, 0.2),
        min_minority_fraction=0,
        preprocessing=Preprocessing.NONE,
        augment=False,
        base="gpt2",
        layer_count=12,
        trainable_layer_count=1,
        train_norms=True,
        center_inputs=False,
        plain_loss=True,
        epochs=5,
        batch_size=8,
        learning_rate=5e-5,
        warmup_ratio=0,
        min_lr_ratio=1,
        betas=(0.9, 0.999),
        weight_decay=0.1,
        max_gradient_norm=None,
    ),
}

DISTILLATION_CONFIG = TrainingConfig(
    name="distill",
    split=(1, 0, 0),
    max_builtin_rows=None,
    layer_count=11,
    real_weight=6,  # applies to the early exit only, whose main input is personal messages
    epochs=2,
    min_steps=0,
    compact=True,
    max_exit_disagreement=0.004,
    exit_hidden_size=96,
    exit_epochs=12,
    exit_learning_rate=2e-3,
)
