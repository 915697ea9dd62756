"""The `workspace-tools` command. Each subcommand is a module, imported only when it is run."""

import contextlib
import gc
import importlib
import io
import sys
from collections.abc import Iterator
from typing import Any

import click

from server import VERSION

SUMMARIES = {
    "serve": "Serve a folder over stdio or HTTP",
    "call": "Run one tool from the shell",
    "ask": "A terminal agent over the same tools",
    "install": "Add the server to a client's config",
    "gateway": "Serve other MCP servers through four small tools",
    "slim": "Put a client's servers behind the gateway",
    "doctor": "Show what is enforced on this machine, by trying it",
    "tokens": "Show what this server's tools cost in tokens",
    "key": "Mint or revoke an agent's key for HTTP",
    "keys": "List the keys, or revoke one",
    "review": "Open a local page to watch agents, answer them and undo their changes",
    "allow": "Answer an agent's requests, and grant or revoke rights",
    "jobs": "Show or stop the commands that run now",
    "log": "Show who did what",
    "undo": "Take back what an agent changed, by a file tool or a command",
    "diff": "Show what an agent changed",
}


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Imports make many objects that live for ever; scanning them would add a quarter to start-up."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _LazyGroup(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, pipes would get the local code page, and click would expand `*.py` and `$NAME` in arguments.
        for stream in (sys.stdout, sys.stderr):
            if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        if sys.platform == "win32":
            from server.cli.windows_environment import restore_missing

            restore_missing()
        return super().main(*args, windows_expand_args=False, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        with collector_paused():
            command: click.Command = importlib.import_module(f"server.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> object:
        from tools.base.errors import SetupError, ToolError
        from tools.base.wording import plain

        try:
            return super().invoke(ctx)
        except (SetupError, ToolError) as error:
            click.echo(plain(f"Error: {error}"), err=True)
            ctx.exit(2 if isinstance(error, SetupError) else 1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION)
def main() -> None:
    """Let AI agents read, write, search and run commands in one folder and nowhere else."""
