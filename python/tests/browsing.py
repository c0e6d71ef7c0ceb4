"""Headless Chromium on the dashboard."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

RAMP = {
    "opencl": {
        "code": "kernel void ramp(global int *y) { y[get_global_id(0)] = get_global_id(0); }"
    },
    "buffers": {"y": {"dtype": "i32", "shape": [64], "output": True}},
    "steps": [{"kernel": "ramp", "global": [64], "args": ["y"]}],
}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def signed_in(browser, server, token):
    """By keyboard alone. No script may fail, and nothing may load from elsewhere."""
    page, trouble = browser.new_page(base_url=server, ignore_https_errors=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: is_harmless(message) or trouble.append(message))
    page.on("request", lambda r: r.url.startswith((server, "blob:")) or trouble.append(r))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/")
    sign_in(page, token)
    expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    yield page
    page.close()
    assert trouble == []


def is_harmless(message):
    """Chromium itself tries to keep the colour of text that is typed over, by an inline style."""
    return message.type != "error" or message.text.startswith(("Failed to load", "Applying inline"))


def sign_in(page, token):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(token + "\n")


@pytest.fixture
def page(browser, cluster):
    with signed_in(browser, *cluster) as page:
        yield page


def text_of(page):
    return page.locator("code-editor").first.evaluate("editor => editor.value")


def card(page, title):
    return page.locator(f"[data-key='{title}']")
