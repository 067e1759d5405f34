import re
import stat
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import HAM_TEXT, SPAM_TEXT, assert_cli_error, write_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from spamsift import Classifier
from spamsift.checkpoint.manifest import DecisionPolicy
from spamsift.data.message import Message
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.glossary import ACTION_DESCRIPTIONS, KIND_DESCRIPTIONS, METRIC_DESCRIPTIONS
from spamsift.inference.decision import ModelOutput
from spamsift.labels import Action, Kind
from spamsift.report.charts import split_history
from spamsift.report.formatting import format_threshold
from spamsift.report.page import render_report
from spamsift.report.rows import build_threshold_rows
from spamsift.report.tables import format_comparison, format_evaluation

CLASSIFIER = Classifier.load("builtin")
MANIFEST = CLASSIFIER.manifest
PROBABILITY_LISTS = st.lists(st.floats(0, 0.999999), min_size=1, max_size=20)


def build_result(
    ham_probabilities=(), spam_probabilities=(), threshold=0.5, source="mine.csv", **policy_fields
):
    """Return a result with one message per predicted probability."""
    probabilities = [*ham_probabilities, *spam_probabilities]
    spam_mask = [False] * len(ham_probabilities) + [True] * len(spam_probabilities)
    messages = [
        Message(f"text {probability} {'x' * index}", is_spam, source)
        for index, (probability, is_spam) in enumerate(zip(probabilities, spam_mask, strict=True))
    ]
    log_odds = logit(np.array(probabilities))
    policy = DecisionPolicy(threshold=threshold, **policy_fields)
    classifier = CLASSIFIER.with_policy(policy)
    output = ModelOutput(log_odds, np.zeros((len(messages), len(MANIFEST.classes))))
    verdicts = classifier.build_verdicts([message.text for message in messages], output)
    kinds = ["scam" if is_spam else "notice" for is_spam in spam_mask]
    return EvaluationResult(classifier, messages, log_odds, verdicts, kinds)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 360, "height": 640}) as page:
        yield page


def load_report(page, result, include_errors=True, manifest=MANIFEST):
    """Load the report into `page`, and return its visible text."""
    html = render_report("model", "mine.csv", manifest, result, include_errors=include_errors)
    page.set_content(html.decode())
    return page.inner_text("body")


@pytest.mark.slow
def test_report_escapes_markup_and_loads_no_external_resources(run_cli, page):
    def run_evaluate(report_path):
        options = ["--checkpoint", "builtin", "--data", data_path, "--report", report_path]
        return run_cli("evaluate", *options)

    markup = f"<script>document.title='hit'</script><b>{SPAM_TEXT}</b>"
    data_path = write_csv("a.csv", [("ham", markup), ("spam", markup), ("spam", HAM_TEXT)])
    assert_cli_error(run_evaluate(data_path), "is an input")
    assert "contains message text" in run_evaluate("report.html").stderr
    assert stat.S_IMODE(Path("report.html").stat().st_mode) == 0o600
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(Path("report.html").absolute().as_uri())
    assert markup in page.inner_text("body")
    assert page.title() == "spamsift: builtin"
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 4
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


def test_report_shows_error_rates_and_glossary(page):
    result = build_result([0.1, 0.2, 0.3, 0.8], [0.2, 0.4, 0.9])
    text = load_report(page, result, include_errors=False)
    assert "1 of 4 ham messages were called spam (25.00%)" in text
    assert "2 of 3 spam messages were missed (66.67%)" in text
    assert "expect 9.43% to 99.16%" in text
    for description in (KIND_DESCRIPTIONS | ACTION_DESCRIPTIONS | METRIC_DESCRIPTIONS).values():
        assert description.lower() in text.lower()
    assert (list(KIND_DESCRIPTIONS), list(ACTION_DESCRIPTIONS)) == (list(Kind), list(Action))
    assert "text 0." not in text


def test_errors_are_sorted_by_distance_from_threshold(page):
    result = build_result([0.91, 0.99, 0.2], [0.85, 0.5, 0.3, 0.95], threshold=0.9)
    load_report(page, result, manifest=replace(MANIFEST, history=[]))
    probabilities = [text.split()[1] for text in page.locator(".message-text").all_inner_texts()]
    assert probabilities == ["0.99", "0.91", "0.3", "0.5", "0.85"]


@pytest.mark.parametrize(("label", "metric_title"), [("ham", "False alarms"), ("spam", "Recall")])
def test_single_label_result_omits_undefined_metrics(page, label, metric_title):
    result = build_result(**{f"{label}_probabilities": [0.1, 0.9]})
    for text in (load_report(page, result), format_evaluation(result)):
        assert f"all {label}" in text
        assert metric_title in text
        assert not any(title in text for title in ("Precision", "F1", "MCC", "calibration"))


def test_training_curves_are_in_separate_section(page):
    text = load_report(page, build_result([0.1], [0.9]))
    evaluation_section, training_section = text.split("The training run")
    assert "in training" not in evaluation_section
    assert "not about the messages scored above" in training_section


@pytest.mark.parametrize("width", [360, 1280])
def test_report_does_not_overflow_viewport(page, width):
    page.set_viewport_size({"width": width, "height": 640})
    result = build_result([0.1, 0.9] * 600, [0.2, 0.8] * 600, source="w" * 80 + ".csv")
    result.messages[1] = Message("x" * 3_000, False, "builtin", "notice", "template")
    load_report(page, result)
    overflowing_elements = page.evaluate(
        """[...document.querySelectorAll('*')]
            .filter(element => element.getBoundingClientRect().right > innerWidth)
            .map(element => element.outerHTML.slice(0, 200))"""
    )
    assert overflowing_elements == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_report_of_model_without_builtin_data_shows_notice_fpr(page, trained_run):
    page.goto((trained_run.checkpoint_directory / "report.html").as_uri())
    [printed_rate] = re.findall(r"codes and notices \(model-written\): (\S+%)", trained_run.stdout)
    assert f"({printed_rate}) were called spam" in page.inner_text("#notices")


def test_report_warns_about_seen_rows_only_with_include_seen(run_cli, page):
    data_path = write_csv("a.csv", [("ham", HAM_TEXT), ("spam", SPAM_TEXT)])
    for options in ([], ["--include-seen"]):
        run_cli("evaluate", "--data", data_path, "--report", "report.html", *options)
        page.goto(Path("report.html").absolute().as_uri())
        assert ("--include-seen" in page.inner_text("body")) == bool(options)


def test_repeated_errors_are_merged_with_count_action_and_rows(run_cli, page):
    rows = [("ham", HAM_TEXT), *(("spam", f"See you at home at {hour}") for hour in range(1, 8))]
    run_cli("evaluate", "--data", write_csv("a.csv", rows), "--report", "report.html")
    page.goto(Path("report.html").absolute().as_uri())
    [details] = page.locator(".error-details").all_inner_texts()
    assert details.startswith("7 times.")
    assert details.endswith("Action: allow. From a.csv, rows 3, 4, 5, 6, 7 and 2 more.")


@pytest.mark.parametrize(
    ("policy_fields", "review_count", "disabled_actions"),
    [
        ({}, 2, []),
        ({"allow_below": 0}, 3, ["allow"]),
        ({"block_above": 1}, 4, ["block"]),
        ({"allow_below": 0, "block_above": 1}, 5, ["allow", "block"]),
    ],
)
def test_report_states_review_rate_and_disabled_actions(
    page, policy_fields, review_count, disabled_actions
):
    text = load_report(page, build_result([0.01, 0.3, 0.995], [0.8, 0.999], **policy_fields))
    assert f"{review_count} of 5 ({review_count / 5:.2%}) go to review" in text
    assert re.findall(r"never answers (.+?),", text) == (
        [" or ".join(disabled_actions)] if disabled_actions else []
    )
    assert "It does not move block" in text
    assert ("blocks nothing" in text) == ("block" in disabled_actions) != ("above 0.99" in text)
    assert ("allows nothing" in text) == ("allow" in disabled_actions) != ("below 0.05" in text)


@given(PROBABILITY_LISTS, st.floats(0, 0.99))
def test_thresholds_up_to_block_above_block_the_same_messages(probabilities, threshold):
    def find_blocked_rows(threshold):
        verdicts = build_result(probabilities, threshold=threshold, block_above=0.99).verdicts
        return [verdict.action == "block" for verdict in verdicts]

    assert find_blocked_rows(threshold) == find_blocked_rows(0.5)


def test_sampled_and_full_validation_losses_are_separate_series():
    history = [
        {"step": step, "train": {"rows": 160}, "validation": {"rows": row_count}}
        for step, row_count in enumerate([160, 900, 160, 900])
    ]
    assert {
        series.label: [record["step"] for record in series.records]
        for series in split_history(history)
    } == {
        "train, 160 rows": [0, 1, 2, 3],
        "validation, 900 rows": [1, 3],
        "validation, a sample of those": [0, 2],
    }


@given(PROBABILITY_LISTS, PROBABILITY_LISTS, st.floats(0, 1))
def test_threshold_table_matches_confusion_matrix_and_is_monotonic(
    ham_probabilities, spam_probabilities, threshold
):
    result = build_result(ham_probabilities, spam_probabilities, threshold)
    _, *rows = build_threshold_rows(result)
    error_counts = [[int(cell.split()[0]) for cell in row[1:]] for row in rows]
    [active_index] = [index for index, row in enumerate(rows) if "in use" in row[0]]
    assert error_counts[active_index] == [result.metrics.confusion[key] for key in ("fp", "fn")]
    false_positive_counts, false_negative_counts = map(list, zip(*error_counts, strict=True))
    assert false_positive_counts == sorted(false_positive_counts, reverse=True)
    assert false_negative_counts == sorted(false_negative_counts)


def test_threshold_near_one_is_not_rounded_to_one():
    assert list(map(format_threshold, [0, 0.12345, 0.9996, 1])) == ["0", "0.123", "0.9996", "1"]


def test_comparison_counts_errors_before_and_after():
    is_spam, before, after = np.array([[0, 0, 1, 1], [1, 1, 0, 1], [0, 0, 0, 1]], bool)
    assert format_comparison("Test", is_spam, before, after).splitlines() == [
        "Test before: accuracy 25.00% on 4 rows, 2 ham blocked, 1 spam missed",
        "Test after: accuracy 75.00% on 4 rows, 0 ham blocked, 1 spam missed",
    ]
