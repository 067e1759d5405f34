"""The classifiers that spamsift is compared with, each configured as a careful user would.

Each has `fit(texts, labels)` and `compute_scores(texts)`, where a score above 0 means spam.
Libraries are imported on first use.
"""

import random
import tempfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from spamsift.arrays import FloatArray
from spamsift.data.dataset import Dataset


class CharacterSVM:
    def fit(self, texts: list[str], labels: list[bool]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        self.model = make_pipeline(vectorizer, LinearSVC(class_weight="balanced"))
        self.model.fit(texts, labels)

    def compute_scores(self, texts: list[str]) -> FloatArray:
        return self.model.decision_function(texts)


class FastText:
    def fit(self, texts: list[str], labels: list[bool]) -> None:
        import fasttext

        pairs = zip(self.normalize_texts(texts), labels, strict=True)
        lines = [f"__label__{label:d} {text}\n" for text, label in pairs]
        random.shuffle(lines)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "train.txt")
            path.write_text("".join(lines), encoding="utf-8")
            self.model = fasttext.train_supervised(
                str(path), wordNgrams=2, minn=2, maxn=5, dim=50, epoch=25, lr=1.0, verbose=0
            )

    def compute_scores(self, texts: list[str]) -> FloatArray:
        labels, probabilities = self.model.predict(self.normalize_texts(texts))
        signs = [1 if top_label == "__label__1" else -1 for [top_label] in labels]
        return (np.ravel(probabilities) - 0.5) * signs

    @staticmethod
    def normalize_texts(texts: list[str]) -> list[str]:
        return [" ".join(text.lower().split()) for text in texts]


class DistilBERT:
    """Full fine-tuning with transformers' classification head, in length-bucketed batches."""

    pretrained_name = "distilbert/distilbert-base-uncased"
    epoch_count, batch_size, learning_rate = 3, 16, 5e-5

    def __init__(self, saved_directory: Path | None = None, device: str = "cpu") -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

        from spamsift.training.device import configure_process, select_device, supports_bf16

        self.device = select_device(device)
        configure_process(self.device)
        use_bf16 = supports_bf16(self.device)
        self.autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        name = saved_directory or self.pretrained_name
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name, dtype="float32")
        self.model.to(self.device)

    def save(self, directory: Path) -> None:
        self.model.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    def build_batches(self, texts: list[str], batch_size: int) -> list[tuple[list[int], Any]]:
        """Return (indices into `texts`, padded model inputs) for each batch."""
        sequences = self.tokenizer(texts, truncation=True, max_length=128)["input_ids"]
        order = sorted(
            range(len(texts)), key=lambda index: (len(sequences[index]), random.random())
        )
        batches = []
        for indices in batched(order, batch_size, strict=False):
            inputs = {"input_ids": [sequences[index] for index in indices]}
            batches.append((list(indices), self.tokenizer.pad(inputs, return_tensors="pt")))
        return batches

    def fit(self, texts: list[str], labels: list[bool]) -> None:
        for _ in self.iterate_training_steps(texts, labels):
            pass

    def iterate_training_steps(self, texts: list[str], labels: list[bool]) -> Iterator[None]:
        """Yield after each optimizer step, so that the benchmark can time a sample of them."""
        import torch
        from transformers import get_linear_schedule_with_warmup

        epochs = [self.build_batches(texts, self.batch_size) for _ in range(self.epoch_count)]
        self.step_count = sum(map(len, epochs))
        targets = torch.tensor(labels, device=self.device).long()
        optimizer = torch.optim.AdamW(self.model.parameters(), self.learning_rate, fused=True)
        warmup_steps = self.step_count // 10
        scheduler = get_linear_schedule_with_warmup(optimizer, warmup_steps, self.step_count)
        self.model.train()
        for batches in epochs:
            for indices, inputs in random.sample(batches, len(batches)):
                with self.autocast:
                    loss = self.model(**inputs.to(self.device), labels=targets[indices]).loss
                loss.backward()
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
                yield

    def compute_scores(self, texts: list[str]) -> FloatArray:
        margins = np.zeros(len(texts))
        for indices, inputs in self.build_batches(texts, 32):
            margins[indices] = self.compute_logits(inputs) @ [-1, 1]
        return margins

    def compute_logits(self, inputs: Any) -> Any:
        import torch

        with torch.no_grad(), self.autocast:
            return self.model.eval()(**inputs.to(self.device)).logits.float().cpu().numpy()


class MiniLM(DistilBERT):
    pretrained_name = "sentence-transformers/all-MiniLM-L6-v2"
    epoch_count, batch_size, learning_rate = 1, 32, 2e-4


class DistilBERTInt8(DistilBERT):
    """A fine-tuned DistilBERT in ONNX Runtime, with dynamic quantization."""

    def __init__(self, saved_directory: Path) -> None:
        import onnxruntime
        import torch
        from onnxruntime.quantization import quantize_dynamic

        super().__init__(saved_directory)
        path = saved_directory / "int8.onnx"
        if not path.exists():
            [(_, inputs)] = self.build_batches(["one message", "and a longer one"], 2)
            shapes = {name: {0: "rows", 1: "length"} for name in inputs}
            program = torch.onnx.export(
                self.model.eval(), kwargs=dict(inputs), dynamic_shapes=shapes, verbose=False
            )
            onnx_model = program.model_proto
            del onnx_model.graph.value_info[:]  # the quantizer infers shapes again
            quantize_dynamic(onnx_model, path, op_types_to_quantize=["MatMul"])
        self.session = onnxruntime.InferenceSession(path)

    def compute_logits(self, inputs: Any) -> Any:
        return self.session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]


LINEAR_PEERS = {"svm": CharacterSVM, "fasttext": FastText}
TRANSFORMER_PEERS = {"distilbert": DistilBERT, "minilm": MiniLM}
PEER_NAMES = [*LINEAR_PEERS, *TRANSFORMER_PEERS]


def get_training_rows(dataset: Dataset) -> tuple[list[str], list[bool]]:
    messages = dataset.train
    return [message.text for message in messages], [message.is_spam for message in messages]


def train_cached_transformer(name: str, checkpoint_directory: Path) -> Path:
    """Fine-tune a peer on the checkpoint's training rows, once. Return its directory."""
    saved_directory = Path(f"{checkpoint_directory}-{name}")
    if not saved_directory.exists():
        peer = TRANSFORMER_PEERS[name](device="auto")
        peer.fit(*get_training_rows(Dataset.from_checkpoint(checkpoint_directory)))
        peer.save(saved_directory)
    return saved_directory


def train_peer(name: str, checkpoint_directory: Path) -> Any:
    """Return a peer that is trained on the checkpoint's training rows."""
    if name in TRANSFORMER_PEERS:
        saved_directory = train_cached_transformer(name, checkpoint_directory)
        return TRANSFORMER_PEERS[name](saved_directory, device="auto")
    peer = LINEAR_PEERS[name]()
    peer.fit(*get_training_rows(Dataset.from_checkpoint(checkpoint_directory)))
    return peer
