"""The flags that every command which runs or describes an agent shares."""

import functools
import os
import re
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from server.agent.catalog import publish
from server.settings.configuration import AgentSettings, Configuration, Flags, configure
from server.settings.schema import AGENT_NAME
from server.terminal import show
from tools.base.errors import RefusedError, SetupError
from tools.base.safety import SANDBOX_MARK, SandboxName

PATH = click.Path(path_type=Path)


def agent_name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(AGENT_NAME, name):
        raise click.BadParameter("use up to 64 letters, digits, dots, dashes and underscores.")
    return name


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `flags: Flags` and `agent: str | None` to the command."""

    @click.option("--config", type=PATH, metavar="FILE", help="A YAML settings file.")
    @click.option("--agent", metavar="NAME", callback=agent_name, help="The named agent to act as.")
    @click.option("--tools", metavar="A,B", help="Publish only these tools.")
    @click.option("--read-only", is_flag=True, help="Let nothing change the folder, commands included.")
    @click.option("--allow-network", is_flag=True, help="Let commands use the network.")
    @click.option("--sandbox", type=click.Choice(typing.get_args(SandboxName)), help="How to confine commands.")
    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        if values["tools"] is not None:
            values["tools"] = tuple(values["tools"].replace(",", " ").split())
        flags = Flags(**{name: values.pop(name) for name in Flags._fields if name in values})
        command(flags=flags, **values)

    return with_flags


def load(folders: Sequence[Path], flags: Flags) -> Configuration:
    """The settings, checked for every agent that they name."""
    configuration = configure(folders, flags)
    for named in (configuration.named or {}).values():
        try:
            publish(named)
        except SetupError as error:
            raise SetupError(f"agents.{named.name}: {error}") from None
    return configuration


def resolve(folders: Sequence[Path], flags: Flags, agent: str | None) -> tuple[Configuration, AgentSettings]:
    configuration = load(folders, flags)
    warn(*configuration.warnings)
    try:
        return configuration, configuration.agent(agent)
    except RefusedError as error:
        raise SetupError(str(error)) from None


def refuse_inside_sandbox(name: str) -> None:
    """There the real state folder is out of reach, so the command would only seem to work."""
    if os.environ.get(SANDBOX_MARK):
        raise RefusedError(f"`workspace-tools {name}` is for the user. Ask them to run it in their own terminal.")


def require_stdin(advice: str) -> None:
    if sys.stdin is None:
        raise SetupError(f"Standard input is closed. {advice}")


def warn(*lines: str) -> None:
    show("".join(f"{line}\n" for line in lines), err=True)
