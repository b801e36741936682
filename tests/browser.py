"""Headless Chromium, driven by the chromedriver on PATH."""

import os
from contextlib import contextmanager

from selenium import webdriver

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,1000",
]


@contextmanager
def chromium(program, profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if as_root:
        options.add_argument("--no-sandbox")
    for flag in [*_FLAGS, f"--user-data-dir={profile}"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Away from UTC, so that a time drawn in the browser's zone shows.
    service = webdriver.ChromeService(
        program("chromedriver"), env=os.environ | {"TZ": "Asia/Tokyo"}
    )
    with webdriver.Chrome(options, service) as browser:
        yield browser


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)"
    return browser.execute_script(script, selector)


def errors(browser):
    """Exceptions, and anything refused or not found, since the last call."""
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
