"""The server's ends of one command's output and input."""

import asyncio
import os
import sys
from collections.abc import Callable

from tools.shell.backend import check_input

assert sys.platform != "win32"

_CHUNK_BYTES = 65536
# A pipe holds at most 1 MiB. More than that comes from a writer that is no part of the command.
_LAST_CHUNKS = 32


class Pipes:
    def __init__(self, loop: asyncio.AbstractEventLoop, deliver: Callable[[bytes], None], interactive: bool) -> None:
        self._loop = loop
        self._deliver = deliver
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
        loop.add_reader(near[0], self._read)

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

    def write(self, data: bytes) -> None:
        check_input(self._input is not None and not self._closes_when_sent, len(self._unsent) + len(data))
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
