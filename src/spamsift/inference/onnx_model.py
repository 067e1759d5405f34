"""Run an exported model in ONNX Runtime, in length-bucketed batches on all CPUs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import onnxruntime

from spamsift.arrays import FloatArray
from spamsift.checkpoint.manifest import make_corrupt_file_error
from spamsift.checkpoint.paths import WEIGHTS_FILE
from spamsift.inference.cpu_count import get_cpu_count

BATCH_TOKENS = 1024  # small enough for a batch to fit in one core's cache
PAD_TO_MULTIPLE_OF = 2
CPU_COUNT = get_cpu_count()


class LogitModel(Protocol):
    def compute_logits(self, windows: Iterable[list[int]]) -> FloatArray:
        """Return the logits at the last token of each window, with shape (windows, classes)."""


class _Batch(NamedTuple):
    window_indices: list[int]
    tokens: list[int]  # the concatenated windows, all padded to the same length


class OnnxModel:
    def __init__(self, path: Path, pad_id: int) -> None:
        self.pad_id = pad_id
        options = onnxruntime.SessionOptions()
        # One batch per core scales better than one batch split across all cores.
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it assumes a fixed input shape
        options.log_severity_level = 4
        try:
            # Given a path, ONNX Runtime rejects symlinked weights, and memory-maps the others, so
            # that overwriting the file changes the scores or raises SIGBUS.
            graph = path.read_bytes()
            if WEIGHTS_FILE.encode() in graph:
                # The session reads this buffer for its whole lifetime.
                self._weights = np.fromfile(path.with_name(WEIGHTS_FILE), np.uint8)
                options.add_session_config_entry(
                    "session.use_external_initializer_file_buffers_directly", "1"
                )
                options.add_external_initializers_from_files_in_memory(
                    [WEIGHTS_FILE], [self._weights], [len(self._weights)]
                )
            self.session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's exceptions have no other common base class
            raise make_corrupt_file_error(path) from error
        self.class_count: int = self.session.get_outputs()[0].shape[-1]

    def compute_logits(self, windows: Iterable[list[int]]) -> FloatArray:
        batches = _build_batches(windows, self.pad_id)
        first_batches = list(islice(batches, 2))
        if len(first_batches) == 1:  # avoid the thread startup cost
            return self._run_batch(first_batches[0])[1]
        # Workers run full batches while this thread consumes, and so tokenizes, later windows.
        executor = ThreadPoolExecutor(CPU_COUNT)
        try:
            results = list(executor.map(self._run_batch, chain(first_batches, batches)))
        finally:
            executor.shutdown(cancel_futures=True)  # an exception must not wait for queued batches
        logits = np.empty((sum(len(indices) for indices, _ in results), self.class_count))
        for window_indices, batch_logits in results:
            logits[window_indices] = batch_logits
        return logits

    def _run_batch(self, batch: _Batch) -> tuple[list[int], FloatArray]:
        tokens = np.array(batch.tokens, np.int64).reshape(len(batch.window_indices), -1)
        logits = self.session.run(None, {"tokens": tokens})[0]
        return batch.window_indices, logits.astype(np.float64)


def _build_batches(windows: Iterable[list[int]], pad_id: int) -> Iterator[_Batch]:
    """Batch by padded length. Padding depends only on the window, so its logits do too."""
    pending_batches: dict[int, _Batch] = defaultdict(lambda: _Batch([], []))
    for window_index, window in enumerate(windows):
        pad_count = -len(window) % PAD_TO_MULTIPLE_OF
        padded_length = len(window) + pad_count
        window_indices, tokens = pending_batches[padded_length]
        window_indices.append(window_index)
        tokens += window + [pad_id] * pad_count
        if len(tokens) + padded_length > BATCH_TOKENS:
            yield pending_batches.pop(padded_length)
    yield from pending_batches.values()
