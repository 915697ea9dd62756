"""workspace-tools serve"""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
import click
from pydantic import BaseModel

from server import NAME, event_loop
from server.agent.catalog import publish
from server.agent.dispatch import Agent
from server.cli import collector_paused
from server.cli.options import PATH, load, require_stdin, resolve, settings_options, warn
from server.installer.launch import launch_entry
from server.settings.configuration import AgentSettings, Configuration, Flags
from server.settings.reload import SettingsWatch
from tools.base.errors import RefusedError
from tools.base.grant_store import own_program, shell_word
from tools.base.wording import readable

_LONGEST_DRAIN_SECONDS = 3600


@click.command("serve")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@click.option("--http", metavar="[HOST:]PORT", help="Serve /mcp and /sse on this port; HOST is 127.0.0.1 by default.")
@click.option("--no-auth", is_flag=True, help="Ask for no key. Loopback only.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="A name that clients reach the server by.")
@click.option("--tls-cert", type=PATH, metavar="FILE", help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=PATH, metavar="FILE", help="The certificate's private key.")
@click.option("--tls-proxy", metavar="ADDRESS", multiple=True, help="A proxy that does TLS; nobody else is served.")
@click.option("--drain", type=float, metavar="SECONDS", help="How long calls get to end on SIGTERM; 5 by default.")
@settings_options
def command(folders: tuple[Path, ...], flags: Flags, agent: str | None, **http: Any) -> None:
    """Serve DIR over stdio, or over HTTP with --http. The first DIR is the working folder."""
    if http["http"] is not None:
        flags = flags._replace(over_http=True, private_key=http["tls_key"] or http["tls_cert"])
        _over_http(folders, flags, agent, http)
    elif given := [name for name, value in http.items() if value or type(value) is float]:
        raise click.UsageError(f"--{given[0].replace('_', '-')} needs --http.")
    else:
        _over_stdio(folders, flags, agent)


def _over_stdio(folders: tuple[Path, ...], flags: Flags, agent: str | None) -> None:
    require_stdin("An MCP client starts this command, unless you add --http.")
    with collector_paused():
        watch = _watch(flags)
        configuration, settings = resolve(folders, flags, agent)
        # After the settings, so that a mistake in them is told at once. Before the agent, whose work in the
        # background would compete with these slow imports.
        with _models_built_on_first_use():
            from server.desktop.desktop import Desktop
            from server.protocol.adapter import build_server
            from server.transports.stdio import serve_stdio

        served = Agent(configuration, settings)
        warn(*served.catalog.left_out)
        _warn_of_reach(configuration, settings)
        server = build_server(served, configuration.has_file)
        desktop = Desktop(lambda: served.grants, lambda: served.settings.roots)
        served.screen = desktop if configuration.dialogs else None

    async def reconfigure(new: Configuration) -> None:
        served.screen = desktop if new.dialogs else None
        try:
            await served.reconfigure(new, new.agent(agent))
        except RefusedError as error:
            warn(f"{error} So it has no tools for now.")
            await served.reconfigure(new, replace(served.settings, tools=()))

    async def serve() -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch.follow, configuration, reconfigure)
            await serve_stdio(server, served.is_brief, served.on_tools_changed)
            tasks.cancel_scope.cancel()

    async def main() -> None:
        async with contextlib.aclosing(served), contextlib.aclosing(desktop):
            if sys.stdin.isatty():
                entry = launch_entry(configuration.roots, flags, agent)
                warn(
                    *await describe(served),
                    "\nThis is waiting for an MCP client on stdin; Ctrl-C stops it. Paste into the client's config:",
                    json.dumps({"mcpServers": {NAME: entry}}, indent=2),
                )
            await event_loop.until_signal(serve)

    event_loop.run(main)


@contextlib.contextmanager
def _models_built_on_first_use() -> Iterator[None]:
    """The SDK defines hundreds of models, of which a session uses a few. Building all takes a sixth of the start."""
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


def _over_http(folders: tuple[Path, ...], flags: Flags, agent: str | None, options: dict[str, Any]) -> None:
    with collector_paused():
        from server.transports.http.app import HttpApp
        from server.transports.http.listener import HttpFlags, listen
        from server.transports.http.serve import serve_http
        from server.transports.http.sessions import SessionLimits

        http = HttpFlags(**options)
        if http.drain is not None and not 0 <= http.drain <= _LONGEST_DRAIN_SECONDS:
            raise click.UsageError(f"--drain takes a number of seconds from 0 to {_LONGEST_DRAIN_SECONDS}.")
        if agent and not http.no_auth:
            raise click.UsageError("Over HTTP the key decides the agent; --agent goes with stdio or --no-auth.")
        watch = _watch(flags)
        configuration, default = resolve(folders, flags, agent)
        keyless = default if http.no_auth else None
        everyone = [default] if keyless or configuration.named is None else list(configuration.named.values())
        # Built now, although each starts with its first request, so that bad settings stop the start.
        agents = [Agent(configuration, settings) for settings in everyone]
        warn(*dict.fromkeys(line for served in agents for line in served.catalog.left_out))
        opened = [Path(path) for one in everyone for path in (*one.safety.read_paths, *one.safety.write_paths)]
        listener = listen(http, [*(root for settings in everyone for root in settings.roots), *opened])

    def announce(app: HttpApp) -> None:
        app.warn_of_unknown_keys()
        if keyless:
            _warn_of_reach(configuration, keyless)
            warn("No key is needed: every user and program on this machine can use these tools.")
        else:
            folder = shell_word(str(configuration.roots[0]))
            warn(f"Each client needs a key. Make one with: {own_program()} key NAME {folder}")
        warn(f"Listening on {listener.url}/mcp and {listener.url}/sse")

    async def main() -> None:
        for served in agents:
            async with contextlib.aclosing(served):
                if sys.stderr.isatty():
                    warn(f"Agent:    {served.settings.name}", *await describe(served), "")
        app = HttpApp(configuration, listener, keyless, SessionLimits())
        await serve_http(app, listener, lambda: announce(app), watch, configuration)

    event_loop.run(main)


def _watch(flags: Flags) -> SettingsWatch:
    def reload(folders: Sequence[Path]) -> Configuration:
        configuration = load(folders, flags)
        publish(configuration.default)
        return configuration

    return SettingsWatch(flags.config, reload)


def _warn_of_reach(configuration: Configuration, settings: AgentSettings) -> None:
    """Warn when a client with no --agent can reach the workspaces of named agents."""
    if inside := [name for name, other in (configuration.named or {}).items() if settings.root_above(other)]:
        warn(f"With no --agent, the client gets all of the served folder, with the workspaces of {', '.join(inside)}.")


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
    if agent.catalog.setup.has_commands:
        lines.append(f"Commands: {await agent.shell.enforcement()}")
    return lines
