"""Retakes page.png. While `make demo` runs: python docs/capture_page.py [URL]. Needs the test extra and Chromium."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright


def capture_page(url: str = "http://127.0.0.1:8000") -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1_180, "height": 400}, device_scale_factor=1.5)
        page.goto(url)
        page.get_by_role("button", name="firmware").click()
        page.get_by_role("listbox", name="Users to mention").wait_for()
        page.screenshot(path=Path(__file__).with_name("page.png"), full_page=True)


if __name__ == "__main__":
    capture_page(*sys.argv[1:])
