"""Render an evaluation result and the training history as a self-contained HTML page."""

from pathlib import Path

import jinja2

from spamsift import glossary
from spamsift.checkpoint.manifest import Manifest
from spamsift.evaluation.evaluate import EvaluationResult
from spamsift.labels import Action, Kind
from spamsift.report import charts, formatting, rows
from spamsift.report.error_groups import group_errors
from spamsift.report.overfitting import diagnose_overfitting

MAX_ERRORS_PER_TYPE = 25
HIGH_NOTICE_FPR = 0.1  # above this, the rate on codes and notices is shown as a warning


def render_report(
    model_name: str,
    dataset_description: str,
    manifest: Manifest,
    result: EvaluationResult,
    *,
    include_errors: bool = False,
) -> bytes:
    """The page contains message text only if `include_errors` is true."""
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    primary_result = result.select_primary_rows()
    (_, *labels), *verdict_rows = zip(*rows.build_verdict_rows(primary_result), strict=True)
    header = ["", *(f"really {label}" for label in labels)]
    html: str = template.render(
        model_name=model_name,
        dataset_description=dataset_description,
        manifest=manifest,
        result=result,
        primary_result=primary_result,
        metrics=primary_result.metrics,
        action_counts=primary_result.count_verdicts("action", Action),
        action_rows=[header, *(row for row in verdict_rows if row[0] in Action)],
        kind_rows=[header, *(row for row in verdict_rows if row[0] in Kind)],
        errors=group_errors(result) if include_errors else None,
        max_errors_per_type=MAX_ERRORS_PER_TYPE,
        high_notice_fpr=HIGH_NOTICE_FPR,
        charts=charts,
        formatting=formatting,
        glossary=glossary,
        rows=rows,
        diagnose_overfitting=diagnose_overfitting,
    )
    return html.encode(errors="replace")
