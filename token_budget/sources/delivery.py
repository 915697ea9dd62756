"""What a client sends to the model of what a server lists, and how the server could go behind the gateway."""

import os
import re
import shlex
import subprocess
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from token_budget.schema.deferral import Deferral
from token_budget.schema.definitions import Server, Shortcut, Tool
from token_budget.schema.walk import properties
from token_budget.sources.client_rules import Matcher, claude_code_settings, gemini_excluded_tools, rules_of
from token_budget.sources.clients import Client, api_name
from token_budget.sources.values import table, texts

_SLIM = "It moves the client's servers behind the gateway; --print shows the plan first."
_REPLACE = "Give the client this one server in place of those in the file."
FOR_PROJECT = Shortcut(
    "workspace-tools gateway FILE", "Move their entries to FILE, and give the client this one server in their place."
)

# Gemini CLI 0.72 adds a described `wait_for_previous` argument to every tool.
_GEMINI_CLI_ARGUMENT_TOKENS = 62
_OFF, _ON = ("0", "false", "no", "off"), ("1", "true", "yes", "on")
_CLAUDE_CODE_TEXT_LIMIT = 4096
_CLAUDE_PROPERTY_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


@dataclass(frozen=True)
class Delivery:
    """How the servers of one config reach the model."""

    client: Client | None
    denies: Matcher
    deferral: Deferral | None = None

    def adapter(self, entry: Mapping[str, Any], shortcut: Shortcut, config: Path) -> Callable[[Server], Server]:
        """Turns what the server of this entry lists into what the client sends."""

        def as_sent(server: Server) -> Server:
            tools = [tool for tool in server.tools if not self.denies(server.name, tool.name)]
            server = replace(
                server,
                tools=tuple(tools),
                denied=len(server.tools) - len(tools),
                deferral=self.deferral,
                shortcut=None if is_ours(entry) or uses_oauth(entry) else shortcut,
                client=self.client.name if self.client else None,
                config=config,
            )
            if self.client and self.client.name == "claude-code":
                return _as_claude_code_sends(server, entry.get("alwaysLoad") is True)
            if self.client and self.client.name == "gemini":
                return replace(server, added_to_each_tool=_GEMINI_CLI_ARGUMENT_TOKENS)
            return server

        return as_sent


def read_delivery(client: Client | None, project: Path) -> Delivery:
    """Raises BudgetError if the client's settings cannot be read."""
    return Delivery(client, _denials(client, project), deferral_of(client, project) if client else None)


def _denials(client: Client | None, project: Path) -> Matcher:
    """Other clients may refuse a denied call, but are not known to leave the definition out."""
    if not client or client.name not in ("claude-code", "gemini"):
        return lambda server, tool: False
    rules = [rule for rule in rules_of(client, [project]) if rule.effect == "deny"]
    if client.name == "claude-code":
        return lambda server, tool: any(rule.covers(server, tool) for rule in rules)
    # To be safe, the rules also match spellings that Gemini CLI ignores. Take from them only whole servers.
    excluded = gemini_excluded_tools(project)
    return lambda server, tool: (
        bool({tool, client.tool_prefix(server) + tool} & excluded) or any(rule.covers(server, "") for rule in rules)
    )


def deferral_of(client: Client, project: Path) -> Deferral | None:
    """As seen in the requests of Claude Code 2.1.358 and Codex 0.177.4."""
    if client.name == "codex":
        return Deferral(first_version=(5, 5), lists_names=False)
    if client.name != "claude-code":
        return None
    environment: dict[str, Any] = dict(os.environ)
    for settings in claude_code_settings(project):
        environment |= table(settings, "env")
        if "ToolSearch" in texts(table(settings, "permissions"), "deny"):
            return None
    switch = str(environment.get("ENABLE_TOOL_SEARCH", "")).strip().lower()
    if switch in _OFF or str(environment.get("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS")).lower() in _ON:
        return None
    automatic = re.fullmatch(r"auto(?::(\d{1,3}))?", switch)
    return Deferral(above_share=int(automatic[1] or 10) / 100 if automatic else 0)


def shortcut_for(client: Client | None, path: Path) -> Shortcut:
    """For the servers of the config at `path`. `slim` changes only a client's user config."""
    if client and path.absolute() == client.user_config():
        return Shortcut(f"workspace-tools slim {client.name}", _SLIM, chooses=True)
    if path == Path("stdin") or (client and client.is_project_config(path)):
        return FOR_PROJECT
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return Shortcut(join(["workspace-tools", "gateway", str(path.absolute())]), _REPLACE)


def as_client_sends(client: Client, entry: Mapping[str, Any], config: Path, server: Server) -> Server:
    """`server` as the client would send it in this folder, if `entry` were its own. `config` is where the entry is."""
    as_sent = read_delivery(client, Path.cwd()).adapter(entry, FOR_PROJECT, config)
    return as_sent(replace(server, prefix=client.tool_prefix(server.name)))


def used_by_any_client(server: Server) -> Server:
    return replace(server, shortcut=Shortcut("workspace-tools slim CLIENT", _SLIM, chooses=True))


def is_ours(entry: Mapping[str, Any]) -> bool:
    """Whether the entry runs this project's server or gateway, as `install` writes it or as a person would."""
    arguments = entry.get("args")
    words = " ".join(map(str, [entry.get("command"), *(arguments if isinstance(arguments, list) else [])]))
    return re.search(r"(-m server|workspace-tools(-mcp|\.exe)?|scripts/run) (serve|gateway)\b", words) is not None


def uses_oauth(entry: Mapping[str, Any]) -> bool:
    return any("oauth" in key.lower() for key in entry)


def _as_claude_code_sends(server: Server, always_load: bool) -> Server:
    tools = tuple(
        replace(
            tool,
            name=api_name(tool.name),
            description=_cut(_normalized(tool.description)),
            always_load=always_load or _metadata(tool.original, "_meta").get("anthropic/alwaysLoad") is True,
        )
        for tool in server.tools
        if _is_for_the_model(tool) and all(map(_CLAUDE_PROPERTY_NAME.fullmatch, properties(tool.schema)))
    )
    instructions = f"\n\n## {server.name}\n{_cut(server.instructions)}" if server.instructions else ""
    return replace(server, tools=tools, instructions=instructions, listed_instructions=server.instructions)


def _is_for_the_model(tool: Tool) -> bool:
    """MCP Apps lets a server list tools that only its own interface calls."""
    audience = _metadata(_metadata(tool.original, "_meta"), "ui").get("visibility")
    return not isinstance(audience, list) or "model" in audience


def _metadata(holder: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _normalized(text: str) -> str:
    if text.isascii():
        return text
    return "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")


def _cut(text: str) -> str:
    return text if len(text) <= _CLAUDE_CODE_TEXT_LIMIT else f"{text[:_CLAUDE_CODE_TEXT_LIMIT]}… [truncated]"
