"""The server's ends of one command's output and input."""

import asyncio
import os
from collections.abc import Callable

from tools.errors import ToolError
from tools.limits import MIB

_CHUNK_BYTES = 65536
_UNREAD_INPUT_BYTES = MIB
# A pipe holds at most 1 MiB. More than that comes from a writer that is no part of the command.
_LAST_CHUNKS = 32


class Pipes:
    def __init__(self, loop: asyncio.AbstractEventLoop, with_input: bool) -> None:
        self._loop = loop
        self._deliver: Callable[[bytes], None] | None = None
        self._input: int | None = None
        self._unsent = b""
        self._closes_when_sent = False
        output, far_output = os.pipe()
        self._output: int | None = output
        self.far_ends = [far_output]
        os.set_blocking(output, False)
        if with_input:
            try:
                far_input, self._input = os.pipe()
            except OSError:
                os.close(output)
                os.close(far_output)
                raise
            self.far_ends.append(far_input)
            os.set_blocking(self._input, False)

    def deliver_to(self, deliver: Callable[[bytes], None]) -> None:
        self._deliver = deliver
        if self._output is not None:
            self._loop.add_reader(self._output, self._read)

    def _read(self) -> bool:
        if self._output is None or self._deliver is None:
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
        if len(self._unsent) + len(data) > _UNREAD_INPUT_BYTES:
            raise ToolError("The job is not reading its input: 1 MiB is waiting. Stop it, or try again later.")
        if self._input is not None and not self._closes_when_sent:
            self._unsent += data
            self._send()
        if self._input is None or self._closes_when_sent:
            raise ToolError("The job's input is closed. Only a command started with background=true takes input.")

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

    def close(self) -> None:
        """Deliver what is left, then close both."""
        for _ in range(_LAST_CHUNKS):
            if not self._read():
                break
        self._close_output()
        self._close_input_now()
