"""The server's pages, in a browser."""

import re
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from fastapi import FastAPI
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

import mention_jax as mj
from mention_jax.data.spec import get_bundled_spec_path
from mention_jax.data.synthetic import read_spec
from tests.server.support import (
    LIVE_MODEL,
    PAGE_DIRECTORY,
    TOKEN,
    fetch_handles,
    observe_posts,
    start_test_server,
    start_test_service,
)
from tests.support import ROOT, START, get_posts, make_post

# Elements that clip their content or extend past the viewport.
FIND_CLIPPED_ELEMENTS = """[...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && (
        each.getBoundingClientRect().right > innerWidth
        || (each.clientWidth && each.scrollWidth > each.clientWidth + 1)))
    .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def demo_server(tmp_path_factory):
    """What `make demo` serves. Tests that change the real model use `client` instead."""
    directory = tmp_path_factory.mktemp("demo")
    mj.create(mj.read_corpus()).save(directory / "model")
    with start_test_service(directory, directory / "model") as server:
        yield server


@pytest.fixture
def demo_client(demo_server):
    return demo_server[0]


@pytest.fixture
def client(tmp_path):
    with start_test_service(tmp_path) as (client, _):
        yield client


def open_page(page, client, path="/"):
    """Return a list that collects errors, and the address of any request outside the server."""
    base_url, errors = str(client.base_url), []
    page.on("request", lambda request: request.url.startswith((base_url, "data:")) or errors.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(base_url + path)
    return errors


def locate_rows(page):
    return page.locator("#suggestions .handle")


def open_example(page, team):
    page.get_by_role("button", name=team).click()
    expect(locate_rows(page)).to_have_count(6)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def find_accessibility_violations(page):
    violations = Axe().run(page).response["violations"]
    return [(each["id"], each["nodes"][0]["html"]) for each in violations if each["impact"] != "minor"]


def test_an_outsiders_draft_on_a_teams_topic_has_one_of_its_experts_in_the_first_three(demo_client):
    teams = [team.name for team in read_spec(get_bundled_spec_path("community")).teams]
    handles, examples = list(mj.read_corpus().profiles), demo_client.get("/overview").json()["examples"]
    assert [example["team"] for example in examples] == teams
    for index, example in enumerate(examples):
        experts = set(handles[index :: len(teams)])
        outsiders = [handle for handle in handles if handle not in experts]
        drafts = [{"text": example["text"], "author": author} for author in outsiders]
        results = demo_client.post("/recommend_many", json={"drafts": drafts, "k": 3}).json()["results"]
        has_expert = [any(each["user"] in experts for each in result["suggestions"]) for result in results]
        assert has_expert[outsiders.index(example["author"])], example
        assert sum(has_expert) >= 0.9 * len(outsiders), example  # a random order would give 44%


def test_the_keyboard_alone_writes_a_mention(page, demo_client):
    errors, draft = open_page(page, demo_client), page.locator("#draft")
    expect(draft).to_be_focused()
    author = demo_client.get("/overview").json()["authors"][1]
    for key in ("Shift+Tab", "Shift+Tab"):
        page.keyboard.press(key)
    page.keyboard.type(author)
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)

    page.keyboard.type("mail me@home or @")
    expected = fetch_handles(demo_client, text="mail me@home or ", author=author, k=6)
    expect(locate_rows(page)).to_have_text([f"@{user}" for user in expected])
    for key, position in (("ArrowUp", -1), ("ArrowDown", 0), ("ArrowDown", 1)):
        page.keyboard.press(key)
        expect(page.locator("[aria-selected=true] .handle")).to_have_text(f"@{expected[position]}")
        expect(page.locator("#reasons h2")).to_contain_text(f"@{expected[position]}")
    expect(page.locator("#reasons .post").first).to_be_visible()
    page.keyboard.press("Enter")
    expect(draft).to_have_value(written := f"mail me@home or @{expected[1]} ")

    page.keyboard.type("@")
    expect(locate_rows(page).first).to_be_visible()
    page.keyboard.press("Escape")
    expect(locate_rows(page)).to_have_count(0)
    page.keyboard.press("Enter")
    expect(draft).to_have_value(f"{written}@\n")
    assert errors == []


def test_the_page_labels_synthetic_data_and_offers_examples_only_for_it(page, demo_client, client):
    for each, count in ((demo_client, 1), (client, 0)):
        open_page(page, each)
        expect(page.locator("#draft")).to_be_visible()
        expect(page.get_by_text("Synthetic data").filter(visible=True)).to_have_count(count)
        expect(page.locator("#examples button")).to_have_count(6 * count)


def test_names_and_plain_reasons_are_shown(page, demo_client):
    example = demo_client.get("/overview").json()["examples"][0]
    body = {"text": example["text"], "author": example["author"], "explain": True}
    best = demo_client.post("/recommend", json=body).json()["suggestions"][0]
    reasons = best["explanation"]["reasons"]
    open_page(page, demo_client)
    open_example(page, example["team"])
    expect(page.locator(".summary").first).to_have_text(f"{best['name']} @{best['user']}{reasons[0]}")
    expect(page.locator("#reasons .sentences li")).to_have_text(reasons)


def test_a_post_sent_by_touch_changes_the_list_but_not_the_real_model(page, tap, demo_server):
    client, service = demo_server
    post_count, errors = service.recommender.model.history.row_count, open_page(page, client)
    tap(page.get_by_role("button", name="firmware"))
    expect(locate_rows(page)).to_have_count(6)
    before = locate_rows(page).all_text_contents()
    tap(page.get_by_role("option", name=before[-1]))
    tap(page.get_by_role("button", name="Send"))
    expect(page.locator("#sent-posts")).to_contain_text(f"flash driver {before[-1]}")
    expect(page.get_by_role("option", name=before[-1])).to_contain_text(re.compile(r"% was [\d.]+%"))
    assert locate_rows(page).all_text_contents().index(before[-1]) < 5
    assert service.recommender.model.history.row_count == post_count
    tap(page.get_by_role("button", name="Discard"))
    expect(locate_rows(page)).to_have_text(before)
    assert errors == []


def test_a_user_mentioned_after_the_caret_is_not_offered(page, demo_client):
    open_page(page, demo_client)
    open_example(page, "billing")
    handle = locate_rows(page).first.text_content()
    page.locator("#draft").fill(f" and {handle}")
    page.keyboard.press("Home")
    page.keyboard.type(handle[:3])
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert handle not in locate_rows(page).all_text_contents()
    page.locator("#draft").fill(handle[:3])
    expect(locate_rows(page).filter(has_text=handle)).to_be_visible()


def test_the_reasons_do_not_outlast_their_draft(page, demo_client):
    open_page(page, demo_client)
    title = page.locator("#reasons h2")
    for key in ("Backspace", "Enter", "Escape"):
        open_example(page, "design")
        expect(title).to_be_visible()
        page.keyboard.press(key)
        expect(title).to_have_count(0)
    open_example(page, "design")
    page.evaluate("() => { window.fetch = () => new Promise(() => {}) }")
    page.keyboard.type("z")
    expect(title).to_be_hidden()


def test_a_stopped_server_gives_a_plain_message(page, tmp_path):
    with start_test_service(tmp_path) as (client, _):
        open_page(page, client)
        expect(page.locator("#draft")).to_be_focused()
    page.keyboard.type("@")
    expect(page.get_by_role("alert")).to_contain_text("The server is not responding.")


def test_nothing_is_cut_off_at_320_pixels(page, client):
    handle = "zz" + "long" * 15
    observe_posts(client, make_post(10**6, handle, "quasar " + "word" * 30))
    page.set_viewport_size({"width": 320, "height": 640})
    open_page(page, client)
    page.locator("#draft").fill("quasar @zz")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#sent-posts li")).to_be_visible()
    page.keyboard.type("zzl")
    expect(page.locator("#reasons h2")).to_contain_text(handle)
    assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []


def test_the_demo_is_accessible_in_both_color_schemes_and_fits_a_phone(page, demo_client):
    open_page(page, demo_client)
    open_example(page, "security")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".previous").first).to_be_visible()
    assert find_accessibility_violations(page) == []
    page.evaluate("document.documentElement.style.colorScheme = 'dark'")
    page.set_viewport_size({"width": 320, "height": 640})
    assert find_accessibility_violations(page) == []
    assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []


def test_markup_in_posts_handles_and_channels_shows_as_text(page, client):
    handle, channel = 'zz<img src=x onerror="alert(1)">', "</select><i>room</i>"
    text = "<script>alert(2)</script><b>quasar</b> &amp;"
    observe_posts(client, make_post(10**6, handle, text, channel=channel))
    errors = open_page(page, client)
    page.locator("#channel").select_option(label=channel)
    page.locator("#draft").fill("quasar @zz")
    expect(locate_rows(page)).to_have_text([f"@{handle}"])
    expect(page.locator("#reasons .post p")).to_have_text([text])
    expect(page.locator("body :is(img, script, b, i)")).to_have_count(0)
    locate_rows(page).click()
    expect(page.locator("#draft")).to_have_value(f"quasar @{handle} ")
    assert errors == []


def test_the_page_neither_offers_nor_quotes_what_is_private(page, client):
    secret = make_post(10**6, "zed", "quasar secret", channel="boardroom", private=True)
    observe_posts(client, secret, make_post(10**6 + 1, "zed", "quasar lunch", channel="boardroom"))
    open_page(page, client)
    page.locator("#draft").fill("quasar @zed")
    expect(page.locator("#reasons .post p")).to_have_text(["quasar lunch"])
    assert "boardroom" not in page.content()


def test_the_page_asks_for_the_token_and_serves_a_model_without_explanations(page, tmp_path):
    with start_test_service(tmp_path, LIVE_MODEL.parent / "car", TOKEN) as (client, _):
        open_page(page, client)
        expect(page.locator("#token")).to_be_focused()
        page.locator("#token").fill("пароль")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("A token has only ASCII letters")
        assert find_accessibility_violations(page) == []
        page.keyboard.type("wrong\n")
        expect(page.locator("#problem")).to_have_text("That is not this server's token.")
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#draft")).to_be_focused()
        page.keyboard.type("@")
        expect(page.locator("#reasons")).to_contain_text("car does not explain")


def test_the_openapi_page_changes_only_the_scratch_copy_and_needs_nothing_from_outside(page, tmp_path):
    with start_test_service(tmp_path) as (client, service):
        observe_posts(client, mj.Post("123", "zed", START, "the post that the example of /forget names"))
        posts, errors = get_posts(service.recommender), open_page(page, client, "/docs")
        for path, expected in (("recommend", '"suggestions"'), ("forget", '"found": true'), ("observe", '"added": 1')):
            operation = page.locator(".opblock", has=page.get_by_text(f"/{path}", exact=True))
            operation.get_by_text(f"/{path}", exact=True).click()
            for button in ("Try it out", "Execute"):
                operation.get_by_role("button", name=button).click()
            expect(operation.locator(".live-responses-table")).to_contain_text(expected)
        assert get_posts(service.recommender) == posts
        assert errors == []


def test_the_documented_site_and_back_end_work(page, demo_client, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/mention-list.md").read_text(), re.DOTALL))
    monkeypatch.setenv("MENTION_JAX_URL", str(demo_client.base_url))
    monkeypatch.setenv("MENTION_JAX_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    app = FastAPI()
    app.add_route("/", HTMLResponse(blocks["html"]))
    app.mount("/static", StaticFiles(directory=PAGE_DIRECTORY))
    exec(blocks["python"], namespace := {"app": app, "get_current_user": lambda: "omar.haddad"})
    with closing(namespace["mention_jax"]), start_test_server(app) as site:
        open_page(page, site)
        page.get_by_label("Message").fill("hello @ines")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Message")).to_have_value("hello @ines.moreno ")


def test_a_page_of_another_origin_can_neither_read_nor_post(page, client):
    top_user = fetch_handles(client)[0]
    attempts = """async ([server, user]) => {
        const forget = { method: "POST", body: JSON.stringify({ user }) };
        await fetch(`${server}/forget`, { ...forget, mode: "no-cors" }).catch(() => {});
        const headers = { "Content-Type": "application/json" };
        const tries = [fetch(`${server}/forget`, { ...forget, headers }), fetch(`${server}/overview`)];
        return (await Promise.allSettled(tries)).map((each) => each.status);
    }"""
    with start_test_server(HTMLResponse("another site")) as other:
        open_page(page, other)
        assert page.evaluate(attempts, [str(client.base_url), top_user]) == ["rejected"] * 2
    assert top_user in fetch_handles(client)
