"""The server's side of the worker processes: started on demand, kept warm, ended when late or idle."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from tools.base.errors import cause_of
from tools.documents import wire
from tools.documents.wire import Message, Request, UnreadableError

# Where the kernel has a sandbox, the layer above passes a command that starts the same worker inside it.
UNCONFINED = (sys.executable, "-I", "-m", "tools.documents.worker")

_WORKERS = min(4, max(2, os.cpu_count() or 2))
_CRASHED = "it is damaged or too large: the converter crashed or ran out of memory. Ask for another or a smaller copy"
_CLOSED = "the server is shutting down"


class Pool:
    def __init__(self, idle_seconds: float, command: Sequence[str]) -> None:
        self._idle_seconds, self._command = idle_seconds, command
        self._turns = threading.Semaphore(_WORKERS)
        self._lock = threading.Lock()
        self._idle: dict[_Worker, threading.Timer] = {}
        self._busy: set[_Worker] = set()
        self._closed = False

    def ask(self, request: Request, size: int, body: Iterable[bytes], deadline: float) -> Message:
        """Raises TimeoutError at the deadline, and UnreadableError if no worker lived to answer."""
        if not self._turns.acquire(timeout=max(0, deadline - time.monotonic())):
            raise TimeoutError
        try:
            seconds = deadline - time.monotonic()
            if seconds <= 0:
                raise TimeoutError
            worker = self._take()
            try:
                return worker.ask(Message(json.dumps(request), str(seconds)), size, body, seconds)
            finally:
                self._give_back(worker)
        finally:
            self._turns.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, {}
            busy = list(self._busy)
        for worker, timer in idle.items():
            timer.cancel()
            worker.close()
        # The threads that wait on these will close their pipes.
        for worker in busy:
            worker.kill()

    def _take(self) -> "_Worker":
        with self._lock:
            if self._closed:
                raise UnreadableError(_CLOSED)
            while self._idle:
                # The last one used, so that spare workers run out their idle time.
                worker, timer = self._idle.popitem()
                timer.cancel()
                if worker.is_alive():
                    break
                worker.close()
            else:
                worker = _Worker(self._command)
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: "_Worker") -> None:
        with self._lock:
            self._busy.remove(worker)
            if worker.is_alive() and not self._closed:
                self._idle[worker] = _after(self._idle_seconds, lambda: self._retire(worker))
                return
        worker.close()

    def _retire(self, worker: "_Worker") -> None:
        with self._lock:
            if self._idle.pop(worker, None) is None:
                return
        worker.close()


class _Worker:
    def __init__(self, command: Sequence[str]) -> None:
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # Only what Python itself may need to start.
                env={name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ},
                cwd=sys.prefix,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise UnreadableError(f"the converter did not start, because {cause_of(error)}") from error
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._killed = False

    def ask(self, request: Message, size: int, body: Iterable[bytes], seconds: float) -> Message:
        # Killing the worker ends a blocked read or write on every platform; Windows cannot poll a pipe.
        timer = _after(seconds, self.kill)
        try:
            wire.send_in_parts(self._requests, request, size, body)
            return wire.receive(self._replies)
        except BaseException as error:
            was_late = self._killed
            self.kill()
            if not isinstance(error, OSError | EOFError):
                raise
            raise (TimeoutError() if was_late else UnreadableError(_CRASHED)) from error
        finally:
            timer.cancel()
            timer.join()

    def is_alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def kill(self) -> None:
        self._killed = True
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._replies.close()
        # Closing flushes, and nobody is left to read.
        with contextlib.suppress(OSError):
            self._requests.close()


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
