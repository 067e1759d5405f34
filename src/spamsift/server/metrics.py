"""Prometheus metrics. No label value comes from client input."""

import collections
import time
from collections.abc import Iterable
from http import HTTPStatus

from prometheus_client import Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spamsift.inference.decision import Verdict

CLASSIFIED_MESSAGES = Counter("spamsift_messages", "Messages classified.", ["label", "action"])
REQUEST_LATENCY = Histogram(
    "spamsift_request_seconds",
    "Latency from the request headers to the end of the response.",
    ["route", "status"],
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120),
)
QUEUED_REQUESTS = Gauge("spamsift_queue_requests", "Requests queued for inference.", ["lane"])
QUEUE_BACKLOG_SECONDS = Gauge("spamsift_queue_seconds", "Estimated queue backlog.", ["lane"])
OPEN_CONNECTIONS = Gauge("spamsift_connections", "Open connections.")
DROPPED_CONNECTIONS = Counter(
    "spamsift_dropped_connections", "Connections closed for exceeding a limit.", ["limit"]
)
RELOADS = Counter("spamsift_reloads", "Reloads of the checkpoints and rules.", ["result"])
LOG_ERRORS = Counter("spamsift_log_errors", "Decisions that could not be written to the log.")
SHADOW_MESSAGES = Counter(
    "spamsift_shadow_messages", "Messages submitted to the shadow checkpoint.", ["result"]
)
SHADOW_DISAGREEMENTS = Counter(
    "spamsift_shadow_disagreements", "Shadow verdicts that differ from the response.", ["field"]
)

# Every series is initialized to zero: rate() misses the first increment of a new series.
_MESSAGE_COUNTERS = {
    (label, action): CLASSIFIED_MESSAGES.labels(label, action)
    for label, actions in (("ham", ("allow", "review")), ("spam", ("review", "block")))
    for action in actions
}
for _counter, _label_values in (
    (RELOADS, ("success", "failure")),
    (SHADOW_MESSAGES, ("scored", "skipped")),
    (SHADOW_DISAGREEMENTS, ("label", "action")),
):
    for _label_value in _label_values:
        _counter.labels(_label_value)


def record_verdicts(verdicts: Iterable[Verdict]) -> None:
    counts = collections.Counter((verdict.label, verdict.action) for verdict in verdicts)
    for label_values, message_count in counts.items():
        _MESSAGE_COUNTERS[label_values].inc(message_count)


class LatencyMiddleware:
    """Records the route, status code and latency of each request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status_code = time.perf_counter(), HTTPStatus.INTERNAL_SERVER_ERROR.value

        async def send_and_capture_status(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            await self.app(scope, receive, send_and_capture_status)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                REQUEST_LATENCY.labels(route, status_code).observe(time.perf_counter() - start_time)
