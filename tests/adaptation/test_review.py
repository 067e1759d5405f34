import re
import signal
import stat
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Thread

import pytest
import requests
from helpers import (
    CLI_COMMAND,
    assert_cli_error,
    compute_accuracy,
    make_labeled_rows,
    make_oov_rows,
    read_csv,
    write_csv,
)
from playwright.sync_api import expect

from spamsift import Classifier, SpamsiftError
from spamsift.adaptation.active_learning import CandidatePool
from spamsift.adaptation.label_file import SAMPLE_FILE_COLUMNS, LabelFile
from spamsift.adaptation.review_corrections import CorrectionSession
from spamsift.adaptation.review_sample import SampleSession, draw_sample
from spamsift.adaptation.review_server import ReviewServer
from spamsift.adaptation.review_session import format_rate, lock_label_file
from spamsift.labels import Label

LABELS_BY_TEXT = {text: Label(label) for label, text in make_oov_rows(400)}
TEXTS = tuple(LABELS_BY_TEXT)
LABEL_FILE = LabelFile(Path("labels.csv"))
TIMEOUT_SECONDS = 600
FIT_TIMEOUT_MS = 1000 * TIMEOUT_SECONDS


@cache
def load_builtin_pool(texts):
    classifier = Classifier.load("builtin")
    return classifier, CandidatePool.from_texts(classifier, texts)


def create_session(texts=TEXTS):
    LABEL_FILE.create()
    return CorrectionSession(*load_builtin_pool(texts), LABEL_FILE, Path("out"))


def wait_for_state(session):
    while (state := session.get_state()).get("is_fitting"):
        session.fit_future.result()
    return state


def label_messages(session, message_count=1, labels_by_text=LABELS_BY_TEXT):
    for _ in range(message_count):
        message = wait_for_state(session)["message"]
        session.record_answer(message["id"], labels_by_text[message["text"]])
    return wait_for_state(session)


def undo_last_answer(session):
    session.undo_answer(session.get_state()["last_answer"]["id"])
    return wait_for_state(session)


def read_labels():
    return [row["label"] for row in read_csv(LABEL_FILE.path)]


@contextmanager
def start_server(session):
    with ReviewServer(0) as server:
        server.session, server.next_command = session, "spamsift next"
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@contextmanager
def start_review_process(*arguments):
    input_path = write_csv("input.csv", [(text,) for text in TEXTS[:100]], ["text"])

    def restore_sigint_handler():  # a shell starts background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*CLI_COMMAND, "review", "--input", input_path, "--checkpoint", "builtin", *arguments],
        preexec_fn=restore_sigint_handler,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            urls = (url for line in process.stderr for url in re.findall(r"http\S+", line))
            yield process, next(urls)
        finally:
            process.kill()


def post_labels(url, message_count):
    state, texts = requests.get(f"{url}/state").json(), []
    for _ in range(message_count):
        texts.append(state["message"]["text"])
        answer = {"id": state["message"]["id"], "label": LABELS_BY_TEXT[texts[-1]]}
        state = requests.post(f"{url}/answer", json=answer).json()
    return texts


@pytest.fixture(params=[360, 1280])
def page(browser, request):
    with browser.new_page(viewport={"width": request.param, "height": 640}) as page:
        yield page


def press_key(page, key):
    expect(page.locator('nav [aria-disabled="false"]').first).to_be_visible()
    page.keyboard.press(key)


def assert_page_is_intact(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search("undefined|NaN|null", page.inner_text("body"))


def test_session_refits_after_each_round_and_reports_convergence():
    session = create_session()
    assert not label_messages(session, 10)["has_converged"]
    state = label_messages(session, 40)
    assert [summary["label_count"] for summary in state["rounds"]] == [10, 20, 30, 40, 50]
    assert state["has_converged"]
    estimate = session.fit_result.error_estimate
    assert estimate.error_count < estimate.base_error_count < 12
    assert 12 <= estimate.sample_size < 25


def test_undo_and_change_refit_and_redo_adds_no_round():
    session = create_session()
    state = label_messages(session, 10)
    for _ in range(2):
        undone_state = undo_last_answer(session)
        assert "Labels in the fit: 9." in undone_state["summary"][0]
        assert undone_state["rounds"] == []
        assert label_messages(session) == state | {"message": session.get_state()["message"]}
    assert not state["has_converged"]

    oldest_entry, labels = session.list_labels()[-1], read_labels()
    new_label = Label.HAM if oldest_entry["label"] == Label.SPAM else Label.SPAM
    session.change_label(oldest_entry["id"], new_label)
    assert not wait_for_state(session)["has_converged"]
    assert read_labels() == [new_label, *labels[1:]]
    assert session.fit_result.derived.classifier.classify(oldest_entry["text"]).label == new_label


def test_resumed_session_keeps_estimate_and_describes_saved_checkpoint():
    session = create_session()
    label_messages(session, 7)
    session.record_answer(session.current_index, None)  # the second random sample
    label_messages(session, 9)
    session.finish()
    estimate, saved = session.fit_result.error_estimate, Classifier.load("out")
    assert estimate.sample_size >= 3

    pool = CandidatePool.from_texts(saved, TEXTS)
    session = CorrectionSession(saved, pool, LABEL_FILE, Path("out"))
    state = session.get_state()
    assert session.fit_result.error_estimate == estimate
    assert "changes 0 to spam and 0 to ham" in state["summary"][0]
    assert state["rounds"] == []

    label_messages(session, 3, dict.fromkeys(TEXTS, Label.SPAM))
    Path("out/notes.txt").write_text("mine")
    session.finish()
    was_spam, is_spam = (
        pool.compute_threshold_distances(classifier) > 0
        for classifier in (saved, Classifier.load("out"))
    )
    to_spam, to_ham = (
        pool.message_counts[mask].sum() for mask in (is_spam > was_spam, is_spam < was_spam)
    )
    assert to_spam > 0
    assert f"{to_spam} to spam and {to_ham} to ham" in session.get_state()["summary"][1]
    assert Path("out/notes.txt").read_text() == "mine"
    assert [path.name for path in Path().iterdir() if path.is_dir()] == ["out"]


def test_undo_removes_only_its_row_when_another_process_appends():
    original_content = b"note;text;label\nmine;hello there;ham\n"
    LABEL_FILE.path.write_bytes(original_content)
    session = create_session()
    message = session.get_state()["message"]
    label_messages(session)
    assert undo_last_answer(session)["message"] == message
    assert LABEL_FILE.path.read_bytes() == original_content
    session.record_answer(message["id"], Label.HAM)
    LABEL_FILE.append_label(message["text"], Label.SPAM)
    assert session.get_state()["spam_count"] == 1
    undo_last_answer(session)
    rows = [(row.label, row.text) for row in LABEL_FILE.read_rows()]
    assert rows == [("ham", "hello there"), ("spam", message["text"])]


def test_unusable_label_file_or_output_directory_is_rejected_and_not_modified(run_cli):
    arguments = ["review", "--input", write_csv("messages.csv", [("hello",)], ["text"])]
    Path("mine.csv").write_text("a;b\n")
    assert_cli_error(run_cli(*arguments, "--labels", "mine.csv"), "label,text")
    assert_cli_error(run_cli(*arguments, "--labels", "messages.csv"), "input")
    assert Path("mine.csv").read_text() == "a;b\n"
    with lock_label_file(LABEL_FILE):
        assert_cli_error(run_cli(*arguments), "another spamsift review")
    assert_cli_error(run_cli(*arguments, "--sample", "--out", "out"), "remove --out")
    write_csv("other.csv", make_oov_rows(2))
    assert run_cli("train", "--from", "builtin", "--data", "other.csv", "--out", "out").stdout
    assert_cli_error(run_cli(*arguments, "--out", "out"), "already exists")


def test_server_rejects_requests_without_token_cross_origin_or_malformed():
    with start_server(create_session()) as url, ReviewServer(0) as other_server:
        origin, token = url.rsplit("/", 1)
        answer = {"id": requests.get(f"{url}/state").json()["message"]["id"], "label": "ham"}
        for base_url, headers in (
            (origin, {}),
            (f"{origin}/{other_server.token}", {}),
            (url, {"Host": "elsewhere.example"}),
            (url, {"Origin": "http://elsewhere.example"}),
            (url, {"Origin": "null"}),
            (url, {"Sec-Fetch-Site": "same-site"}),
        ):
            responses = [
                *(
                    requests.get(f"{base_url}/{route}", headers=headers)
                    for route in ("", "state", "labels")
                ),
                requests.post(f"{base_url}/answer", json=answer, headers=headers),
            ]
            assert {response.status_code for response in responses} == {403}
            assert all(token not in response.text for response in responses)
        assert requests.post(f"{url}/answer", data=answer).status_code == 415
        assert requests.get(f"{url}/undo").status_code == 404
        for invalid_body in ([], {}, answer | {"label": "eggs"}, answer | {"id": "0"}):
            assert requests.post(f"{url}/answer", json=invalid_body).status_code == 400
    assert read_labels() == []


def test_sample_is_uniform_over_rows_including_duplicates():
    texts = ["repeated"] * 9000 + [f"message {index}" for index in range(1000)] + [" "]
    sample = draw_sample(texts)
    assert 870 < sum(text == "repeated" for _, text in sample[:1000]) < 930
    assert all(texts[position - 1] == text != " " for position, text in sample)


def test_sample_session_resumes_and_reports_rates_and_threshold_of_calibrate(run_cli):
    rows = make_labeled_rows(40, 20) + make_labeled_rows(5, 0) + make_oov_rows(20)
    labels_by_text, texts = {text: Label(label) for label, text in rows}, [row[1] for row in rows]
    classifier = Classifier.load("builtin")
    label_file = LabelFile(Path("sample.csv"), SAMPLE_FILE_COLUMNS)
    label_file.create()
    for message_count in (30, 55):
        session = SampleSession(classifier, texts, label_file)
        state = label_messages(session, message_count, labels_by_text)
    assert state["message"] is None
    assert sorted(row["text"] for row in read_csv("sample.csv")) == sorted(texts)
    session.finish()
    blocked_summary, current_summary, new_summary = session.get_state()["summary"][:3]

    assert run_cli("calibrate", "--data", "sample.csv", "--out", "out").returncode == 0
    calibrated = Classifier.load("out")
    assert f"{calibrated.policy.threshold:.4f}" in new_summary
    for label in Label:
        label_texts = [text for text in texts if labels_by_text[text] == label]
        for model, summary in ((classifier, current_summary), (calibrated, new_summary)):
            spam_count = sum(item.label == "spam" for item in model.classify_many(label_texts))
            assert f"({label} classified as spam): {spam_count} of {len(label_texts)} " in summary
    verdicts = classifier.examine_many(text for label, text in rows if label == "ham")
    assert f"block: {sum(item.action == 'block' for item in verdicts)} of 55 " in blocked_summary
    assert format_rate(1, 100) == "1 of 100 (1.0%; 95% interval 0.0% to 5.4%)"


def test_stale_undo_is_rejected():
    session = create_session()
    first_answer = label_messages(session)["last_answer"]
    label_messages(session)
    with pytest.raises(SpamsiftError, match="out of date"):
        session.undo_answer(first_answer["id"])
    assert len(read_labels()) == 2


@pytest.mark.slow
def test_page_shows_whole_message_as_text_and_handles_keyboard_shortcuts(page):
    markup = "=<img src=x onerror=\"document.title='hit'\"> " + "long text " * 150
    markup += f"<a href=//a.example>http://a.example/{'w' * 90}</a>"
    with start_server(create_session((markup,) * 3)) as url:
        page.goto(url)
        message = page.locator("#message")
        expect(message).to_have_text(markup)
        expect(page.locator("#count")).to_contain_text("3 messages")
        assert message.evaluate("element => element.scrollHeight == element.clientHeight")
        for key, expected_labels in (("k", []), ("h", ["ham"]), ("s", ["spam"])):
            press_key(page, key)
            expect(message).to_contain_text("No message is left")
            saved_rows = [(row["label"], row["text"]) for row in read_csv("labels.csv")]
            assert saved_rows == [(label, f"'{markup}") for label in expected_labels]
            press_key(page, "u")
            expect(message).to_have_text(markup)
        page.click("#spam")
        page.click("summary")
        expect(page.locator("li .text")).to_have_text(markup)
        assert page.locator("a, img").count() == 0
        assert_page_is_intact(page)


@pytest.mark.slow
def test_page_ignores_double_tap_reports_unsaved_labels_and_changes_earlier_label(page):
    page.clock.install()
    with start_server(create_session()) as url:
        page.goto(url)
        message = page.locator("#message")
        expect(message).not_to_be_empty()
        first_text = message.inner_text()
        page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
        page.click("#ham")
        expect(message).not_to_have_text(first_text)
        page.clock.run_for(300)
        page.click("#spam", force=True)
        page.keyboard.press("s")
        page.clock.resume()

        second_text = message.inner_text()
        assert post_labels(url, 1) == [second_text]  # as from another tab
        page.click("#spam")
        expect(page.locator("#error")).to_contain_text("was not saved")
        expect(page.locator("#error")).to_be_in_viewport()
        expect(message).not_to_have_text(second_text)
        assert read_labels() == ["ham", LABELS_BY_TEXT[second_text]]

        page.click("summary")
        expect(page.locator("li")).to_have_count(2)
        page.locator("#search").press_sequentially("shuk")
        page.fill("#search", first_text)
        page.click("li button")
        expect(page.locator("li strong")).to_have_text("spam")
        assert read_labels() == ["spam", LABELS_BY_TEXT[second_text]]
        assert_page_is_intact(page)
    page.click("#ham")
    expect(page.locator("#error")).to_contain_text("The review has stopped")


@pytest.mark.slow
def test_finish_saves_checkpoint_and_shows_classify_command(browser):
    with start_review_process("--out", "out") as (process, url), browser.new_page() as page:
        post_labels(url, 20)
        page.goto(url)
        expect(page.locator("#summary")).to_contain_text("95% interval", timeout=FIT_TIMEOUT_MS)
        page.click("#finish")
        expect(page.locator("#command")).to_contain_text("--checkpoint out", timeout=FIT_TIMEOUT_MS)
        expect(page.locator("#summary")).to_contain_text("Labels in the fit: 20.")
        assert_page_is_intact(page)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert compute_accuracy("out", make_oov_rows(100, seed=1)) > 0.97


@pytest.mark.slow
def test_same_command_resumes_after_sigkill_and_after_sigint_saved_checkpoint():
    labeled_texts = []
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGINT):
        with start_review_process("--out", "out") as (process, url):
            labeled_texts += post_labels(url, 3)
            process.send_signal(signal_number)
            assert process.wait(TIMEOUT_SECONDS) == (
                0 if signal_number == signal.SIGINT else -signal_number
            )
        assert [row["text"] for row in read_csv("labels.csv")] == labeled_texts
    assert len(set(labeled_texts)) == len(Classifier.load("out").adapter.examples) == 9
    assert stat.S_IMODE(LABEL_FILE.path.stat().st_mode) == 0o600


@pytest.mark.slow
def test_sample_mode_prints_result_after_sigint_and_saves_no_checkpoint():
    with start_review_process("--sample") as (process, url):
        texts = post_labels(url, 10)
        process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    ham_count = sum(LABELS_BY_TEXT[text] == "ham" for text in texts)
    assert re.search(rf"False positive rate .*: \d+ of {ham_count} .*95% interval", stdout)
    assert "spamsift calibrate --checkpoint builtin --data sample.csv" in stdout
    assert not Path("checkpoints").exists()
