"""Reloading, the decision log, the shadow checkpoint and feedback."""

import itertools
import resource
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from helpers import (
    HAM_TEXT,
    REPOSITORY_ROOT,
    SPAM_TEXT,
    assert_cli_error,
    make_labeled_rows,
    parse_json_lines,
    read_csv,
)

from spamsift import Classifier
from spamsift.server.decision_log import DecisionLog

CHECKPOINT_DIRECTORY = REPOSITORY_ROOT / "tests/released/format2/checkpoint"
LOG_FIELDS = ["time", "id", "label", "spam_probability", "kind", "action", "rule", "model"]


def read_log(path="log.jsonl"):
    return parse_json_lines(Path(path).read_text())


def post_feedback(url, text, label, **options):
    return requests.post(f"{url}/feedback", json={"text": text, "label": label}, **options)


def test_reload_under_load_drops_no_request_and_survives_invalid_files(start_server):
    rules_path, stop_event = Path("rules.toml"), threading.Event()
    rules_path.write_text("block.patterns = ['dinner|0']")
    shutil.copytree(CHECKPOINT_DIRECTORY, "model")

    def send_requests():
        actions = set()
        while not stop_event.is_set():
            actions.add(server.classify_text(HAM_TEXT)["action"])
        return actions

    with (
        start_server("--checkpoint", "model", "--rules", rules_path) as server,
        ThreadPoolExecutor() as executor,
    ):
        expected = server.classify_text(SPAM_TEXT)
        futures = [executor.submit(send_requests) for _ in range(2)]
        try:
            rules_path.write_text("block.patterns = ['dinner|1']")
            assert "Reloaded" in server.reload_files()
            rules_path.write_text("block.patterns = ['(']")
            assert "rules.toml, line 1" in server.reload_files()
            rules_path.write_text("block.patterns = ['dinner|2']")
            for path in Path("model").iterdir():
                path.write_bytes(b"")
            assert "keeping the previous" in server.reload_files()
            assert server.classify_text(HAM_TEXT)["rule"] == "block pattern dinner|1"
            assert server.classify_text(SPAM_TEXT) == expected
        finally:
            stop_event.set()
        assert [future.result() for future in futures] == [{"block"}] * 2
        assert server.sum_samples("spamsift_reloads_total", result="failure") == 2


def test_log_omits_text_and_is_reopened_on_sighup(start_server):
    with start_server("--checkpoint", CHECKPOINT_DIRECTORY, "--log", "log.jsonl") as server:
        prediction = server.classify_text(HAM_TEXT, id="first", sender="Ann")
        Path("log.jsonl").rename("rotated.jsonl")
        server.reload_files()
        server.classify_text(HAM_TEXT)
    [record] = read_log("rotated.jsonl")
    assert list(record) == LOG_FIELDS
    assert all(record[name] == prediction[name] for name in LOG_FIELDS[1:])
    assert [record["id"] for record in read_log()] == [None]
    assert Path("log.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires prlimit")
def test_failed_writes_leave_valid_files_and_do_not_stop_classification(start_server):
    options = ["--log", "log.jsonl", "--log-text", "--feedback", "labels.csv"]
    with start_server("--checkpoint", CHECKPOINT_DIRECTORY, *options) as server:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        for text in ("first\n", "long " * 300, "long " * 300, "last"):
            server.classify_text(text, sender="Ann")
        assert b"Cannot write to log.jsonl" in server.process.stdout.readline()
        assert server.sum_samples("spamsift_log_errors_total") == 2
        assert post_feedback(server.url, "long " * 300, "ham").status_code == 503
    assert [(record["text"], record["sender"]) for record in read_log()] == [
        ("first\n", "Ann"),
        ("last", "Ann"),
    ]
    assert read_csv("labels.csv") == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [('{}\n{"time": "20', "{}\n"), ('{"ti', ""), ("{}\n", "{}\n"), ("other text", "other text\n")],
)
def test_opening_the_log_removes_only_a_truncated_record(content, expected):
    Path("log.jsonl").write_text(content)
    DecisionLog(Path("log.jsonl"), include_text=False)
    assert Path("log.jsonl").read_text() == expected


def test_shadow_counts_disagreements_and_changes_no_response(start_server):
    texts = [text for _, text in make_labeled_rows(5, 5)] + ["Your parcel is held: pay at a.top/x"]
    expected = Classifier.load("builtin").examine_many(texts)
    shadow_verdicts = Classifier.load(CHECKPOINT_DIRECTORY).examine_many(texts)
    with start_server("--shadow", CHECKPOINT_DIRECTORY) as server:
        assert [server.classify_text(text)["action"] for text in texts] == [
            verdict.action for verdict in expected
        ]
        deadline = time.monotonic() + 60
        while server.sum_samples("spamsift_shadow_messages_total", result="scored") < len(texts):
            assert time.monotonic() < deadline
        counts = {
            field: server.sum_samples("spamsift_shadow_disagreements_total", field=field)
            for field in ("label", "action")
        }
    pairs = list(zip(expected, shadow_verdicts, strict=True))
    assert counts["label"] == sum(first.label != second.label for first, second in pairs)
    assert counts["action"] == sum(first.action != second.action for first, second in pairs) > 0


@pytest.mark.slow
def test_feedback_training_and_sighup_correct_a_verdict(start_server, run_cli):
    text = "URGENT! You have won a £900 prize. To claim call 09061701461 now"
    Path("current").symlink_to(Classifier.load("builtin").directory)
    with start_server("--checkpoint", "current", "--feedback", "labels.csv") as server:
        assert post_feedback(server.url, text, "ham").ok
        assert server.classify_text(text)["label"] == "spam"
        result = run_cli("train", "--from", "current", "--data", "labels.csv", "--out", "corrected")
        assert result.returncode == 0, result.stderr
        Path("current").unlink()
        Path("current").symlink_to("corrected")
        assert "serving corrected" in server.reload_files()
        assert server.classify_text(text)["label"] == "ham"


def test_acknowledged_feedback_and_decisions_survive_sigkill(start_server):
    acknowledged_texts = []

    def send_requests(client_index):
        with suppress(requests.RequestException):
            for index in itertools.count():
                text = f'client {client_index}, "message"\n{index}'
                server.classify_text(text, id=text)
                post_feedback(server.url, text, "spam").raise_for_status()
                acknowledged_texts.append(text)

    options = ["--log", "log.jsonl", "--feedback", "labels.csv"]
    with (
        start_server("--checkpoint", CHECKPOINT_DIRECTORY, *options) as server,
        ThreadPoolExecutor(4) as executor,
    ):
        futures = [executor.submit(send_requests, index) for index in range(4)]
        while len(acknowledged_texts) < 20 and not futures[0].done():
            time.sleep(0.01)
        server.process.kill()
    assert len(acknowledged_texts) >= 20
    assert set(acknowledged_texts) <= {row["text"] for row in read_csv("labels.csv")}
    assert set(acknowledged_texts) <= {record["id"] for record in read_log()}
    assert Path("labels.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "label", "headers", "expected_status"),
    [
        (" ", "ham", {}, 422),
        ("z" * 50_001, "ham", {}, 422),
        ("hi", "junk", {}, 422),
        ("hi", "ham", {"Sec-Fetch-Site": "cross-site"}, 403),
    ],
    ids=["blank", "long", "label", "cross_site"],
)
def test_invalid_feedback_is_rejected(
    authenticated_server_url, text, label, headers, expected_status
):
    headers = headers | {"Authorization": "Bearer test-token"}
    response = post_feedback(authenticated_server_url, text, label, headers=headers)
    assert response.status_code == expected_status


@pytest.mark.parametrize(
    ("arguments", "expected_substring"),
    [
        ("--log-text", "--log FILE"),
        ("--log labels.csv --feedback labels.csv", "another"),
        ("--feedback labels.txt", ".csv"),
        ("--shadow missing", "missing"),
    ],
)
def test_invalid_options_prevent_startup(server, run_cli, arguments, expected_substring):
    assert_cli_error(
        run_cli("serve", "--port", server.port, *arguments.split()), expected_substring
    )
