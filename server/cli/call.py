"""workspace-tools call"""

import contextlib
import gc
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from server import event_loop
from server.agent.catalog import TOOL_NAMES, load_tool, publish, tool_entries, without_jobs
from server.agent.dispatch import Agent, Caller
from server.cli.options import PATH, resolve, settings_options, warn
from server.settings.configuration import AgentSettings, Flags
from server.terminal import confirm, show
from tools.base.errors import ToolError, cause_of
from tools.base.limits import MESSAGE_BYTES, MIB
from tools.base.result import Result

_INTERRUPTED = 130


@click.command("call")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("tool", required=False)
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--stdin", "piped", metavar="NAME", help="Take this argument's value from stdin, as UTF-8.")
@settings_options
def command(
    folder: Path, tool: str | None, pairs: tuple[str, ...], piped: str | None, flags: Flags, agent: str | None
) -> None:
    """Run one tool in DIR, under the same policy as the server. With no TOOL, list the tools."""
    configuration, settings = resolve([folder], flags, agent)
    if tool is None:
        show("\n".join(map(_usage, publish(without_jobs(settings)).definitions)))
        return
    if tool not in TOOL_NAMES:
        names = ", ".join(publish(without_jobs(settings)).tools)
        raise click.UsageError(f"There is no tool {tool[:80]!r}. The tools are {names}.")
    if load_tool(tool).manages_jobs:
        raise click.UsageError(f"`call` starts no jobs, so it has no {tool}.")
    arguments = _arguments(pairs, piped)
    served = Agent(configuration, _for_one_call(settings, tool))
    warn(*(line for line in served.catalog.left_out if line.startswith(f"{tool} ")))

    async def main() -> Result | None:
        async with contextlib.aclosing(served):
            return await event_loop.until_signal(lambda: served.call(tool, arguments, Caller(confirm)))

    result = event_loop.run(main)
    gc.freeze()  # The collector's passes at exit would be a seventh of the whole call.
    if result is None:
        sys.exit(_INTERRUPTED)
    _print(result, load_tool(tool).verbatim)
    sys.exit(int(result.failed))


def _usage(definition: dict[str, Any]) -> str:
    schema = definition["inputSchema"]
    names = (f"{name}=" if name in schema.get("required", ()) else f"[{name}=]" for name in schema["properties"])
    return f"{definition['name']} {' '.join(names)}  # {definition['description']}"


def _arguments(pairs: tuple[str, ...], piped: str | None) -> dict[str, str]:
    arguments: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise click.UsageError(f"{pair[:80]!r} is not NAME=VALUE. Quote a value that holds spaces: path='a b.txt'")
        if name in arguments or name == piped:
            raise click.UsageError(f"The argument {name[:80]!r} is given twice.")
        arguments[name] = value
    if piped is not None:
        arguments[piped] = _read_stdin()
    return arguments


def _read_stdin() -> str:
    if sys.stdin is None:
        raise ToolError("stdin is closed, so --stdin has nothing to read. Pipe the value in, or give it as NAME=VALUE.")
    try:
        data = sys.stdin.buffer.read(MESSAGE_BYTES + 1)
    except OSError as error:
        raise ToolError(f"stdin cannot be read, as {cause_of(error)}.") from None
    if len(data) > MESSAGE_BYTES:
        raise ToolError(f"stdin is over the limit of {MESSAGE_BYTES // MIB} MiB for one call. Send it in parts.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ToolError(f"Byte {error.start} of stdin is not UTF-8. Convert it first, as with iconv.") from None


def _for_one_call(settings: AgentSettings, tool: str) -> AgentSettings:
    """Publish only `tool`, to save importing the rest, unless the settings list tools or a refusal must name them."""
    every = replace(without_jobs(settings), tools=tool_entries(settings))
    alone = replace(every, tools=tuple(entry for entry in every.tools or () if entry.name == tool))
    return alone if settings.tools is None and publish(alone).tools else every


def _print(result: Result, verbatim: bool) -> None:
    is_error = result.failed and not result.is_output
    show(result.text, err=is_error, exact=verbatim and not is_error)
    show(f"{result.notice} Only an MCP client is sent the image itself." if result.image else result.notice, err=True)
