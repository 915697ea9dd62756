import contextlib
import os
import shutil
import subprocess

import pytest

from tests import forking
from tests.support import COMMAND


@contextlib.contextmanager
def review_server(folder, *options, env=None):
    """Yields the page's URL, which must be all that the command prints to stdout."""
    command = [*COMMAND, "review", str(folder), *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with forking.start(command, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
            more, complaints = process.communicate(timeout=30)
    assert (more, "Traceback" in complaints) == ("", False), complaints


@pytest.fixture
def url(ws):
    with review_server(ws, "--no-open") as address:
        yield address


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    # The browser can resolve no name, so nothing leaves the machine.
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with api.sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=offline) as launched:
        yield launched


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, url):
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.goto(url)
        yield opened
    assert not faults
