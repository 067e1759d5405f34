"""Plot the report's charts. Each function returns an SVG image as a data URL."""

import base64
import io
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from spamsift.arrays import compute_probabilities
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.evaluation.metrics import compute_calibration_bins, compute_precision_recall_curve
from spamsift.report.formatting import format_threshold

BLUE, ORANGE = "#2456c9", "#d9730d"


class HistorySeries(NamedTuple):
    label: str
    split: str
    line_style: str
    records: list[dict[str, Any]]


def split_history(history: list[dict[str, Any]]) -> list[HistorySeries]:
    """Return one series per set of evaluated rows: values on different rows are not comparable."""
    all_series = []
    for split in ("train", "validation"):
        row_count = max(record[split]["rows"] for record in history)
        full_records = [record for record in history if record[split]["rows"] == row_count]
        sample_records = [record for record in history if record[split]["rows"] < row_count]
        all_series += [
            HistorySeries(f"{split}, {row_count:,} rows", split, "o-", full_records),
            HistorySeries(f"{split}, a sample of those", split, ".:", sample_records),
        ]
    return [series for series in all_series if series.records]


def plot_learning_curve(
    history: list[dict[str, Any]], metric_name: str, origin_description: str
) -> str:
    """`metric_name` is "loss" or "accuracy"."""
    axes = _create_axes("Updates of the weights", metric_name.capitalize())
    axes.set_title(f"In training, over {origin_description}", size=9)
    for series in split_history(history):
        steps = [record["step"] for record in series.records]
        values = [record[series.split][metric_name] for record in series.records]
        color = BLUE if series.split == "train" else ORANGE
        axes.plot(steps, values, series.line_style, color=color, label=series.label, markersize=4)
    axes.set_xlim(left=0)
    if metric_name == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set_ylim(bottom=0)
    return _encode_data_url(axes)


def plot_precision_recall_curve(result: EvaluationResult) -> str:
    axes = _create_axes("Recall: spam that is caught", "Precision: alarms that are right")
    precisions, recalls = compute_precision_recall_curve(result.log_odds, result.is_spam)
    axes.plot(recalls, precisions, color=BLUE, drawstyle="steps-post", label="every threshold")
    metrics = result.metrics
    # With no positive predictions, precision is undefined, and the curve ends at 1.
    operating_point = metrics.recall or 0, 1 if metrics.precision is None else metrics.precision
    label = f"threshold {format_threshold(result.threshold)}"
    axes.plot(*operating_point, "o", color=ORANGE, label=label)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _encode_data_url(axes)


def plot_calibration_curve(result: EvaluationResult) -> str:
    axes = _create_axes("Predicted probability", "Fraction that was spam")
    bins = compute_calibration_bins(compute_probabilities(result.log_odds), result.is_spam)
    axes.plot([0, 1], [0, 1], "--", color="grey", label="perfect")
    _, mean_probabilities, spam_fractions = zip(*bins, strict=True)
    axes.plot(mean_probabilities, spam_fractions, "o", color=BLUE, label="a group, with its size")
    for row_count, x, y in bins:
        axes.annotate(
            f"{row_count:,}", (x, y), (0, 6), textcoords="offset points", ha="center", size=8
        )
    axes.set_ylim(-0.05, 1.12)
    return _encode_data_url(axes)


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.1), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _encode_data_url(axes: Axes) -> str:
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
