"""Share a model between long requests in round-robin time slices.

Otherwise each long request starts one thread per CPU. With that oversubscription, the thread that
holds the GIL is often descheduled, and a short request waits for it repeatedly.
"""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from spamsift.arrays import FloatArray
from spamsift.inference.classifier import Classifier
from spamsift.inference.onnx_model import BATCH_TOKENS, CPU_COUNT, LogitModel

TIME_SLICE_SECONDS = 0.25
MIN_SLICE_TOKENS = BATCH_TOKENS * CPU_COUNT  # a smaller slice leaves a CPU idle


def enable_time_slicing(classifier: Classifier) -> Classifier:
    """Return a copy of `classifier` with both of its models wrapped in `TimeSlicedModel`."""
    early_exit_model = classifier.early_exit_model
    return classifier.with_model(
        TimeSlicedModel(classifier.model),
        None if early_exit_model is None else TimeSlicedModel(early_exit_model),
    )


class TimeSlicedModel:
    """A `LogitModel` that runs one slice at a time. Inputs smaller than a batch skip the queue."""

    def __init__(self, model: LogitModel) -> None:
        self._model = model
        self._executor = ThreadPoolExecutor(1, "time-slice")  # FIFO, unlike a lock
        self._tokens_per_slice = MIN_SLICE_TOKENS

    def compute_logits(self, windows: Iterable[list[int]]) -> FloatArray:
        remaining_windows = iter(windows)
        first_batch = list(_take_windows(remaining_windows, BATCH_TOKENS))
        if sum(map(len, first_batch)) < BATCH_TOKENS:  # the input is exhausted
            return self._model.compute_logits(first_batch)
        remaining_windows, slice_logits = chain(first_batch, remaining_windows), []
        for window in remaining_windows:
            future = self._executor.submit(self._run_slice, chain([window], remaining_windows))
            slice_logits.append(future.result())
        return np.concatenate(slice_logits)

    def _run_slice(self, windows: Iterator[list[int]]) -> FloatArray:
        start_time, token_count = time.perf_counter(), 0

        def iterate_slice_windows() -> Iterator[list[int]]:
            nonlocal token_count
            for window in _take_windows(windows, self._tokens_per_slice):
                token_count += len(window)
                yield window

        logits = self._model.compute_logits(iterate_slice_windows())
        tokens_per_second = token_count / (time.perf_counter() - start_time)
        self._tokens_per_slice = max(MIN_SLICE_TOKENS, int(tokens_per_second * TIME_SLICE_SECONDS))
        return logits


def _take_windows(windows: Iterator[list[int]], token_budget: int) -> Iterator[list[int]]:
    """Yield from `windows` until their total length reaches `token_budget`."""
    for window in windows:
        yield window
        token_budget -= len(window)
        if token_budget <= 0:
            return
