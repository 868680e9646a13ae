"""Browsers for the pages' tests: Chromium, which CI requires, and Firefox where it is on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import Locator, expect, sync_playwright

EXECUTABLES = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox", "firefox-esr")}
expect.set_options(timeout=60_000)  # the first suggestion may wait for a compiler


# Not for the session: Playwright's event loop would stop other modules from calling `asyncio.run`.
@pytest.fixture(scope="module", params=EXECUTABLES)
def browser(request):
    name = request.param
    path = next(filter(None, map(shutil.which, EXECUTABLES[name])), None)
    if not path and (name == "firefox" or "CI" not in os.environ):
        pytest.skip(f"{name} is not on PATH")
    channel = "moz-firefox" if name == "firefox" else None  # an unpatched Firefox, over WebDriver BiDi
    with sync_playwright() as playwright, playwright[name].launch(executable_path=path, channel=channel) as browser:
        yield browser


@pytest.fixture
def tap(browser):
    """Playwright sends no touch events to Firefox, which therefore gets a click."""
    return Locator.tap if browser.browser_type.name == "chromium" else Locator.click


@pytest.fixture
def page(browser):
    with browser.new_page(has_touch=True) as page:
        yield page
