import contextlib
import functools
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import forking
from tests.http_support import HttpServer
from tests.support import COMMAND, StdioServer, text_of


@contextlib.contextmanager
def review_process(folder, *options, env=None):
    """Yields the process and the page's URL, which must be all that the command prints to stdout."""
    command = [*COMMAND, "review", str(folder), *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with forking.start(command, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.terminate()
            more, complaints = process.communicate(timeout=30)
    assert (more, "Traceback" in complaints) == ("", False), complaints


@contextlib.contextmanager
def review_server(folder, *options, env=None):
    with review_process(folder, *options, env=env) as (_, address):
        yield address


@pytest.fixture
def review(ws):
    with review_process(ws, "--no-open") as started:
        yield started


@pytest.fixture
def url(review):
    return review[1]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    # The browser can resolve no name, so nothing leaves the machine.
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--no-proxy-server"]
    with api.sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=offline) as launched:
        yield launched


@contextlib.contextmanager
def firefox():
    """The system's own, through WebDriver BiDi."""
    program = shutil.which("firefox-esr") or pytest.skip("needs firefox-esr")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    # Every name leads to this machine, so nothing leaves it.
    offline = {"network.dns.forceResolve": "127.0.0.1", "network.proxy.type": 0}
    options = {"channel": "moz-firefox", "executable_path": program, "firefox_user_prefs": offline}
    with api.sync_playwright() as driver, driver.firefox.launch(**options) as launched:
        yield launched


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as launched:
        yield launched


class Served:
    """An agent with a server of its own. `start` gives the future of a call that may wait for the user."""

    def __init__(self, client, process, pool):
        self.call, self.process = client.call, process
        self.start = functools.partial(pool.submit, client.call)

    def run(self, command, **arguments):
        return text_of(self.call("run_command", command=command, **arguments))


@pytest.fixture(params=["stdio", "http"])
def serve(request, ws):
    """`serve(name, **safety)` starts an agent."""
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:

        def start(name="ann", **safety):
            (config := ws.parent / f"{name}.yaml").write_text(json.dumps({"agent": {"safety": safety}}))
            if request.param == "stdio":
                client = server = stack.enter_context(StdioServer(ws, "--agent", name, "--config", config))
            else:
                server = stack.enter_context(HttpServer(ws, "--config", config))
                client = stack.enter_context(server.client("new", server.key(name)))
            return Served(client, server.process, pool)

        yield start


def press(within, name):
    within.get_by_role("button", name=name).first.click()


def event(page, text):
    return page.locator("li.event", has_text=text).first


@pytest.fixture
def page(browser, url):
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.goto(url)
        yield opened
    assert not faults
