"""Headless Chromium, which can reach nothing but loopback."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


def sign_in(page, url, key):
    page.goto(url)
    page.locator("[name=key]:focus").wait_for()
    page.keyboard.insert_text(key)
    page.keyboard.press("Enter")
    page.get_by_role("navigation", name="Views").wait_for()
    return page
