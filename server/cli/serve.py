"""workspace-tools serve"""

import contextlib
import gc
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from server import NAME, event_loop
from server.cli.options import PATH, resolve, settings_options, warn
from server.configuration import Flags
from server.dispatch import Agent
from server.launch import launch_entry
from tools.workspace.names import readable


@click.command("serve")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@settings_options
def command(folders: tuple[Path, ...], flags: Flags, agent: str | None) -> None:
    """Serve DIR over stdio. The first DIR is the working folder."""
    with _collector_paused():
        configuration, settings = resolve(folders, flags, agent)
        served = Agent(configuration, settings)
        warn(*served.catalog.left_out)
        from server.mcp_adapter import build_server
        from server.transports.stdio import serve_stdio

        server = build_server(served)

    async def main() -> None:
        async with contextlib.aclosing(served):
            if sys.stdin.isatty():
                entry = launch_entry(configuration.roots, flags, agent)
                warn(
                    *await describe(served),
                    "\nThis is waiting for an MCP client on stdin; Ctrl-C stops it. Paste into the client's config:",
                    json.dumps({"mcpServers": {NAME: entry}}, indent=2),
                )
            await event_loop.until_signal(lambda: serve_stdio(server))

    event_loop.run(main)


async def describe(agent: Agent) -> list[str]:
    """What is served and what is enforced, for a person at a terminal."""
    settings = agent.settings
    denied = ", ".join(settings.safety.deny_paths) or "none"
    access = "read-only" if settings.safety.read_only else "with undo; git hooks and client configs are read-only"
    lines = [
        f"Serving:  {', '.join(readable(str(root)) for root in settings.roots)}",
        f"Tools:    {', '.join(agent.catalog.tools)}",
        f"Files:    this folder only, {access}; deny_paths: {denied}",
    ]
    if "run_command" in agent.catalog.tools:
        lines.append(f"Commands: {await agent.shell.enforcement()}")
    return lines


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Imports make many objects that live for ever; scanning them is a sixth of the start-up time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
