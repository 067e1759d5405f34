"""`spamsift campaigns`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from spamsift.cli import options
from spamsift.cli.classify import InputFormatName
from spamsift.cli.options import OUTPUT, TABLES, make_option
from spamsift.cli.terminal import print_diagnostic
from spamsift.errors import SpamsiftError
from spamsift.filesystem import write_atomically
from spamsift.inference.classifier import Classifier


def run_campaigns_command(
    input_location: options.UnlabeledInput,
    input_format: InputFormatName = None,
    checkpoint: options.Checkpoint = None,
    text_column: options.TextColumn = None,
    sender_column: options.SenderColumn = None,
    date_column: Annotated[
        str | None, make_option(TABLES, "--date-column NAME", "The date column: name or number.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None,
        make_option(TABLES, "--date-order", "For dates such as 03/04/26. Default: detected."),
    ] = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    min_count: Annotated[
        int, make_option(OUTPUT, "--min-count N", "The smallest campaign. Default: 3.", min=2)
    ] = 3,
    top_count: Annotated[
        int, make_option(OUTPUT, "--top N", "Show the N largest campaigns. Default: 20.", min=1)
    ] = 20,
    print_json: Annotated[
        bool, make_option(OUTPUT, "--json", "Print all campaigns as JSON.")
    ] = False,
    report_path: Annotated[
        Path | None, make_option(OUTPUT, "--report FILE.html", "Write a page with timelines.")
    ] = None,
) -> None:
    """List the groups of near-duplicate messages, with their senders, domains and verdicts."""
    from spamsift.campaigns import analysis, dates, rendering, traffic
    from spamsift.readers.table import TableReader

    checkpoint_directory = options.select_checkpoint(checkpoint)
    if report_path:
        if report_path.suffix.lower() not in (".html", ".htm"):
            raise SpamsiftError(f"{report_path} is written as HTML; use the extension .html")
        options.validate_output_file(report_path, [input_location], checkpoint_directory)
    classifier = Classifier.load(checkpoint_directory)
    reader_options = options.build_reader_options(
        text_column=text_column, sender_column=sender_column, encoding=encoding, sheet=sheet
    )
    input_path = options.resolve_input_path(input_location)
    reader = TableReader(input_path, reader_options, input_format, has_format_option=True)
    messages = traffic.read_traffic(
        reader, date_column, dates.DateOrder(date_order) if date_order else None
    )
    reader.log_statistics()

    campaigns = analysis.find_campaigns(classifier, messages, min_count)
    displayed_campaigns = analysis.select_displayed_campaigns(campaigns, top_count)
    summary = rendering.format_summary(len(messages), campaigns, len(displayed_campaigns))
    if report_path:
        title = input_path.name if input_path else reader.display_name
        page = rendering.render_page(title, summary, messages, displayed_campaigns)
        write_atomically(report_path, page, private=True)
        print_diagnostic(f"Wrote {report_path}")
    if print_json:
        records = [campaign.to_json() for campaign in campaigns]
        print(json.dumps({"rows": len(messages), "campaigns": records}, indent=2))
        return
    if campaigns:
        print(rendering.render_table(displayed_campaigns))
    print(summary)
