import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import HAM_TEXT, make_labeled_rows

from spamsift import Classifier
from spamsift.server import time_slicing
from spamsift.server.time_slicing import MIN_SLICE_TOKENS, TimeSlicedModel, enable_time_slicing


@pytest.fixture(autouse=True)
def minimum_slice_size(monkeypatch):
    monkeypatch.setattr(time_slicing, "TIME_SLICE_SECONDS", 0)


@pytest.mark.parametrize("use_early_exit", [False, True])
@pytest.mark.parametrize("row_count", [0, 1, 110, 700])
def test_time_slicing_preserves_scores(row_count, use_early_exit):
    classifier = Classifier.load("builtin")
    if not use_early_exit:  # the early exit decides most of these rows without the full model
        classifier = classifier.with_model(classifier.model, None)
    texts = [text for _, text in make_labeled_rows(row_count, 0)] + ["", f"{HAM_TEXT} " * row_count]
    actual = enable_time_slicing(classifier).compute_log_odds(texts)
    assert actual == pytest.approx(classifier.compute_log_odds(texts), abs=1e-4)


def test_long_requests_alternate_and_short_requests_skip_the_queue():
    request_ids, started_event = [], threading.Event()

    class SlowModel:
        """Records the request id, which is the first token, at the start and end of each call."""

        def compute_logits(self, windows):
            first_tokens = [window[:1] for window in windows]
            request_ids.append(first_tokens[0][0])
            started_event.set()
            time.sleep(0.1 if len(first_tokens) > 1 else 0)
            request_ids.append(first_tokens[0][0])
            return np.array(first_tokens)

    model, window_count = TimeSlicedModel(SlowModel()), 3 * MIN_SLICE_TOKENS // 128  # 3 slices
    with ThreadPoolExecutor(2) as executor:
        for request_id in (1, 2):
            executor.submit(model.compute_logits, [[request_id] * 128] * window_count)
        assert started_event.wait(10)
        model.compute_logits([[0] * 20])
    first_id, second_id = request_ids[0], 3 - request_ids[0]
    assert request_ids[:4] == [first_id, 0, 0, first_id]
    assert request_ids[4:] == [second_id, second_id, first_id, first_id] * 2 + [second_id] * 2
