"""The server's ends of one command's output and input."""

import asyncio
import os
import sys
import time

from tools.shell.backend import ProcessListener, check_input
from tools.shell.runner.terminal import relay_wire

if sys.platform == "win32":
    raise ImportError("not for Windows")

# What a pipe holds, unless it was enlarged.
_CHUNK_BYTES = 65536
# A pipe holds at most 1 MiB. More than that comes from a writer that is no part of the command.
_LAST_CHUNKS = 32
_COSTLY_SECONDS = 0.005


class Pipes:
    def __init__(self, loop: asyncio.AbstractEventLoop, listener: ProcessListener, interactive: bool) -> None:
        self._loop = loop
        self._listener = listener
        # Known from the relay's first report.
        self.has_terminal = False
        self._is_interactive = interactive
        self._written = self._typed = 0
        self._unsent = b""
        self._closes_when_sent = False
        near: list[int] = []
        # For the runner: the command's output, then its input if it has one.
        self.far_ends: list[int] = []
        try:
            for we_write in (False, True) if interactive else (False,):
                ends = os.pipe()
                near.append(ends[we_write])
                self.far_ends.append(ends[not we_write])
                os.set_blocking(near[-1], False)
        except OSError:
            for end in near + self.far_ends:
                os.close(end)
            raise
        self._output, self._input = [*near, None][:2]
        self._resume()

    def _resume(self) -> None:
        if self._output is not None:
            self._loop.add_reader(self._output, self._on_readable)

    def _on_readable(self) -> None:
        """Output that is costly to draw, such as a flood of cursor movements, gets only a share of the event loop."""
        began = time.thread_time()
        self._read()
        if (cost := time.thread_time() - began) > _COSTLY_SECONDS and self._output is not None:
            self._loop.remove_reader(self._output)
            self._loop.call_later(cost, self._resume)

    def _read(self) -> bool:
        if self._output is None:
            return False
        try:
            data = os.read(self._output, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._deliver(data)
        else:
            self._close_output()
        return bool(data)

    def _deliver(self, data: bytes) -> None:
        # A report is written in one piece, and a read empties the pipe, so none is ever split.
        last = None
        if self._is_interactive and (reports := list(relay_wire.REPORT.finditer(data))):
            self.has_terminal, last = True, reports[-1]
            data = relay_wire.REPORT.sub(b"", data)
        if data:
            self._listener.on_output(data)
        if last:
            activity, received, untyped = map(int, last.groups())
            self._typed = received - untyped
            if received == self._written:
                self._listener.on_activity(relay_wire.Activity(activity))

    def write(self, data: bytes) -> None:
        waiting = self._written - self._typed if self.has_terminal else len(self._unsent)
        is_open = self._input is not None and not self._closes_when_sent
        check_input(is_open, 0 if data == relay_wire.INTERRUPT else waiting + len(data))
        self._written += len(data)
        self._unsent += data
        self._send()
        # Sending may have shown that the job closed its end.
        check_input(self._input is not None, 0)

    def _send(self) -> None:
        assert self._input is not None
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._close_input_now()
            return
        if self._unsent:
            self._loop.add_writer(self._input, self._send)
        elif self._closes_when_sent:
            self._close_input_now()
        else:
            self._loop.remove_writer(self._input)

    def close_input(self) -> None:
        if self.has_terminal:
            self.write(relay_wire.END_OF_FILE)
            return
        self._closes_when_sent = True
        if not self._unsent:
            self._close_input_now()

    def _close_input_now(self) -> None:
        if self._input is not None:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input, self._unsent = None, b""

    def _close_output(self) -> None:
        if self._output is not None:
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output = None

    def drain_and_close(self) -> None:
        for _ in range(_LAST_CHUNKS):
            if not self._read():
                break
        self._close_output()
        self._close_input_now()
