import json
from pathlib import Path
from random import Random

import pytest
from campaigns import PLANTED_CAMPAIGNS, SENDER_COUNT, generate_campaign
from helpers import assert_cli_error, make_labeled_rows, write_csv

from spamsift import Classifier
from spamsift.campaigns import analysis, rendering
from spamsift.campaigns.traffic import TrafficMessage

MARKUP_TEXT = f'<a href="https://a.example">open</a><script>alert(1)</script>\x1b[2J {"w" * 150}'
SHORT_TEMPLATE = min(PLANTED_CAMPAIGNS, key=len)


@pytest.fixture
def traffic_path():
    rows = generate_campaign(SHORT_TEMPLATE, 35, Random(0))
    rows += [(f"2026-01-{day:02}", "Al", MARKUP_TEXT) for day in (9, 2, 5, 30)]
    rows += [("2026-01-01", "Bo", text) for _, text in make_labeled_rows(20, 0)]
    return write_csv("traffic.csv", [*rows, ("", "", " ")], ("Received At", "From", "Body"))


def test_json_lists_campaigns_by_size(run_cli, traffic_path):
    output = json.loads(run_cli("campaigns", "--input", traffic_path, "--json").stdout)
    planted, repeated = output["campaigns"]
    assert (output["rows"], planted["count"], planted["sender_count"]) == (59, 35, SENDER_COUNT)
    assert (len(planted["domains"]), planted["flags"]) == (5, ["many_senders", "many_domains"])
    assert planted["scored_count"] == analysis.MAX_SAMPLE_SIZE
    assert sum(planted["actions"].values()) == sum(planted["labels"].values()) == 35
    verdict = Classifier.load().examine(MARKUP_TEXT)
    assert repeated == {
        "count": 4,
        "example": MARKUP_TEXT,
        "sender_count": 1,
        "domains": ["a.example"],
        "actions": {"allow": 0, "review": 0, "block": 0} | {verdict.action: 4},
        "labels": {"ham": 0, "spam": 0} | {verdict.label: 4},
        "scored_count": 4,
        "first_date": "2026-01-02T00:00:00+00:00",
        "last_date": "2026-01-30T00:00:00+00:00",
        "flags": [],
    }


def test_table_escapes_text_and_keeps_flagged_campaigns_below_the_top(run_cli):
    rows = [("Al", MARKUP_TEXT)] * 9 + [("Al", "the kettle is on")] * 8
    rows += [(f"+1555010{index}", "who is this number") for index in range(5)]
    write_csv("in.csv", rows, ("sender", "text"))
    stdout = run_cli("campaigns", "--input", "in.csv", "--top", "1").stdout
    assert r"\x1b[2J" in stdout
    assert "many senders\n    who is this number" in stdout
    assert "kettle" not in stdout
    assert "Campaigns: 3. Flagged: 1. Shown: 2" in stdout


def test_sample_size_decreases_with_rank(monkeypatch):
    for name, value in {"MAX_SAMPLE_SIZE": 3, "FULL_SAMPLE_RANK": 2, "MAX_SCORED_RANK": 8}.items():
        monkeypatch.setattr(analysis, name, value)
    messages = [
        TrafficMessage(text, sender, date)
        for template in PLANTED_CAMPAIGNS
        for date, sender, text in generate_campaign(template, 20, Random(0))
    ]
    campaigns = analysis.find_campaigns(Classifier.load(), messages, 3)
    assert [campaign.count for campaign in campaigns] == [20] * 10
    assert [campaign.scored_count for campaign in campaigns] == [3, 3, 2, 1, 1, 1, 1, 1, 0, 0]
    assert rendering.render_table(campaigns[-1:]).splitlines()[1].split()[1:4] == ["-"] * 3
    assert b"not scored" in rendering.render_page("a.csv", "", messages, campaigns[-1:])


def test_advised_date_order_resolves_ambiguous_dates(run_cli):
    write_csv("in.csv", [("03/04/2026", "running late")] * 3, ("when", "text"))
    arguments = ["campaigns", "--input", "in.csv", "--date-column", "when"]
    assert "--date-order" in run_cli(*arguments).stderr
    assert "2026-04-03" in run_cli(*arguments, "--date-order", "dmy").stdout


def test_empty_input_has_no_campaigns_and_invalid_options_are_rejected(run_cli, traffic_path):
    Path("empty.txt").touch()
    result = run_cli("campaigns", "--input", "empty.txt", "--json", "--report", "page.html")
    assert json.loads(result.stdout) == {"rows": 0, "campaigns": []}
    arguments = ["campaigns", "--input", traffic_path]
    assert_cli_error(run_cli(*arguments, "--report", traffic_path), ".html")
    assert_cli_error(run_cli(*arguments, "--date-column", "day"), "Received At")


def test_page_is_private_fits_the_viewport_and_has_no_links(run_cli, traffic_path, browser):
    run_cli("campaigns", "--input", traffic_path, "--report", "page.html")
    assert Path("page.html").stat().st_mode & 0o777 == 0o600
    with browser.new_page() as page:
        page.goto(Path("page.html").absolute().as_uri())
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("a, script, img").count() == 0
        campaign = page.locator(".campaign").last
        assert campaign.locator("blockquote").inner_text() == MARKUP_TEXT.replace("\x1b", r"\x1b")
        assert campaign.locator("rect").count() == 4
