"""`spamsift evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from spamsift.checkpoint.manifest import SourceRole
from spamsift.checkpoint.paths import PACKAGED_NAME
from spamsift.cli import options
from spamsift.cli.options import DATA, MODEL, OUTPUT, make_option
from spamsift.cli.terminal import print_diagnostic
from spamsift.errors import SpamsiftError
from spamsift.escaping import escape_control_characters
from spamsift.filesystem import write_atomically
from spamsift.inference.classifier import Classifier

if TYPE_CHECKING:
    from spamsift.evaluation.evaluate import EvaluationResult
    from spamsift.readers.records import ReaderOptions

MAX_TEXT_LENGTH = 160  # of a message in the table of --label-errors


def run_evaluate_command(
    checkpoint: options.Checkpoint = None,
    threshold: options.Threshold = None,
    baseline_checkpoint: Annotated[
        str | None,
        make_option(MODEL, "--against CHECKPOINT", "A baseline to compare on the same rows."),
    ] = None,
    data_locations: Annotated[
        list[str] | None,
        make_option(
            DATA, "--data SOURCE", "uci, builtin or a file. Repeatable. Default: the test split."
        ),
    ] = None,
    include_seen: Annotated[
        bool, make_option(DATA, "--include-seen", "Include training and validation rows.")
    ] = False,
    list_label_errors: Annotated[
        bool,
        make_option(DATA, "--label-errors", "List the rows of --data whose label is likely wrong."),
    ] = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    spam_labels: options.SpamLabels = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    print_json: Annotated[bool, make_option(OUTPUT, "--json", "Print one JSON object.")] = False,
    report_path: Annotated[
        Path | None,
        make_option(OUTPUT, "--report FILE.html", "Write charts and the highest-loss errors."),
    ] = None,
) -> None:
    """Evaluate a checkpoint on labeled messages."""
    from spamsift.evaluation.evaluate import evaluate_sources

    if list_label_errors and (baseline_checkpoint or report_path or threshold is not None):
        raise SpamsiftError(
            "--label-errors computes no metrics; remove --against, --report and --threshold"
        )
    checkpoint_directory = options.select_checkpoint(checkpoint)
    data_locations = data_locations or []
    classifier = Classifier.load(checkpoint_directory, threshold)
    if report_path:
        sources = classifier.manifest.sources
        input_locations = data_locations + [
            str(checkpoint_directory / source.path) for source in sources if source.path
        ]
        options.validate_output_file(report_path, input_locations, checkpoint_directory)
    reader_options = options.build_reader_options(
        text_column=text_column,
        label_column=label_column,
        spam_labels=spam_labels,
        encoding=encoding,
        sheet=sheet,
    )
    if list_label_errors:
        _print_label_errors(classifier, data_locations, reader_options, print_json)
        return
    baseline = None if baseline_checkpoint is None else Classifier.load(baseline_checkpoint)
    result = evaluate_sources(classifier, data_locations, reader_options, include_seen, baseline)
    _print_evaluation(result, baseline, print_json)
    if report_path:
        from spamsift.report.page import render_report

        source_names = ", ".join(result.compute_metrics_by_source())
        report = render_report(
            classifier.name, source_names, classifier.manifest, result, include_errors=True
        )
        write_atomically(report_path, report, private=True)
        print_diagnostic(f"Wrote {report_path}. It contains message text, so share it with care.")


def _print_evaluation(
    result: EvaluationResult, baseline: Classifier | None, print_json: bool
) -> None:
    from spamsift.evaluation.comparison import compare_models
    from spamsift.report.tables import format_evaluation, format_model_comparison

    json_output, sections = result.to_json(), [format_evaluation(result)]
    if excluded_count := result.excluded_count:
        subject = "either model" if baseline else "the model"
        sections.append(
            f"Excluded {excluded_count:,} rows that {subject} has seen, or may have seen."
        )
    if baseline:
        comparison, comparison_with_repeats = compare_models(result, baseline)
        json_output = comparison.to_json() | {"with_repeats": None}
        sections.append(format_model_comparison(comparison, "the same as above"))
        if comparison_with_repeats:
            json_output["with_repeats"] = comparison_with_repeats.to_json()
            title = (
                f"including {len(result.repeated_messages):,} that repeat or resemble a seen row "
                "(the figure to expect if --data is new traffic that repeats its templates)"
            )
            sections.append(format_model_comparison(comparison_with_repeats, title))
    print(json.dumps(json_output) if print_json else "\n\n".join(sections))


def _print_label_errors(
    classifier: Classifier, locations: list[str], reader_options: ReaderOptions, print_json: bool
) -> None:
    from spamsift.adaptation.cross_validation import find_label_errors
    from spamsift.data.sources import disambiguate_names, find_source_record, load_source

    if not locations:
        raise SpamsiftError("--label-errors requires --data; pass the labeled file to check")
    # A GPT that was trained on a wrong label predicts it.
    records = [record for record in classifier.manifest.sources if record.role == SourceRole.DATA]
    if any(find_source_record(location, records) for location in locations):
        if classifier.name != PACKAGED_NAME:
            print_diagnostic(f"{classifier.name} was trained on --data, so using {PACKAGED_NAME}")
        classifier = Classifier.load(PACKAGED_NAME)
    sources = disambiguate_names([load_source(location, reader_options) for location in locations])
    messages = [message for source in sources for message in source.messages]
    errors = find_label_errors(classifier, messages)
    if print_json:
        rows = [error.to_json() for error in errors]
        print(json.dumps({"model": classifier.name, "rows": len(messages), "label_errors": rows}))
        return
    print(f"{len(errors):,} of {len(messages):,} labels may be wrong. The most likely come first.")
    if errors:
        locations = [f"{error.message.source}:{error.message.line_number}" for error in errors]
        width = max(map(len, locations))
        print(f"\n{'Row':{width}}  Label  P(spam)  Text")
        for location, error in zip(locations, errors, strict=True):
            line = f"{location:{width}}  {error.message.label:5}  {error.spam_probability:7.4f}"
            print(escape_control_characters(f"{line}  {error.message.text[:MAX_TEXT_LENGTH]}"))
