"""A stdio transport that ends the server's whole process group, and says why a server stopped answering.

The SDK's own leaves a server's children running when the server exits by itself, and reads a line of any length.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TextIO, cast

import anyio
from anyio.abc import ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectSendStream
from mcp import StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter

from token_budget.errors import BudgetError
from token_budget.sources.endpoint import Endpoint

MAX_MESSAGE = 64 * 1024 * 1024
_GRACE = 0.5
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class ServerEndedError(BudgetError):
    """`log` is the end of its stderr. A configured server's may hold secrets in any form, so is never quoted."""

    def __init__(self, endpoint: Endpoint, how: str, log: str) -> None:
        last_words = "" if endpoint.configured else log.strip().rpartition("\n")[2]
        super().__init__(f"it {how} before listing its tools{': ' if last_words else ''}{last_words}")
        self.how, self.log = how, log


if sys.platform == "win32":

    @asynccontextmanager
    async def start(endpoint: Endpoint) -> AsyncIterator[Any]:
        """Here the SDK puts the server in a job object, which takes its children with it."""
        program, *args = endpoint.command
        parameters = StdioServerParameters(command=program, args=args, env=_environment(endpoint), cwd=endpoint.cwd)
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            try:
                async with stdio_client(parameters, errlog=cast(TextIO, log)) as streams:
                    yield streams
            except ExceptionGroup as errors:
                # Not by its code, which servers also use for refusals of their own.
                if not errors.subgroup(ConnectionClosedError):
                    raise
                log.seek(0)
                raise ServerEndedError(endpoint, "ended", log.read()) from None

else:

    @asynccontextmanager
    async def start(endpoint: Endpoint) -> AsyncIterator[Any]:
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        with to_session, incoming:
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    [*map(_as_utf8, endpoint.command)],
                    env={name: _as_utf8(value) for name, value in _environment(endpoint).items()},
                    cwd=endpoint.cwd and _as_utf8(str(endpoint.cwd)),
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            watchdog = None
            try:
                watchdog = _start_watchdog(process.pid)
                async with anyio.create_task_group() as tasks:
                    log = bytearray()
                    tasks.start_soon(_keep_log_tail, process, log)
                    tasks.start_soon(_read, endpoint, process, to_session, log)
                    tasks.start_soon(_watch_for_exit, endpoint, process, log)
                    yield incoming, _Writer(process)
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process)
                if watchdog:
                    watchdog.kill()
                    watchdog.communicate()

    def _start_watchdog(group: int) -> subprocess.Popen[bytes]:
        """Ends the server's group if this process is killed outright, which closes the watchdog's input."""
        script = 'read -r _; kill -s TERM -- "-$1" && { sleep 1; kill -s KILL -- "-$1"; }'
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "mcp-watchdog", str(group)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    async def _stop(process: Process) -> None:
        """Asks first, so that a wrapper such as `docker run` can take down what it started."""
        assert process.stdin
        try:
            with anyio.move_on_after(_GRACE), suppress(OSError, anyio.BrokenResourceError):
                await process.stdin.aclose()
            await _exit_status(process)
            _signal_group(process, signal.SIGTERM)
            await _exit_status(process)
        finally:
            _signal_group(process, signal.SIGKILL)
        with anyio.move_on_after(_GRACE):
            await process.aclose()

    def _signal_group(process: Process, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def _as_utf8(text: str) -> str:
    """Clients pass a config's text on as UTF-8, even where the locale has no such characters."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _environment(endpoint: Endpoint) -> dict[str, str]:
    inherited = os.environ if endpoint.inherits_env else {}
    return {**{name: value for name, value in inherited.items() if name not in endpoint.withheld_env}, **endpoint.env}


async def _exit_status(process: Process) -> int | None:
    # Process.wait() also waits for the pipes, which a child of the server may hold open.
    with anyio.move_on_after(_GRACE):
        while process.returncode is None:
            await anyio.sleep(0.01)
    return process.returncode


async def _keep_log_tail(process: Process, log: bytearray) -> None:
    if process.stderr:
        async for chunk in process.stderr:
            log[:] = (log + chunk)[-2000:]


async def _watch_for_exit(endpoint: Endpoint, process: Process, log: bytearray) -> None:
    """The reader sees no end of output while a child of the dead server holds the pipe open."""
    while process.returncode is None:
        await anyio.sleep(_GRACE)
    await anyio.sleep(_GRACE)
    await _report_end(endpoint, process, log)


async def _report_end(endpoint: Endpoint, process: Process, log: bytearray) -> NoReturn:
    status = await _exit_status(process)
    await anyio.sleep(0.05)  # Lets the session use an answer that came just before the end.
    how = "closed its output" if status is None else f"exited with status {status}"
    raise ServerEndedError(endpoint, how, log.decode(errors="replace")) from None


def _parse(line: bytes) -> JSONRPCMessage:
    text = line.decode(errors="replace")
    if _SURROGATE_ESCAPE.search(line):
        # JavaScript servers that shorten a string can leave half of a surrogate pair, which pydantic refuses.
        text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
    return jsonrpc_message_adapter.validate_json(text, by_name=False)


async def _read(
    endpoint: Endpoint, process: Process, session: MemoryObjectSendStream[SessionMessage | Exception], log: bytearray
) -> None:
    assert process.stdout
    lines = BufferedByteReceiveStream(process.stdout)
    while True:
        try:
            line = await lines.receive_until(b"\n", MAX_MESSAGE)
        except anyio.DelimiterNotFound:
            raise BudgetError(f"it sent a line longer than the limit of {MAX_MESSAGE // 2**20} MiB") from None
        except anyio.IncompleteRead:
            await _report_end(endpoint, process, log)
        if b'"jsonrpc"' not in line or not line.lstrip().startswith(b"{"):
            await anyio.lowlevel.checkpoint()
            continue  # Many servers print a banner.
        try:
            message = _parse(line)
        except (ValueError, RecursionError):
            raise BudgetError("it sent a message that is not valid JSON-RPC, or is nested too deeply") from None
        with suppress(anyio.BrokenResourceError):
            await session.send(SessionMessage(message))


class _Writer(ObjectSendStream[SessionMessage]):
    """Writes in the sender's own task. The event loop buffers each line whole, so lines cannot interleave."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        self._stdin = process.stdin

    async def send(self, item: SessionMessage, /) -> None:
        # The reader reports a server that has gone.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await self._stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        """Stopping the server closes its input."""
