"""The server's ends of one command's output and input."""

import asyncio
import os
from collections.abc import Callable
from typing import Literal

from tools.errors import ToolError
from tools.limits import MIB

_CHUNK_BYTES = 65536
_UNREAD_INPUT_BYTES = MIB
# A pipe holds at most 1 MiB. More than that comes from a writer that is no part of the command.
_LAST_CHUNKS = 32

Kind = Literal["plain", "interactive", "spare"]
# Output, input and status: whether the server writes to each.
_DIRECTIONS = {"plain": (False,), "interactive": (False, True), "spare": (False, True, False)}


class Pipes:
    def __init__(self, loop: asyncio.AbstractEventLoop, kind: Kind) -> None:
        self._loop = loop
        self._deliver: Callable[[bytes], None] | None = None
        self._unsent = b""
        self._closes_when_sent = self._awaits_room = False
        near: list[int] = []
        # In the order that the runner expects.
        self.far_ends: list[int] = []
        try:
            for we_write in _DIRECTIONS[kind]:
                ends = os.pipe()
                near.append(ends[we_write])
                self.far_ends.append(ends[not we_write])
                os.set_blocking(near[-1], False)
        except OSError:
            for end in near + self.far_ends:
                os.close(end)
            raise
        self._output, self._input, self._status = [*near, None, None][:3]

    def report_status_to(self, report: Callable[[int], None]) -> None:
        """For a spare shell. One that dies or calls `exit` reports nothing."""
        status = self._status
        assert status is not None

        def read() -> None:
            self._loop.remove_reader(status)
            if (line := os.read(status, 16).strip()).isdigit():
                report(int(line))

        self._loop.add_reader(status, read)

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
            self._awaits_room = True
            self._loop.add_writer(self._input, self._send)
        elif self._closes_when_sent:
            self._close_input_now()
        else:
            self._stop_awaiting_room(self._input)

    def _stop_awaiting_room(self, descriptor: int) -> None:
        if self._awaits_room:
            self._awaits_room = False
            self._loop.remove_writer(descriptor)

    def close_input(self) -> None:
        self._closes_when_sent = True
        if not self._unsent:
            self._close_input_now()

    def _close_input_now(self) -> None:
        if self._input is not None:
            self._stop_awaiting_room(self._input)
            os.close(self._input)
            self._input, self._unsent = None, b""

    def _close_output(self) -> None:
        if self._output is not None:
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output = None

    def drain(self) -> None:
        for _ in range(_LAST_CHUNKS):
            if not self._read():
                break

    def close(self) -> None:
        self._close_output()
        self._close_input_now()
        if self._status is not None:
            self._loop.remove_reader(self._status)
            os.close(self._status)
            self._status = None
