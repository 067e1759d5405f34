"""Compare a model with a baseline on the same rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spamsift.data.message import Message
from spamsift.evaluation.evaluate import EvaluationResult, evaluate_messages
from spamsift.evaluation.metrics import compute_mcnemar_p_value
from spamsift.inference.classifier import Classifier


@dataclass(frozen=True)
class ModelComparison:
    result: EvaluationResult
    baseline_result: EvaluationResult

    @cached_property
    def changed_messages(self) -> dict[str, list[Message]]:
        """The primary rows that are correct only in `result` (fixed) or the baseline (broken)."""
        result = self.result.select_primary_rows()
        baseline_verdicts = self.baseline_result.select_primary_rows().verdicts
        changed_messages: dict[str, list[Message]] = {"fixed": [], "broken": []}
        for message, verdict, baseline_verdict in zip(
            result.messages, result.verdicts, baseline_verdicts, strict=True
        ):
            if verdict.label != baseline_verdict.label:
                is_fixed = verdict.label == message.label
                changed_messages["fixed" if is_fixed else "broken"].append(message)
        return changed_messages

    @property
    def p_value(self) -> float:
        return compute_mcnemar_p_value(*map(len, self.changed_messages.values()))

    def to_json(self) -> dict[str, Any]:
        changed_counts = {name: len(messages) for name, messages in self.changed_messages.items()}
        significance = {"changed": changed_counts, "p_value": self.p_value}
        baseline_fields = self.baseline_result.to_json() | {"seen": self.result.excluded_count}
        return self.result.to_json() | {"against": baseline_fields | significance} | significance


def compare_models(
    result: EvaluationResult, baseline: Classifier
) -> tuple[ModelComparison, ModelComparison | None]:
    """Compare on the rows of `result`, and also with its repeated rows added if it has any.

    Unseen rows measure generalization, and understate the gain on traffic that repeats templates.
    """
    baseline_result = evaluate_messages(baseline, result.messages)
    comparison = ModelComparison(result, baseline_result)
    if not result.repeated_messages:
        return comparison, None
    return comparison, ModelComparison(
        result.add_messages(result.repeated_messages),
        baseline_result.add_messages(result.repeated_messages),
    )
