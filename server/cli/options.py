"""The flags that every command which runs or describes an agent shares."""

import functools
import re
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from server.agent.catalog import publish
from server.settings.configuration import AgentSettings, Configuration, Flags, configure
from server.settings.schema import AGENT_NAME
from tools.base.errors import RefusedError, SetupError
from tools.base.safety import SandboxName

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
        flags = Flags(**{name: values.pop(name) for name in Flags._fields})
        command(flags=flags, **values)

    return with_flags


def resolve(folders: Sequence[Path], flags: Flags, agent: str | None) -> tuple[Configuration, AgentSettings]:
    configuration = configure(folders, flags)
    warn(*configuration.warnings)
    for named in (configuration.named or {}).values():
        try:
            publish(named)
        except SetupError as error:
            raise SetupError(f"agents.{named.name}: {error}") from None
    try:
        return configuration, configuration.agent(agent)
    except RefusedError as error:
        raise SetupError(str(error)) from None


def warn(*lines: str) -> None:
    for line in lines:
        click.echo(line, err=True)
