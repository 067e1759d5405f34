"""The state behind the routes: the current classifiers, their queues and the decision log."""

import asyncio
import ctypes
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from fastapi import HTTPException

from spamsift.inference.attribution import select_salient_words
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import Verdict
from spamsift.server import metrics
from spamsift.server.cost import estimate_cost
from spamsift.server.decision_log import DecisionLog
from spamsift.server.request_body import make_validation_error
from spamsift.server.scheduler import RequestScheduler
from spamsift.server.time_slicing import enable_time_slicing
from spamsift.text.domains import find_link_domains
from spamsift.text.tokenizer import get_length_error

logger = logging.getLogger(__name__)

# The maximum cost of each queue but the last. The first queue fits one typical SMS.
CLASSIFY_COST_BOUNDARIES = (200, 800, 6_000, 50_000, 400_000)
EXPLAIN_COST_BOUNDARIES = (200, 800)
_WARMUP_TEXT = "Préload the lazy dependencies: https://example.com"


class Classifiers(NamedTuple):
    primary: Classifier
    shadow: Classifier | None = None


class InboundMessage(NamedTuple):
    text: str
    sender: str | None = None
    id: str | int | None = None


class Decision(NamedTuple):
    message: InboundMessage
    verdict: Verdict
    domains: list[str]
    model_name: str

    def to_prediction(self) -> dict[str, Any]:
        id_field = {} if self.message.id is None else {"id": self.message.id}
        return {**id_field, **self.verdict._asdict(), "domains": self.domains}


class Service:
    """Each batch reads `classifiers` once, so a reload never affects a running batch."""

    def __init__(
        self, load_classifiers: Callable[[], Classifiers], decision_log: DecisionLog | None = None
    ) -> None:
        self._load_classifiers, self._decision_log = load_classifiers, decision_log
        self.classifiers = _prepare_classifiers(load_classifiers())
        self._scheduler = RequestScheduler(
            "classify", self._classify_batch, CLASSIFY_COST_BOUNDARIES
        )
        self._explain_scheduler = RequestScheduler(
            "explain", self._explain_batch, EXPLAIN_COST_BOUNDARIES
        )
        self._shadow_scheduler = RequestScheduler("shadow", self._score_shadow_batch, ())
        self._shadow_tasks: set[asyncio.Task[None]] = set()  # the event loop holds weak references

    def reload_files(self) -> None:
        """Reopen the log and reload the classifiers. Whichever fails keeps its previous state."""
        if self._decision_log:
            try:
                self._decision_log.reopen_file()
            except OSError as error:
                logger.error(f"Cannot reopen the log, so the previous file stays open: {error}")
        try:
            self.classifiers = _prepare_classifiers(self._load_classifiers())
        except Exception as error:  # no content of a file may stop the service
            metrics.RELOADS.labels("failure").inc()
            logger.error(f"Reload failed, keeping the previous checkpoint and rules: {error}")
        else:
            metrics.RELOADS.labels("success").inc()
            logger.info(f"Reloaded; serving {self.classifiers.primary.name}")
        # glibc otherwise retains the memory of the previous models in per-thread arenas.
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            malloc_trim(0)

    async def classify_messages(self, messages: list[InboundMessage]) -> list[Decision]:
        cost = _validate_and_estimate_cost(messages)
        decisions = await self._scheduler.submit_job(messages, cost)
        if self.classifiers.shadow:
            task = asyncio.create_task(self._submit_shadow_job(decisions, cost))
            self._shadow_tasks.add(task)
            task.add_done_callback(self._shadow_tasks.discard)
        return decisions

    async def explain_message(self, message: InboundMessage) -> dict[str, Any]:
        cost = _validate_and_estimate_cost([message])
        return (await self._explain_scheduler.submit_job([message], cost))[0]

    def _classify_batch(self, messages: list[InboundMessage]) -> list[Decision]:
        decisions = _build_decisions(self.classifiers.primary, messages)
        if self._decision_log:
            self._decision_log.write_records(
                {**message._asdict(), **verdict._asdict(), "model": model_name}
                for message, verdict, _, model_name in decisions
            )
        return decisions

    def _explain_batch(self, messages: list[InboundMessage]) -> list[dict[str, Any]]:
        classifier, responses = self.classifiers.primary, []
        for decision in _build_decisions(classifier, messages):
            words = classifier.explain(decision.message.text)
            salient_words = select_salient_words(words, decision.verdict.spam_probability)
            explanation = [{**word._asdict(), "notable": word in salient_words} for word in words]
            responses.append(
                {"model": classifier.name, **decision.to_prediction(), "explanation": explanation}
            )
        return responses

    async def _submit_shadow_job(self, decisions: list[Decision], cost: int) -> None:
        try:
            await self._shadow_scheduler.submit_job(decisions, cost)
        except HTTPException:  # the shadow queue is full
            metrics.SHADOW_MESSAGES.labels("skipped").inc(len(decisions))

    def _score_shadow_batch(self, decisions: list[Decision]) -> list[Verdict]:
        assert self.classifiers.shadow is not None
        verdicts = _examine_messages(
            self.classifiers.shadow, [decision.message for decision in decisions]
        )
        for decision, verdict in zip(decisions, verdicts, strict=True):
            metrics.SHADOW_DISAGREEMENTS.labels("label").inc(
                verdict.label != decision.verdict.label
            )
            metrics.SHADOW_DISAGREEMENTS.labels("action").inc(
                verdict.action != decision.verdict.action
            )
        metrics.SHADOW_MESSAGES.labels("scored").inc(len(verdicts))
        return verdicts


def _prepare_classifiers(classifiers: Classifiers) -> Classifiers:
    """Enable time slicing, and load all lazy state, so that no request reads a checkpoint file."""
    prepared = Classifiers(*map(enable_time_slicing, filter(None, classifiers)))
    for classifier in filter(None, prepared):
        if classifier.policy.max_oov_rate is not None:
            _ = classifier.known_words
        classifier.examine(_WARMUP_TEXT)
    find_link_domains(_WARMUP_TEXT)
    return prepared


def _validate_and_estimate_cost(messages: list[InboundMessage]) -> int:
    for index, message in enumerate(messages):
        if length_error := get_length_error(message.text):
            raise make_validation_error(f"text {index}: {length_error}")
    # Senders count because the cost also bounds the memory of a queue.
    sender_length = sum(len(message.sender or "") for message in messages)
    return estimate_cost([message.text for message in messages]) + sender_length


def _examine_messages(classifier: Classifier, messages: list[InboundMessage]) -> list[Verdict]:
    texts = [message.text for message in messages]
    return classifier.examine_many(texts, [message.sender for message in messages])


def _build_decisions(classifier: Classifier, messages: list[InboundMessage]) -> list[Decision]:
    verdicts = _examine_messages(classifier, messages)
    metrics.record_verdicts(verdicts)
    return [
        Decision(message, verdict, find_link_domains(message.text), classifier.name)
        for message, verdict in zip(messages, verdicts, strict=True)
    ]
