import functools
import os
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from support import SITE


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("TOKENBOOK_BROWSER") or shutil.which("chromium")
    if not program and not os.environ.get("CI"):
        pytest.skip("NOT TESTED: put chromium on PATH, or name a browser in TOKENBOOK_BROWSER")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture(scope="module")
def address():
    """Under a sub-path, as on GitHub Pages, so that a link from the root would break."""
    assert SITE.is_dir(), "Build the book first: tokenbook book"
    handler = functools.partial(Quiet, directory=SITE.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{SITE.name}"
        server.shutdown()


@pytest.fixture
def page(browser):
    """A page that cannot reach outside this machine. Trying to, or any error, fails the test."""
    page, faults = browser.new_page(), []
    outside = re.compile(r"^https?://(?!127\.0\.0\.1:)")
    page.route(outside, lambda route: (faults.append(route.request.url), route.abort()))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "console",
        lambda line: line.type == "error" and faults.append(f"{line.text} {line.location}"),
    )
    yield page
    page.close()
    assert not faults


@pytest.fixture
def responds():
    """Assert that a figure's first slider, moved by keyboard, changes more than its own label."""

    def press(frame):
        def text():
            body = frame.locator("#figure").inner_text()
            return body.replace(frame.locator("label:has([type=range])").first.inner_text(), "")

        slider, before = frame.locator("[type=range]").first, text()
        slider.press("ArrowRight")
        assert text() != before

    return press
