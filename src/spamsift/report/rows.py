"""Build the table rows that the terminal output and the HTML report share."""

from spamsift.arrays import compute_probabilities
from spamsift.data.message import BUILTIN_SOURCE
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.evaluation.metrics import ClassificationMetrics
from spamsift.labels import Action, Kind
from spamsift.report.formatting import format_decimal, format_percent, format_threshold

type TableRows = list[list[str]]

EXAMPLE_THRESHOLDS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
# The title and the formatter of each metric, by JSON key.
_METRIC_FORMATS = {
    "loss": ("Loss", format_decimal),
    "accuracy": ("Accuracy", format_percent),
    "precision": ("Precision", format_percent),
    "recall": ("Recall", format_percent),
    "f1": ("F1", format_decimal),
    "mcc": ("MCC", format_decimal),
    "false_alarm_rate": ("False alarms", format_percent),
}
# The only informative metric when all rows have the same label.
_SINGLE_LABEL_METRICS = {"ham": "false_alarm_rate", "spam": "recall"}


def count_predictions_by_label(metrics: ClassificationMetrics) -> dict[str, tuple[int, int]]:
    """Return (predicted ham, predicted spam) counts for each true label that has rows."""
    confusion = metrics.confusion
    counts_by_label = {
        "ham": (confusion["tn"], confusion["fp"]),
        "spam": (confusion["fn"], confusion["tp"]),
    }
    return {label: counts for label, counts in counts_by_label.items() if any(counts)}


def format_single_label_warning(metrics: ClassificationMetrics) -> str | None:
    label, *other_labels = count_predictions_by_label(metrics)
    if other_labels:
        return None
    measured, unmeasured = "how much ham is wrongly called spam", "how much spam is caught"
    if label == "spam":
        measured, unmeasured = unmeasured, measured
    return (
        f"These messages are all {label}. They show {measured}, but not {unmeasured}: a model that "
        f"calls everything {label} would look perfect. The other metrics need both ham and spam."
    )


def format_message_count(result: EvaluationResult) -> str:
    origin = "real" if result.messages[0].is_real else "model-written"
    return f"{len(result.messages):,} {origin} messages"


def build_metric_rows(metrics: ClassificationMetrics) -> TableRows:
    """Return (title, value, confidence interval) for each informative metric, with no header."""
    label, *other_labels = count_predictions_by_label(metrics)
    values = metrics.to_json()
    return [
        [
            title,
            format_value(values[key]),
            " to ".join(map(format_value, metrics.intervals[key] or ())),
        ]
        for key, (title, format_value) in _METRIC_FORMATS.items()
        if other_labels or key == _SINGLE_LABEL_METRICS[label]
    ]


def build_confusion_rows(metrics: ClassificationMetrics) -> TableRows:
    rows = [["", "called ham", "called spam"]]
    for label, (ham_count, spam_count) in count_predictions_by_label(metrics).items():
        rows.append([label, f"{ham_count:,}", f"{spam_count:,}"])
    return rows


def build_threshold_rows(result: EvaluationResult) -> TableRows:
    """Return a header, then the error counts at `EXAMPLE_THRESHOLDS` and `result.threshold`."""
    probabilities = compute_probabilities(result.log_odds)
    label_masks = {"False alarms": ~result.is_spam, "Spam missed": result.is_spam}
    label_masks = {title: mask for title, mask in label_masks.items() if mask.any()}
    rows = [["Threshold", *label_masks]]
    for threshold in sorted({*EXAMPLE_THRESHOLDS, result.threshold}):
        title = format_threshold(threshold) + (" (in use)" if threshold == result.threshold else "")
        is_error = (probabilities > threshold) != result.is_spam
        cells = [
            f"{is_error[mask].sum():,} ({format_percent(is_error[mask].mean())})"
            for mask in label_masks.values()
        ]
        rows.append([title, *cells])
    return rows


def build_source_rows(metrics_by_source: dict[str, ClassificationMetrics]) -> TableRows:
    """Return a header, then one row per source."""
    formats = {key: _METRIC_FORMATS[key] for key in ("accuracy", "recall", "false_alarm_rate")}
    rows = [["Source", "Rows", *(title for title, _ in formats.values())]]
    for source_name, metrics in metrics_by_source.items():
        values = metrics.to_json()
        if len(count_predictions_by_label(metrics)) == 1:
            values["accuracy"] = None  # redundant with recall or the false-positive rate
        cells = [format_value(values[key]) for key, (_, format_value) in formats.items()]
        suffix = " (model-written)" if source_name == BUILTIN_SOURCE else ""
        rows.append([source_name + suffix, f"{metrics.row_count:,}", *cells])
    return rows


def build_verdict_rows(result: EvaluationResult) -> TableRows:
    """Return a header, then the counts of each action and predicted kind per true label."""
    counts_by_label = result.count_verdicts("action", Action)
    if result.verdicts[0].kind:
        for label, kind_counts in result.count_verdicts("kind", Kind).items():
            counts_by_label[label] |= kind_counts
    rows = [["", *counts_by_label["ham"]]]
    for label, counts in counts_by_label.items():
        if any(counts.values()):
            rows.append([label, *(f"{count:,}" for count in counts.values())])
    return rows


def build_kind_rows(result: EvaluationResult) -> TableRows:
    """Return a header, then the false-positive rate for each kind of ham."""
    rows = [["Kind of ham", "Rows", "False alarms"]]
    for origin, subset in (
        ("real, kind by the model", result.filter_messages(lambda message: message.is_real)),
        ("model-written", result.filter_messages(lambda message: not message.is_real)),
    ):
        for kind, values in subset.compute_fpr_by_kind().items():
            rate = format_percent(values["false_alarm_rate"])
            rows.append([f"{kind} ({origin})", f"{values['rows']:,}", rate])
    return rows
