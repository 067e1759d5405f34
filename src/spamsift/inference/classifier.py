"""The public API: classify messages with a checkpoint, without importing torch."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spamsift.arrays import BoolArray, FloatArray
from spamsift.checkpoint import paths
from spamsift.checkpoint.manifest import (
    DecisionPolicy,
    Manifest,
    read_checkpoint_json,
    read_manifest,
    verify_checksums,
)
from spamsift.errors import SpamsiftError
from spamsift.inference.adapter import NgramAdapter
from spamsift.inference.attribution import Word, compute_attributions
from spamsift.inference.cascade import run_cascade
from spamsift.inference.decision import (
    ModelOutput,
    Prediction,
    Scores,
    Verdict,
    apply_policy,
    find_confident_rows,
    pool_windows,
    predict_kinds,
    select_actions,
)
from spamsift.inference.onnx_model import LogitModel, OnnxModel
from spamsift.text.fingerprint import canonicalize_text, compute_fingerprint
from spamsift.text.oov import compute_oov_rate
from spamsift.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from spamsift.inference.rules import Rules

CHUNK_SIZE = 8192  # messages tokenized at once, to bound memory
MIN_ADAPTER_COVERAGE = 0.35  # at this n-gram coverage by the adapter, the OOV rate is ignored


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A loaded checkpoint. It is immutable and thread-safe.

    The `with_*` methods return copies that share the loaded models. A pickle contains only the
    directory path, the threshold and the rules.
    """

    directory: Path
    name: str
    manifest: Manifest
    tokenizer: Tokenizer
    model: LogitModel
    early_exit_model: LogitModel | None
    adapter: NgramAdapter | None
    rules: Rules | None = None

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        rules: str | os.PathLike[str] | None = None,
    ) -> Classifier:
        """Load `checkpoint`, else `SPAMSIFT_CHECKPOINT`, else the packaged model."""
        directory = paths.resolve_checkpoint_path(checkpoint) or paths.PACKAGED_DIRECTORY
        manifest = read_manifest(directory)
        if threshold is not None:
            if not 0 <= threshold <= 1:
                raise SpamsiftError(f"threshold {threshold} is out of range; pass 0 to 1")
            manifest = replace(manifest, policy=replace(manifest.policy, threshold=threshold))
        classifier = cls.from_manifest(directory, manifest)
        if rules is None:
            return classifier
        from spamsift.inference.rules import Rules  # imports `regex`, which is slow

        return classifier.with_rules(Rules(rules))

    @classmethod
    def from_manifest(cls, directory: Path, manifest: Manifest) -> Self:
        """Load the files in `directory`, which need not contain `manifest` yet."""
        pad_id = manifest.tokenizer_config.pad_id
        with ThreadPoolExecutor(2) as executor:  # hashlib and ONNX Runtime both release the GIL
            checksum_future = executor.submit(verify_checksums, directory, manifest)
            model_future = executor.submit(OnnxModel, directory / paths.ONNX_MODEL_FILE, pad_id)
            early_exit_future = manifest.exit_thresholds and executor.submit(
                OnnxModel, directory / paths.EARLY_EXIT_FILE, pad_id
            )
            tokenizer = Tokenizer.load(directory, manifest)
        checksum_future.result()
        return cls(
            directory=directory.absolute(),
            name=paths.get_checkpoint_name(directory),
            manifest=manifest,
            tokenizer=tokenizer,
            model=model_future.result(),
            early_exit_model=early_exit_future.result() if early_exit_future else None,
            adapter=NgramAdapter.load(directory, manifest),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).load, (self.directory, self.policy.threshold), {"rules": self.rules}

    @property
    def policy(self) -> DecisionPolicy:
        return self.manifest.policy

    @cached_property
    def known_words(self) -> frozenset[int]:
        return frozenset(read_checkpoint_json(self.directory / paths.KNOWN_WORDS_FILE))

    def with_adapter(self, adapter: NgramAdapter | None) -> Classifier:
        return replace(self, adapter=adapter)

    def with_policy(self, policy: DecisionPolicy) -> Classifier:
        return self.with_manifest(replace(self.manifest, policy=policy))

    def with_model(self, model: LogitModel, early_exit_model: LogitModel | None) -> Classifier:
        return replace(self, model=model, early_exit_model=early_exit_model)

    def with_rules(self, rules: Rules | None) -> Classifier:
        return replace(self, rules=rules)

    def with_manifest(self, manifest: Manifest, directory: Path | None = None) -> Classifier:
        """Replace the manifest. Pass `directory` if the files were copied there."""
        if directory is None:
            return replace(self, manifest=manifest)
        name = paths.get_checkpoint_name(directory)
        return replace(self, manifest=manifest, directory=directory.absolute(), name=name)

    def classify(self, text: str) -> Prediction:
        return self.classify_many([text])[0]

    def classify_many(self, texts: Iterable[str]) -> list[Prediction]:
        """Return one prediction per text, in input order."""
        if self.rules:
            verdicts = self.examine_many(texts)
            return [Prediction(verdict.label, verdict.spam_probability) for verdict in verdicts]
        scores = apply_policy(self.run_model(texts).margins, self.policy)
        return list(map(Prediction, scores.labels, scores.probabilities.tolist(), strict=True))

    def examine(self, text: str, sender: str | None = None) -> Verdict:
        return self.examine_many([text], [sender])[0]

    def examine_many(
        self, texts: Iterable[str], senders: Iterable[str | None] | None = None
    ) -> list[Verdict]:
        """Like `classify_many`, but also return each message's kind, action and matching rule."""
        chunks = list(_split_chunks(texts))
        texts = [text for chunk in chunks for text in chunk]
        senders = _validate_senders(senders, len(texts))
        verdicts = [
            verdict
            for chunk in chunks
            for verdict in self.build_verdicts(chunk, self.run_model(chunk))
        ]
        matches = map(self.rules.match, texts, senders, strict=True) if self.rules else ()
        for index, match in enumerate(matches):
            if match:
                verdicts[index] = match.override_verdict(verdicts[index])
        return verdicts

    def explain(self, text: str) -> list[Word]:
        """Return the words of `text` in order, each with its contribution to the log-odds."""
        return compute_attributions(text, self.compute_log_odds)

    def compute_log_odds(self, texts: Iterable[str]) -> FloatArray:
        return self.policy.compute_log_odds(self.run_model(texts).margins)

    def compute_probabilities(self, texts: Iterable[str]) -> FloatArray:
        return self.policy.compute_probabilities(self.run_model(texts).margins)

    def compute_base_margins(self, texts: Iterable[str]) -> FloatArray:
        """Return the margins without the adapter, which copies with the same models can reuse."""
        return self.with_adapter(None).run_model(texts).margins

    def score_margins(self, texts: list[str], base_margins: FloatArray) -> Scores:
        """Apply the adapter, calibration and threshold to the output of `compute_base_margins`."""
        return apply_policy(self._apply_adapter(texts, base_margins), self.policy)

    def run_model(self, texts: Iterable[str]) -> ModelOutput:
        """Return the logits and the uncalibrated margins, which include the adapter."""
        outputs = [self._run_chunk(chunk) for chunk in _split_chunks(texts)] or [
            self._run_chunk([])
        ]
        return ModelOutput(*map(np.concatenate, zip(*outputs, strict=True)))

    def build_verdicts(self, texts: list[str], output: ModelOutput) -> list[Verdict]:
        """Apply the policy, but not the rules, to `output`, the result of `run_model(texts)`."""
        scores = apply_policy(output.margins, self.policy)
        is_confident = find_confident_rows(scores, self.policy)
        confident_texts = [texts[index] for index in np.flatnonzero(is_confident)]
        is_confident[is_confident.copy()] = ~(
            self._detect_out_of_distribution(confident_texts)
            | self._detect_conflicts(confident_texts)
        )
        kinds = predict_kinds(output.logits, scores.is_spam, self.manifest.classes)
        actions = select_actions(scores.is_spam, is_confident)
        probabilities = scores.probabilities.tolist()
        return list(map(Verdict, scores.labels, probabilities, kinds, actions, strict=True))

    def compute_fingerprints(self, text: str) -> set[str]:
        """Return the fingerprints of `text` and of the model's input, which has less detail."""
        variants = text, self.tokenizer.preprocess(text)
        return {compute_fingerprint(canonicalize_text(variant)) for variant in variants}

    def _detect_conflicts(self, texts: list[str]) -> BoolArray:
        """Return whether each text is indistinguishable from corrections with both labels."""
        if not self.adapter or not (conflicts := self.adapter.review_fingerprints):
            return np.zeros(len(texts), bool)
        return np.array([bool(conflicts & self.compute_fingerprints(text)) for text in texts], bool)

    def _run_chunk(self, texts: list[str]) -> ModelOutput:
        text_indices: list[int] = []

        # A generator lets the model run on the first windows while later texts are tokenized.
        def generate_windows() -> Iterator[list[int]]:
            for text_index, text in enumerate(texts):
                if tokens := self.tokenizer.encode(text):
                    for window in self.tokenizer.split_windows(tokens):
                        text_indices.append(text_index)
                        yield window

        windows, classes = generate_windows(), self.manifest.classes
        if self.early_exit_model and self.manifest.exit_thresholds:
            window_logits = run_cascade(windows, self.model, self.early_exit_model, self.manifest)
        else:
            window_logits = self.model.compute_logits(windows)
        base_margins, logits = pool_windows(window_logits, text_indices, len(texts), classes)
        return ModelOutput(self._apply_adapter(texts, base_margins), logits)

    def _apply_adapter(self, texts: list[str], base_margins: FloatArray) -> FloatArray:
        return self.adapter.adjust_margins(texts, base_margins) if self.adapter else base_margins

    def _detect_out_of_distribution(self, texts: list[str]) -> BoolArray:
        """Return whether each text exceeds `max_oov_rate` and is not covered by the adapter."""
        if (max_oov_rate := self.policy.max_oov_rate) is None:
            return np.zeros(len(texts), bool)
        oov_rates = np.array([compute_oov_rate(text, self.known_words) for text in texts])
        is_outlier: BoolArray = oov_rates > max_oov_rate
        if self.adapter:
            indices = np.flatnonzero(is_outlier)
            coverage = self.adapter.compute_ngram_coverage([texts[index] for index in indices])
            is_outlier[indices] = coverage < MIN_ADAPTER_COVERAGE
        return is_outlier


def _split_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    if isinstance(texts, str):
        raise SpamsiftError("texts must be a list of str, not a str; use classify for one message")
    _reject_table(texts, "texts")
    return map(list, batched(texts, CHUNK_SIZE, strict=False))


def _reject_table(values: object, parameter_name: str) -> None:
    """Iterating over a mapping or a DataFrame yields its keys, not its values."""
    if isinstance(values, Mapping) or hasattr(type(values), "columns"):
        raise SpamsiftError(
            f"{parameter_name} must be a list of str, not a {type(values).__name__}; pass one "
            "column, such as table['name']"
        )


def _is_missing_value(value: object) -> bool:
    """Return whether `value` is NaN or `pandas.NA`, without importing pandas."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is getattr(sys.modules.get("pandas"), "NA", None)


def _validate_senders(senders: Iterable[str | None] | None, text_count: int) -> list[str | None]:
    if senders is None:
        return [None] * text_count
    _reject_table(senders, "senders")
    sender_list = [None if _is_missing_value(sender) else sender for sender in senders]
    has_valid_types = all(isinstance(sender, str | None) for sender in sender_list)
    if isinstance(senders, str) or not has_valid_types or len(sender_list) != text_count:
        raise SpamsiftError(
            f"senders must have a sender for each message; pass a list of {text_count:,} values, "
            "each a str or None"
        )
    return sender_list
