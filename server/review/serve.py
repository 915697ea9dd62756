"""Serving the review page on loopback, and opening it."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import anyio

from server import event_loop
from server.review.activity import Activity
from server.review.app import ReviewApp
from server.review.desk import Desk
from server.transports.http.serve import QuietServer
from tools.base.errors import SetupError, state_errors
from tools.base.private_folders import make_private
from tools.base.state import state_folder
from tools.documents.converter import Converter
from tools.shell.readers import worker_command
from tools.workspace.changes.history.history import History
from tools.workspace.snapshots.tracker import catch_up

_COUNT_SECONDS = 0.5
_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open_new_tab(sys.argv[1]))"


def serve_review(folder: Path, port: int, open_browser: bool, announce: Callable[[str], None]) -> None:
    """Serve until a signal says to stop."""
    state = state_folder(folder)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SetupError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Leave --port out.") from None
    with listener, review_app(folder, listener) as app, contextlib.ExitStack() as stack:
        server = QuietServer(app)

        async def announce_and_wait() -> None:
            announce(app.url)
            if open_browser:
                stack.enter_context(opened(app.url, state, os.environ))
            await anyio.sleep_forever()

        async def main() -> None:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.serve, [listener])
                await event_loop.until_signal(announce_and_wait)
                server.stop()
                await server.drop_stragglers()

        event_loop.run(main)


@contextlib.contextmanager
def review_app(folder: Path, listener: socket.socket) -> Iterator[ReviewApp]:
    with History(state_folder(folder)) as history, contextlib.closing(Converter(worker_command())) as converter:
        catch_up(history)
        desk = Desk(folder, history, converter)
        with _counting(desk.activity):
            yield ReviewApp(desk, listener.getsockname()[1])


@contextlib.contextmanager
def _counting(activity: Activity) -> Iterator[None]:
    stop = threading.Event()

    def count() -> None:
        while not stop.wait(_COUNT_SECONDS):
            # A file that cannot be read now is read on the next round.
            with contextlib.suppress(OSError):
                activity.count(stop)

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def opened(url: str, state: Path, environment: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """The browser is given a private file that leads to `url`, since any process may read its command line."""
    with state_errors(state):
        descriptor, name = tempfile.mkstemp(".html", "review-", make_private(state))
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}"><a href="{url}">Open</a>')
    # In a process of its own, because a browser may print to stdout, or stay in the foreground.
    opener = subprocess.Popen(
        [sys.executable, "-I", "-c", _OPEN, Path(name).as_uri()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=state.anchor,
        env=environment,
        start_new_session=True,
    )
    threading.Thread(target=opener.wait, daemon=True).start()
    try:
        yield opener
    finally:
        Path(name).unlink(missing_ok=True)
