"""Format evaluation results as plain text for the terminal."""

import textwrap

from spamsift.arrays import BoolArray
from spamsift.escaping import escape_control_characters
from spamsift.evaluation.comparison import ModelComparison
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.report.formatting import format_percent
from spamsift.report.rows import (
    TableRows,
    build_confusion_rows,
    build_kind_rows,
    build_metric_rows,
    build_source_rows,
    build_verdict_rows,
    format_message_count,
    format_single_label_warning,
)

MAX_EXAMPLE_COUNT = 5
SIGNIFICANCE_LEVEL = 0.05


def format_evaluation(result: EvaluationResult) -> str:
    primary_result = result.select_primary_rows()
    metrics = primary_result.metrics
    tables = [
        [[format_message_count(primary_result), "", "95% interval"], *build_metric_rows(metrics)],
        build_confusion_rows(metrics),
        build_verdict_rows(primary_result),
    ]
    if len(kind_rows := build_kind_rows(result)) > 1:
        tables.append(kind_rows)
    if len(metrics_by_source := result.compute_metrics_by_source()) > 1:
        tables.append(build_source_rows(metrics_by_source))
    sections = list(map(_format_table, tables))
    if warning := format_single_label_warning(metrics):
        sections.append(textwrap.fill(warning, 80))
    return "\n\n".join(sections)


def format_model_comparison(comparison: ModelComparison, title: str) -> str:
    """Return the metrics of both models, the significance, and examples of the changed rows."""
    results = comparison.result, comparison.baseline_result
    model_names = [escape_control_characters(result.classifier.name) for result in results]
    primary_results = [result.select_primary_rows() for result in results]
    new_rows, baseline_rows = (build_metric_rows(result.metrics) for result in primary_results)
    table = [["", *model_names]]
    for (name, new_value, _), (_, baseline_value, _) in zip(new_rows, baseline_rows, strict=True):
        table.append([name, new_value, baseline_value])
    changed_messages, p_value = comparison.changed_messages, comparison.p_value
    fixed_count, broken_count = len(changed_messages["fixed"]), len(changed_messages["broken"])
    conclusion = "the difference could be chance"
    if p_value < SIGNIFICANCE_LEVEL:
        direction = "better" if fixed_count > broken_count else "worse"
        conclusion = f"{model_names[0]} is {direction}, beyond chance"
    lines = [
        f"It fixes {fixed_count:,} and breaks {broken_count:,}: {conclusion} (p = {p_value:.2g})."
    ]
    for change_type, messages in changed_messages.items():
        lines += [
            f"  {change_type:6}  {message.label:4}  {escape_control_characters(message.text[:70])}"
            for message in messages[:MAX_EXAMPLE_COUNT]
        ]
    heading = textwrap.fill(f"On {format_message_count(primary_results[0])}, {title}:", 80)
    return "\n\n".join([heading, _format_table(table), "\n".join(lines)])


def format_comparison(
    title: str, is_spam: BoolArray, predicted_before: BoolArray, predicted_after: BoolArray
) -> str:
    """Return one line of accuracy and error counts for each of the two predictions."""
    return "\n".join(
        f"{title} {stage}: accuracy {format_percent((predicted_spam == is_spam).mean())} on "
        f"{len(is_spam):,} rows, {(predicted_spam & ~is_spam).sum()} ham blocked, "
        f"{(~predicted_spam & is_spam).sum()} spam missed"
        for stage, predicted_spam in (("before", predicted_before), ("after", predicted_after))
    )


def _format_table(rows: TableRows) -> str:
    """Left-align the first column and right-align the others."""
    rows = [list(map(escape_control_characters, row)) for row in rows]
    title_width, *cell_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join(
            [title.ljust(title_width), *map(str.rjust, cells, cell_widths, strict=True)]
        ).rstrip()
        for title, *cells in rows
    )
