"""What one agent may do: the `safety` section of the settings."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tools.base.hosts import parse_host
from tools.base.protection import DEFAULT_DENY_PATHS

SandboxName = Literal["auto", "namespaces", "landlock", "seatbelt", "none"]
# A variable that is set for every command of an agent.
SANDBOX_MARK = "WORKSPACE_TOOLS_COMMAND"


def git_setting(text: str) -> str:
    """KEY=VALUE, with the key as `git config --list` prints it: only its middle part keeps its letter case."""
    parts = re.fullmatch(r"([A-Za-z0-9-]+)(\.[^\n]*?)??(\.[A-Za-z][A-Za-z0-9-]*)=(.*)", text, re.DOTALL)
    if not parts:
        raise ValueError(f"{text[:80]!r} is not a git setting. Write it as core.hooksPath=.husky/_")
    return f"{parts[1].lower()}{parts[2] or ''}{parts[3].lower()}={parts[4]}"


class Safety(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    blocked_commands: tuple[str, ...] = Field(
        default=("rm -rf", "sudo", "mkfs"), description="Commands to refuse; see [the blocklist](blocklist.md)"
    )
    require_confirmation: tuple[str, ...] = Field(default=(), description="Tools whose calls the user must approve")
    requests_answered_by: Literal["client", "owner"] = Field(
        default="client",
        description="Who may answer a [request](grants.md): `client` or `owner`. Over HTTP the default is `owner`",
    )
    deny_paths: tuple[str, ...] = Field(
        default=DEFAULT_DENY_PATHS,
        description="Paths kept from file tools and commands, in gitignore syntax and any letter case",
    )
    read_only: bool = Field(default=False, description="Nothing may change the workspace")
    allow_network: bool = Field(default=False, description="Commands may use the network")
    allow_hosts: tuple[str, ...] = Field(
        default=(), description="Hosts that commands may reach, written as in [grants](grants.md)"
    )
    open_ports: bool = Field(default=False, description="This machine's loopback may reach what jobs listen on")
    read_paths: tuple[str, ...] = Field(default=(), description="More places that the agent may read")
    write_paths: tuple[str, ...] = Field(
        default=(), description="More places that the agent may write, or protected files that may change"
    )
    use_paths: tuple[str, ...] = Field(
        default=(), description="Denied files that programs may read, from the workspace's top"
    )
    empty_paths: tuple[str, ...] = Field(
        default=(), description="Denied files that programs find empty, from the workspace's top"
    )
    git_settings: tuple[str, ...] = Field(
        default=(), description="Git settings that name a program and that commands may set, as `KEY=VALUE`"
    )
    unsandboxed: Literal["ask", "never"] = Field(
        default="ask",
        description="Whether an agent may ask to run a command [outside the sandbox](commands.md#outside-the-sandbox): "
        "`ask` or `never`. Over HTTP the default is `never`",
    )
    unsandboxed_commands: tuple[str, ...] = Field(
        default=(), description="Exact commands that need no answer to run there, unless `unsandboxed` is `never`"
    )
    pass_env: tuple[str, ...] = Field(default=(), description="More variables that commands inherit")
    memory_limit_mb: int | None = Field(
        default=None,
        ge=0,
        description="MiB that an agent's commands may use together, on Linux; 0 for no limit. Unset: half of the "
        "machine's memory, or up to 6 GiB on a small one",
    )
    sandbox: SandboxName = Field(default="auto", description="How commands are confined")

    @field_validator("deny_paths")
    @classmethod
    def _rules_can_match(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        """A rule that silently matches nothing leaves open what the user meant to close."""
        for rule in rules:
            if re.search(r"\\[\w.*]", rule) or ".." in rule.split("/"):
                raise ValueError(f"{rule[:80]!r} would match nothing. Write it from the workspace's top, with /")
            if len(rule) > 1000 or rule.count("{") > 2 or rule.count(",") > 30 or re.search(r"\{[^}]*\.\.", rule):
                raise ValueError(f"{rule[:80]!r} is too involved. Write it as several rules")
        return rules

    @field_validator("allow_hosts")
    @classmethod
    def _hosts_parse(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(parse_host(host)) for host in hosts)

    @field_validator("git_settings")
    @classmethod
    def _git_settings_parse(cls, settings: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(git_setting, settings))

    @property
    def commands_reach_network(self) -> bool:
        return self.allow_network or self.sandbox == "none"
