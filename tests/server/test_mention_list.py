"""The <mention-list> element alone, with a stub for its suggestions."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tests.server.support import PAGE_DIRECTORY, start_test_server

HOST_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Host</title>
<main><h1>Host</h1>
<label for="draft">Message</label><textarea id="draft"></textarea><mention-list id="list" for="draft"></mention-list>
<input id="next" aria-label="Next"></main>
<script type="module">
  import "/mention-list.js";
  const users = [{ user: "ann", name: "Ann <b>Lee</b>" }, { user: "anton.berg" }, { user: "bob" }, { user: "山田" }];
  Object.assign(window, { requests: [], pending: [], hostKeys: [], errors: [], isPaused: false });
  list.getSuggestions = async (request) => {
    requests.push(request);
    if (isPaused) await new Promise((resolve) => pending.push(resolve));
    if (request.prefix === "fail") throw new Error("no back end");
    return users.filter(({ user }) => user.startsWith(request.prefix));
  };
  list.addEventListener("mention-error", ({ detail }) => errors.push(detail.message));
  draft.addEventListener("keydown", ({ key }) => hostKeys.push(key));
</script>"""
RESPOND_NEWEST_FIRST = "isPaused = false; pending.splice(0).reverse().forEach((resolve) => resolve())"


@pytest.fixture(scope="module")
def host_page(browser):
    app = Starlette(routes=[Route("/", HTMLResponse(HOST_PAGE)), Mount("/", StaticFiles(directory=PAGE_DIRECTORY))])
    with start_test_server(app) as client, browser.new_page(has_touch=True) as page:
        page.goto(str(client.base_url))
        yield page


@pytest.fixture
def page(host_page):
    """A reload is faster than a new page."""
    errors = []

    def record_error(error):
        errors.append(error)

    host_page.on("pageerror", record_error)
    host_page.goto(host_page.url)
    host_page.focus("#draft")
    yield host_page
    host_page.remove_listener("pageerror", record_error)
    assert errors == []


def set_draft(page, text):
    """Set the text, with the caret at its `|`."""
    script = "([text, caret]) => { draft.value = text; draft.setSelectionRange(caret, caret) }"
    page.evaluate(script, [text.replace("|", ""), text.index("|")])


def expect_draft(page, text):
    expect(page.locator("#draft")).to_have_value(text.replace("|", ""))
    assert page.evaluate("[draft.selectionStart, draft.selectionEnd]") == [text.index("|")] * 2


def expect_option_count(page, count):
    expect(page.get_by_role("option")).to_have_count(count)


def test_the_textarea_is_a_combobox_that_the_keyboard_operates(page):
    combobox = page.get_by_role("combobox", name="Message")
    expect(combobox).to_have_attribute("aria-expanded", "false")
    page.keyboard.type("me@home or @an")
    expect(page.get_by_role("option")).to_have_text(["Ann <b>Lee</b> @ann", "@anton.berg"])
    assert page.evaluate("requests.map((each) => each.prefix)") == ["", "a", "an"]
    expect(combobox).to_have_attribute("aria-expanded", "true")
    expect(combobox).to_have_attribute("aria-controls", page.get_by_role("listbox").get_attribute("id"))
    for key, handle in (("ArrowUp", "@anton.berg"), ("ArrowDown", "@ann"), ("ArrowDown", "@anton.berg")):
        page.keyboard.press(key)
        active = page.get_by_role("option", selected=True)
        expect(active).to_contain_text(handle)
        expect(combobox).to_have_attribute("aria-activedescendant", active.get_attribute("id"))
    violations = Axe().run(page).response["violations"]
    assert [each["id"] for each in violations if each["impact"] != "minor"] == []
    page.keyboard.press("Tab")
    expect_draft(page, "me@home or @anton.berg |")
    expect(combobox).to_have_attribute("aria-expanded", "false")
    assert combobox.get_attribute("aria-activedescendant") is None
    page.keyboard.press("Tab")
    expect(page.locator("#next")).to_be_focused()


def test_the_host_gets_enter_only_when_the_list_is_closed(page):
    page.keyboard.type("@b\n@\n@")
    page.keyboard.press("Escape")
    expect_option_count(page, 0)
    page.keyboard.press("Enter")
    expect_draft(page, "@bob @ann @\n|")
    assert page.evaluate("hostKeys.filter((key) => key.length > 1)") == ["Enter"]


def test_a_tap_inserts_and_keeps_the_focus(page, tap):
    page.keyboard.type("@")
    tap(page.get_by_role("option", name="@bob"))
    expect_draft(page, "@bob |")
    expect(page.locator("#draft")).to_be_focused()


def test_leaving_the_textarea_closes_the_list(page):
    page.keyboard.type("@")
    expect_option_count(page, 4)
    page.focus("#next")
    expect_option_count(page, 0)


@pytest.mark.parametrize(
    ("draft", "text", "expected"),
    [
        ("ask @a|nton.berg now", "ask  now", "ask @ann |now"),
        ("ask @|bob, @anton.berg", "ask , @anton.berg", "ask @ann|, @anton.berg"),
        ("ask @anton|.b.", "ask .", "ask @anton.berg|."),
        ("＠山|本\nthanks", "\nthanks", "@山田 |\nthanks"),
    ],
)
def test_a_choice_replaces_the_whole_handle_at_the_caret(page, draft, text, expected):
    set_draft(page, draft)
    expect(page.get_by_role("listbox")).to_be_visible()
    assert page.evaluate("requests.at(-1).text") == text
    page.keyboard.press("Enter")
    expect_draft(page, expected)
    expect_option_count(page, 0)


def test_an_at_sign_typed_before_a_word_keeps_the_word(page):
    set_draft(page, "ask |about it")
    page.keyboard.type("@b\n")
    expect_draft(page, "ask @bob |about it")


def test_undo_reverts_an_insertion_and_redo_repeats_it(page):
    page.keyboard.type("ask @b\n")
    expect_draft(page, "ask @bob |")
    for keys, expected in (("ControlOrMeta+z", "ask @b"), ("ControlOrMeta+Shift+z", "ask @bob ")):
        page.keyboard.press(keys)
        expect(page.locator("#draft")).to_have_value(expected)


@pytest.mark.parametrize("key", ["Enter", "Tab"])
@pytest.mark.parametrize("is_open", [True, False])
def test_an_early_key_acts_on_the_current_prefix(page, key, is_open):
    page.evaluate("(value) => { isPaused = value }", not is_open)
    page.keyboard.type("@")
    expect_option_count(page, 4 * is_open)
    page.evaluate("isPaused = true")
    page.keyboard.type("ant")
    page.keyboard.press(key)
    expect_draft(page, "@ant|")
    page.evaluate(RESPOND_NEWEST_FIRST)
    expect_draft(page, "@anton.berg |")
    expect_option_count(page, 0)


@pytest.mark.parametrize(
    ("keys", "expected"), [("@b\nhello", "@bob hello|"), ("@b\n, hi", "@bob, hi|"), ("@zed\nhello", "@zed\nhello|")]
)
def test_text_typed_after_an_early_enter_is_kept(page, keys, expected):
    page.evaluate("isPaused = true")
    page.keyboard.type(keys)
    page.evaluate(RESPOND_NEWEST_FIRST)
    expect_draft(page, expected)


@pytest.mark.parametrize(("key", "expected"), [("Escape", "@bo|"), ("Backspace", "@b|"), ("Tab", "@bo|")])
def test_an_early_enter_can_be_cancelled(page, key, expected):
    page.evaluate("isPaused = true")
    page.keyboard.type("@bo\n")
    page.keyboard.press(key)
    page.evaluate(RESPOND_NEWEST_FIRST)
    expect_draft(page, expected)


def test_a_superseded_request_is_aborted_and_its_response_ignored(page):
    page.evaluate("isPaused = true")
    page.keyboard.type("@b")
    page.evaluate(RESPOND_NEWEST_FIRST)
    expect(page.get_by_role("option")).to_have_text(["@bob"])
    assert page.evaluate("requests.map((each) => each.signal.aborted)") == [True, False]


def test_a_failure_is_reported_and_leaves_the_keys_working(page):
    page.keyboard.type("@fail\n")
    expect_draft(page, "@fail\n|")
    assert page.evaluate("errors") == ["no back end"]


@pytest.mark.parametrize("options", [{"isComposing": True}, {"keyCode": 229}])
def test_the_keys_of_a_composition_are_left_to_the_input_method(page, options):
    page.keyboard.type("@")
    expect_option_count(page, 4)
    dispatch = "(options) => draft.dispatchEvent(new KeyboardEvent('keydown', { ...options, cancelable: true }))"
    assert all(page.evaluate(dispatch, options | {"key": key}) for key in ("ArrowDown", "Enter", "Tab", "Escape"))
    expect_draft(page, "@|")
    expect(page.get_by_role("option", selected=True)).to_contain_text("@ann")


@pytest.mark.parametrize("is_committed", [True, False])
def test_the_list_follows_a_composition(page, browser, is_committed):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium's protocol can drive an input method")
    session = page.context.new_cdp_session(page)
    page.keyboard.type("hi @")
    for text, count in (("や", 0), ("山", 1)):
        session.send("Input.imeSetComposition", {"text": text, "selectionStart": 1, "selectionEnd": 1})
        expect_option_count(page, count)
    if is_committed:
        session.send("Input.insertText", {"text": "山"})
        page.keyboard.press("Enter")
    else:  # a phone's keyboard is still composing when an option is tapped
        page.get_by_role("option").tap()
    page.keyboard.type("ok")
    expect_draft(page, "hi @山田 ok|")


def test_removing_the_element_restores_the_textarea(page):
    page.keyboard.type("@")
    page.evaluate("list.remove()")
    page.keyboard.type("b\n")
    expect_draft(page, "@b\n|")
    assert page.evaluate("draft.getAttributeNames()") == ["id"]
