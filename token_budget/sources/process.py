"""A stdio transport that ends the server's whole process group, and says why a server stopped answering.

The SDK's own leaves a server's children running when the server exits by itself, and reads a line of any length.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO, cast

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import MCPError, StdioServerParameters, stdio_client
from mcp.shared.message import SessionMessage
from mcp_types import CONNECTION_CLOSED, jsonrpc_message_adapter

from token_budget.errors import BudgetError
from token_budget.sources.endpoint import Endpoint

MAX_MESSAGE = 64 * 1024 * 1024
_GRACE = 0.5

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
                closed = errors.subgroup(lambda error: isinstance(error, MCPError) and error.code == CONNECTION_CLOSED)
                if not closed or endpoint.configured:
                    raise
                log.seek(0)
                raise _ended_early("ended", log.read()) from None

else:

    @asynccontextmanager
    async def start(endpoint: Endpoint) -> AsyncIterator[Any]:
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
        with to_session, incoming, outgoing, from_session:
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    endpoint.command,
                    env=_environment(endpoint),
                    cwd=endpoint.cwd,
                    # A configured server's log may hold its secrets in any form, so it is never read.
                    stderr=subprocess.DEVNULL if endpoint.configured else subprocess.PIPE,
                    start_new_session=True,
                )
            try:
                async with anyio.create_task_group() as tasks:
                    log = bytearray()
                    tasks.start_soon(_keep_log_tail, process, log)
                    tasks.start_soon(_read, process, to_session, log)
                    tasks.start_soon(_write, process, from_session)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process)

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


def _ended_early(how: str, log: str) -> BudgetError:
    last_words = log.strip().rpartition("\n")[2]
    return BudgetError(f"it {how} before listing its tools{': ' if last_words else ''}{last_words}")


def _environment(endpoint: Endpoint) -> dict[str, str]:
    return {**(os.environ if endpoint.inherits_env else {}), **endpoint.env}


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


async def _read(process: Process, session: MemoryObjectSendStream[SessionMessage | Exception], log: bytearray) -> None:
    assert process.stdout
    lines = BufferedByteReceiveStream(process.stdout)
    while True:
        try:
            line = await lines.receive_until(b"\n", MAX_MESSAGE)
        except anyio.DelimiterNotFound:
            raise BudgetError(f"it sent a line longer than the limit of {MAX_MESSAGE // 2**20} MiB") from None
        except anyio.IncompleteRead:
            status = await _exit_status(process)
            await anyio.sleep(0.05)  # Lets the session use an answer that came just before the end.
            ended = "closed its output" if status is None else f"exited with status {status}"
            raise _ended_early(ended, log.decode(errors="replace")) from None
        if b'"jsonrpc"' not in line or not line.lstrip().startswith(b"{"):
            await anyio.lowlevel.checkpoint()
            continue  # Many servers print a banner.
        try:
            message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
        except ValueError:
            raise BudgetError("it sent a message that is not valid JSON-RPC, or is nested too deeply") from None
        with suppress(anyio.BrokenResourceError):
            await session.send(SessionMessage(message))


async def _write(process: Process, session: MemoryObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    async for outgoing in session:
        # The reader reports a server that has gone.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await process.stdin.send(
                outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )
