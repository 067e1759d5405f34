import pytest
from helpers import HAM_TEXT, SPAM_TEXT
from playwright.sync_api import expect

from spamsift.glossary import ACTION_DESCRIPTIONS, KIND_DESCRIPTIONS


@pytest.fixture(params=[360, 1280])
def page(browser, request):
    with browser.new_page(viewport={"width": request.param, "height": 640}) as page:
        yield page


def submit_message(page, text):
    page.fill("#message", text)
    page.click("button")


def test_page_supports_keyboard_and_narrow_viewport_and_escapes_html(server_url, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(server_url)
    text = f"🙂 <img src=x onerror=\"document.title='injected'\"> {SPAM_TEXT} {'w' * 90}"
    page.wait_for_selector("#message:focus")
    page.keyboard.insert_text(text)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector("#explanation mark")
    assert page.text_content("#explanation") == text
    assert (page.title(), page.locator("img").count()) == ("spamsift", 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert all(url.startswith(server_url) for url in requested_urls)


def test_editing_the_message_clears_the_stale_result(server_url, page):
    page.goto(server_url)
    submit_message(page, HAM_TEXT)
    expect(page.locator("#verdict")).to_have_text("Not spam")
    intercepted_routes = []
    page.route("**/explain", lambda route: intercepted_routes.append(route))
    page.fill("#message", SPAM_TEXT)
    expect(page.locator("#result")).to_be_hidden()
    with page.expect_request("**/explain"):
        page.click("button")
    expect(page.locator("#loading")).to_be_visible()
    expect(page.locator("#result")).to_be_hidden()
    intercepted_routes[0].abort()
    expect(page.locator("#error")).to_contain_text("did not respond")
    with page.expect_event("requestfailed"):  # editing aborts the request for the previous text
        page.click("button")
        page.fill("#message", HAM_TEXT)
    expect(page.locator("#loading")).to_be_hidden()
    expect(page.locator("#error")).to_be_empty()


@pytest.mark.parametrize(
    ("label", "kind", "action", "expected_phrases"),
    [
        ("ham", "code", "allow", ["Not spam", "never give it", "red words were not enough"]),
        ("ham", None, "review", ["Unsure", "may be a wanted message", "Do not rely"]),
        ("spam", "scam", "block", ["Do not reply", "made it look more like spam"]),
    ],
)
def test_page_describes_the_verdict(server_url, page, label, kind, action, expected_phrases):
    word = {"text": "hi", "start": 0, "end": 2, "weight": 1, "notable": True}
    verdict = {"label": label, "kind": kind, "action": action, "spam_probability": 0.5}
    page.route("**/explain", lambda route: route.fulfill(json={**verdict, "explanation": [word]}))
    page.goto(server_url)
    submit_message(page, "hi")
    result_text = page.wait_for_selector("#result").inner_text()
    for phrase in [*expected_phrases, ACTION_DESCRIPTIONS[action], KIND_DESCRIPTIONS.get(kind, "")]:
        assert phrase in result_text
    assert "green" not in result_text


@pytest.mark.parametrize(
    ("text", "expected_heading"),
    [
        (f"quiz {SPAM_TEXT}", "Allowed by a rule"),
        (f"zebra {HAM_TEXT}", "Blocked by a rule"),
        ("a" * 80 + "b", "Unsure: a rule timed out"),
    ],
    ids=["allow", "block", "timeout"],
)
def test_rule_verdict_is_not_attributed_to_the_model(server_url, page, text, expected_heading):
    page.goto(server_url)
    submit_message(page, text)
    expect(page.locator("#verdict")).to_have_text(expected_heading)
    result_text = page.inner_text("#result")
    assert "confiden" not in result_text
    assert "Words in" not in result_text


def test_blank_message_gets_no_verdict(server_url, page):
    page.goto(server_url)
    submit_message(page, " \n\u200b\u3164")
    expect(page.locator("#error")).to_contain_text("blank")
    expect(page.locator("#result")).to_be_hidden()


def test_confident_ham_has_no_red_words(server_url, page):
    page.goto(server_url)
    submit_message(page, "Mum, I will call you after dinner. Is the offer of a lift still open?")
    expect(page.locator("#verdict")).to_have_text("Not spam")
    assert page.locator("#explanation mark.spam").count() == 0


def test_long_message_shows_the_highlighted_passage_without_scrolling(server_url, page):
    page.goto(server_url)
    submit_message(page, f"{HAM_TEXT}. " * 100 + f"{SPAM_TEXT} at prize-claim.top now")
    expect(page.locator("#excerpt-note")).to_be_visible(timeout=60_000)
    explanation = page.locator("#explanation")
    assert explanation.inner_text().startswith("… ")
    assert explanation.locator("mark").count() > 0
    assert explanation.evaluate("element => element.scrollHeight <= element.clientHeight")


def test_page_prompts_for_the_token(authenticated_server_url, page):
    page.goto(authenticated_server_url)
    submit_message(page, HAM_TEXT)
    expect(page.locator("#error")).to_contain_text("requires an access token")
    page.fill("#token", "wrong 🙂")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("invalid")
    page.fill("#token", "test-token")
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_have_text("Not spam")
