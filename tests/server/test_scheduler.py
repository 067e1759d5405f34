import asyncio
import threading
import time

import pytest
from fastapi import HTTPException
from hypothesis import example, given
from hypothesis import strategies as st

from spamsift import Classifier
from spamsift.server import scheduler as scheduler_module
from spamsift.server.cost import estimate_cost
from spamsift.server.scheduler import RequestScheduler

TOKENIZER = Classifier.load("builtin").tokenizer
EXPANDING_TEXTS = ["\ufdfa", "&#xfdfa;", "&amp;#65018;", "㌖", "각", "\ud83d", "7", " "]


@given(st.lists(st.sampled_from(EXPANDING_TEXTS) | st.characters(), max_size=40).map("".join))
@example("\ufdfa" * 20)
@example("&#xfdfa;" * 20)
def test_cost_is_an_upper_bound_on_token_count(text):
    assert len(TOKENIZER.encode(text)) <= estimate_cost([text])


def run_with_blocked_job(run_scenario, blocked_cost):
    """Await `run_scenario(scheduler)` while a job blocks its queue. Return the execution order."""
    execution_order, unblock_event = [], threading.Event()

    def handle_batch(items):
        if "blocked" in items:
            unblock_event.wait(5)
        execution_order.extend(items)
        return [item.upper() for item in items]

    async def main():
        scheduler = RequestScheduler("test", handle_batch, [1_000])
        blocked_task = asyncio.create_task(scheduler.submit_job(["blocked"], blocked_cost))
        await asyncio.sleep(0.01)
        try:
            pending_tasks = await run_scenario(scheduler) or []
        finally:
            unblock_event.set()
        await asyncio.gather(blocked_task, *pending_tasks)
        assert await scheduler.submit_job(["last"], blocked_cost) == ["LAST"]

    asyncio.run(main())
    return execution_order[:-1]


def test_full_queue_rejects_jobs_and_does_not_block_other_queues():
    async def run_scenario(scheduler):
        with pytest.raises(HTTPException) as error:
            await scheduler.submit_job(["long"], 2_000)
        assert (error.value.status_code, error.value.headers) == (503, {"Retry-After": "1"})
        assert await scheduler.submit_job(["a", "b"], 50) == ["A", "B"]

    assert run_with_blocked_job(run_scenario, 10**8) == ["a", "b", "blocked"]


def test_low_cost_jobs_run_first_within_a_queue():
    async def run_scenario(scheduler):
        jobs = [(["high"], 1_000)] * 3 + [(["low"], 10)]
        tasks = [asyncio.create_task(scheduler.submit_job(*job)) for job in jobs]
        await asyncio.sleep(0)
        return tasks

    assert run_with_blocked_job(run_scenario, 10) == ["blocked", "low", *["high"] * 3]


def test_low_cost_jobs_do_not_starve_a_high_cost_job(monkeypatch):
    monkeypatch.setattr(scheduler_module, "BASE_BATCH_SECONDS", 0)  # one job per batch
    execution_order = []

    async def main():
        scheduler = RequestScheduler(
            "test", lambda items: execution_order.extend(items) or items, []
        )

        async def run_client():
            for _ in range(100):
                await scheduler.submit_job(["low"], 10)

        await asyncio.gather(scheduler.submit_job(["high"], 200), *(run_client() for _ in range(4)))

    asyncio.run(main())
    assert 0 < execution_order.index("high") < 50


@pytest.mark.parametrize(("seconds_per_item", "expect_rejection"), [(0, False), (0.1, True)])
def test_admission_limit_adapts_to_model_speed(monkeypatch, seconds_per_item, expect_rejection):
    monkeypatch.setattr(scheduler_module, "MAX_BACKLOG_SECONDS", 0.3)

    def handle_batch(items):
        time.sleep(seconds_per_item * len(items))
        return items

    async def main():
        scheduler = RequestScheduler("test", handle_batch, [])
        await scheduler.submit_job(["warmup"], 100)
        jobs = [scheduler.submit_job([index], 100) for index in range(8)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    results = asyncio.run(main())
    assert results[0] == [0]
    assert isinstance(results[-1], HTTPException) == expect_rejection


def test_exception_propagates_to_its_request_and_queue_recovers():
    async def main():
        scheduler = RequestScheduler("test", lambda items: [1 / item for item in items], [])
        with pytest.raises(ZeroDivisionError):
            await scheduler.submit_job([0], 10)
        assert await scheduler.submit_job([2], 10) == [0.5]

    asyncio.run(main())
