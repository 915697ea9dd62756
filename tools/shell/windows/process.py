"""One command on Windows: a shell in a job object, and threads for its pipes, which an event loop cannot watch."""

import asyncio
import contextlib
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.base.windows_job import JobObject
from tools.shell.backend import ProcessListener, check_input
from tools.workspace.changes.writes import write_all

if sys.platform != "win32":
    raise ImportError("only for Windows")

_KILLED = 137
_CHUNK_BYTES = 64 * KIB
# A console's host outlives its shell by a moment, and must not be taken for something that was left running.
_SETTLE_SECONDS = 0.5
_DRAIN_SECONDS = 2.0


class WindowsProcess:
    has_terminal = False

    def __init__(
        self, arguments: list[str], script: bytes, folder: Path, environment: dict[str, str], listener: ProcessListener
    ) -> None:
        """`script` is the shell's first input."""
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self.ended: asyncio.Future[None] = self._loop.create_future()
        with contextlib.ExitStack() as undo:
            self._job = undo.enter_context(contextlib.closing(JobObject()))
            self._shell = subprocess.Popen(
                arguments,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=environment,
                creationflags=subprocess.CREATE_NO_WINDOW,
            )
            undo.enter_context(self._shell)
            self._job.add(self._shell.pid)
            undo.pop_all()
        self._input: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._input.put(script)
        self._takes_input = True
        # The loop counts the first and the writing thread the second.
        self._queued, self._sent = len(script), 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        for work in (self._write, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def write(self, data: bytes) -> None:
        check_input(self._takes_input, self._queued - self._sent + len(data))
        self._queued += len(data)
        self._input.put(data)

    def close_input(self) -> None:
        self._takes_input = False
        self._input.put(None)

    def interrupt(self) -> None:
        raise ToolError("Jobs have no terminal on Windows, so Ctrl-C cannot reach them. Use stop.")

    def stop(self) -> None:
        if not self.ended.done():
            self._job.terminate(_KILLED)

    def _write(self) -> None:
        assert self._shell.stdin
        with contextlib.suppress(OSError), self._shell.stdin as pipe:
            while (data := self._input.get()) is not None:
                write_all(pipe.fileno(), data)
                self._sent += len(data)
        self._takes_input = False

    def _read(self) -> None:
        assert self._shell.stdout
        delivered = threading.Semaphore(0)

        def deliver(data: bytes) -> None:
            delivered.release()
            if not self.ended.done():
                self._listener.on_output(data)

        with contextlib.suppress(OSError), self._shell.stdout as pipe:
            while (data := pipe.read(_CHUNK_BYTES)) and self._on_loop(deliver, data):
                # One chunk at a time, so that memory stays flat when the loop is the slower of the two.
                delivered.acquire()

    def _watch(self) -> None:
        code = _as_bash_reports(self._shell.wait())
        settled_at = time.monotonic() + _SETTLE_SECONDS
        while not self._job.is_empty() and time.monotonic() < settled_at:
            time.sleep(0.002)
        if left_running := not self._job.is_empty():
            self._on_loop(self._listener.on_exit, code)
            while not self._job.is_empty():
                time.sleep(0.05)
        self._reader.join(_DRAIN_SECONDS)
        self._on_loop(self._finish, None if left_running else code)

    def _finish(self, unreported_code: int | None) -> None:
        self.ended.set_result(None)
        self.close_input()
        self._job.close()
        if unreported_code is not None:
            self._listener.on_exit(unreported_code)
        self._listener.on_gone("")

    def _on_loop(self, call: Callable[..., None], argument: object) -> bool:
        try:
            self._loop.call_soon_threadsafe(call, argument)
        except RuntimeError:
            return False  # The server is exiting.
        return True


def _as_bash_reports(code: int) -> int:
    """To Windows, a shell that signal N ended exits with N * 256."""
    return 128 + (code >> 8 & 0x7F) if 0xFF < code <= 0xFFFF else code
