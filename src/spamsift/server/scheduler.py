"""Run inference off the event loop, without head-of-line blocking.

Requests are routed to queues by estimated cost. Each queue has its own thread and measures its
own throughput, so its limits adapt to the model's speed.
"""

import asyncio
import heapq
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus

from fastapi import HTTPException

from spamsift.server.metrics import QUEUE_BACKLOG_SECONDS, QUEUED_REQUESTS

type BatchHandler[Item, Result] = Callable[[list[Item]], list[Result]]  # one result per item

BASE_BATCH_SECONDS = 0.05  # a new job waits for the running batch; doubles with each queue
MAX_BACKLOG_SECONDS = 30
MAX_BACKLOG_COST = 4_000_000  # per queue; bounds memory use when the model is fast
INITIAL_SECONDS_PER_COST = 2e-5  # until the first batch is measured
SMOOTHING_FACTOR = 0.75  # weight of the last batch in the moving average of seconds per cost


def make_overload_error() -> HTTPException:
    detail = "the service is overloaded; retry, or send smaller requests"
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail, {"Retry-After": "1"})


@dataclass(order=True)
class Job[Item, Result]:
    virtual_finish_time: int
    cost: int = field(compare=False)
    items: list[Item] = field(compare=False)
    future: asyncio.Future[list[Result]] = field(compare=False)


class RequestScheduler[Item, Result]:
    """Routes each request to one of the queues that the ascending `cost_boundaries` delimit."""

    def __init__(
        self, name: str, handle_batch: BatchHandler[Item, Result], cost_boundaries: Sequence[int]
    ) -> None:
        self._cost_boundaries = cost_boundaries
        self._queues = [
            BatchQueue(f"{name}-{index}", handle_batch, BASE_BATCH_SECONDS * 2**index)
            for index in range(len(cost_boundaries) + 1)
        ]

    async def submit_job(self, items: list[Item], cost: int) -> list[Result]:
        return await self._queues[bisect_left(self._cost_boundaries, cost)].submit_job(items, cost)


class BatchQueue[Item, Result]:
    """Batches pending jobs up to `batch_seconds` of estimated work, with no batching delay."""

    def __init__(
        self, name: str, handle_batch: BatchHandler[Item, Result], batch_seconds: float
    ) -> None:
        self._handle_batch, self._batch_seconds = handle_batch, batch_seconds
        self._executor = ThreadPoolExecutor(1, name)
        self._worker_task: asyncio.Task[None] | None = None
        self._pending_jobs: list[Job[Item, Result]] = []  # a min-heap
        self._backlog_cost = 0  # of pending and running jobs
        self._virtual_time = 0  # the total cost of completed jobs
        self._seconds_per_cost = INITIAL_SECONDS_PER_COST
        QUEUED_REQUESTS.labels(name).set_function(lambda: len(self._pending_jobs))
        QUEUE_BACKLOG_SECONDS.labels(name).set_function(self._estimate_backlog_seconds)

    async def submit_job(self, items: list[Item], cost: int) -> list[Result]:
        # The backlog excludes this job, so an idle queue admits a request of any cost.
        if (
            self._backlog_cost > MAX_BACKLOG_COST
            or self._estimate_backlog_seconds() > MAX_BACKLOG_SECONDS
        ):
            raise make_overload_error()
        # Fair queuing: low-cost jobs run first, and no job starves.
        virtual_finish_time = self._virtual_time + cost * (len(self._pending_jobs) + 1)
        future: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._pending_jobs, Job(virtual_finish_time, cost, items, future))
        self._backlog_cost += cost
        if self._worker_task is None or self._worker_task.done():
            self._worker_task = asyncio.create_task(self._drain_queue())
        return await future

    def _estimate_backlog_seconds(self) -> float:
        return self._backlog_cost * self._seconds_per_cost

    async def _drain_queue(self) -> None:
        while self._pending_jobs:
            jobs = [heapq.heappop(self._pending_jobs)]
            batch_cost, max_batch_cost = jobs[0].cost, self._batch_seconds / self._seconds_per_cost
            while self._pending_jobs and batch_cost + self._pending_jobs[0].cost <= max_batch_cost:
                jobs.append(heapq.heappop(self._pending_jobs))
                batch_cost += jobs[-1].cost
            start_time = time.perf_counter()
            await self._run_batch(jobs)
            measurement = (time.perf_counter() - start_time) / batch_cost
            self._seconds_per_cost += SMOOTHING_FACTOR * (measurement - self._seconds_per_cost)
            self._backlog_cost -= batch_cost
            self._virtual_time += batch_cost

    async def _run_batch(self, jobs: list[Job[Item, Result]]) -> None:
        items = [item for job in jobs for item in job.items]
        try:
            results = await asyncio.get_running_loop().run_in_executor(
                self._executor, self._handle_batch, items
            )
        except Exception as error:  # propagate it to every request in the batch
            for job in jobs:
                if not job.future.done():
                    job.future.set_exception(error)
            return
        offset = 0
        for job in jobs:
            if not job.future.done():
                job.future.set_result(results[offset : offset + len(job.items)])
            offset += len(job.items)
