"""What a client's settings say about MCP tools.

A client matches its rules against tool names, and behind the gateway it sees only the gateway's. So `slim` and the
gateway read the rules themselves. A rule that is not fully understood is taken to cover more, never less.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from token_budget.errors import BudgetError
from token_budget.sources.approval import project_record
from token_budget.sources.clients import CLIENTS, Client, Machine, api_name, claude_code_folder, read_existing
from token_budget.sources.values import table, texts

# "check" is a hook, or a condition that only the client can judge. "redefine" is a project's entry of the same name.
Effect = Literal["allow", "deny", "ask", "check", "redefine"]
Matcher = Callable[[str, str], bool]
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Rule:
    effect: Effect
    covers: Matcher
    """Takes a server's name and a tool's."""
    source: Path
    everywhere: bool
    """False for a rule of one project."""


def rules_of(client: Client, projects: Sequence[Path]) -> list[Rule]:
    """The user's rules, and those of `projects`. Raises BudgetError for settings that cannot be read."""
    if not (reader := _READERS.get(client.name)):
        return []
    rules = [Rule(*found, everywhere=project is None) for project in (None, *projects) for found in reader(project)]
    for path, record in _project_records(client, projects):
        rules.append(Rule("deny", _servers(texts(record, "disabledMcpServers")), path, everywhere=False))
    return rules


def redefinitions(client: Client, projects: Sequence[Path]) -> list[Rule]:
    """A project's entry overrides the user's of the same name, but only while the client sees both."""
    paths = (path for path in map(client.project_config, projects) if path and path != client.user_config())
    return [
        Rule("redefine", _servers(table(settings, client.servers_key)), path, everywhere=False)
        for path, settings in (*read_existing(*paths), *_project_records(client, projects))
    ]


def known_projects(client: Client, config: Settings) -> list[Path]:
    """The current folder, and those that the client has a record of."""
    recorded = [*table(config, "projects")]
    if client.name == "gemini":
        for _, trusted in read_existing(client.user_config().with_name("trustedFolders.json")):
            recorded += trusted
    return list(dict.fromkeys([Path.cwd(), *map(Path, recorded)]))


Found = Iterator[tuple[Effect, Matcher, Path]]


def _system_folder(linux: str, macos: str, windows: str) -> Path:
    return Path({"darwin": f"/Library/Application Support/{macos}", "win32": windows}.get(sys.platform, linux))


def _servers(names: Iterable[str]) -> Matcher:
    lowered = {name.lower() for name in names}
    return lambda server, tool: server.lower() in lowered


def _spellings(client: str, server: str, tool: str) -> list[str]:
    """The names by which a rule may refer to one tool."""
    prefix = CLIENTS[client].tool_prefix(server)
    names = [prefix + tool, prefix + api_name(tool), prefix.rstrip("_")]
    if client == "claude-code":
        return names
    return [*names, tool, f"{server}__{tool}", f"{server}/{tool}", f"{server}:{tool}"]


def _glob(client: str, pattern: str) -> Matcher:
    return lambda server, tool: any(fnmatchcase(name, pattern) for name in _spellings(client, server, tool))


def _hooks(client: str, path: Path, settings: Settings, *events: str) -> Found:
    for event in events:
        groups = table(settings, "hooks").get(event)
        for group in groups if isinstance(groups, list) else []:
            matcher = group.get("matcher") if isinstance(group, dict) else None
            yield "check", _regex(client, str(matcher or "")), path


def _regex(client: str, pattern: str) -> Matcher:
    try:
        compiled = re.compile(pattern)
    except re.error:
        return lambda server, tool: True
    # Claude Code takes a matcher such as `Edit|Write` as a list of whole names.
    is_list = client == "claude-code" and re.fullmatch(r"[\w|]+", pattern)
    test = compiled.fullmatch if is_list else compiled.search
    return lambda server, tool: any(map(test, _spellings(client, server, tool)))


def claude_code_settings(project: Path) -> list[Settings]:
    """Each overrides those before it."""
    paths = [*_claude_code_files(None), *_claude_code_files(project), *_claude_code_managed_files()]
    return [settings for _, settings in read_existing(*paths)]


def _claude_code_files(project: Path | None) -> list[Path]:
    return [claude_code_folder(project) / name for name in ("settings.json", "settings.local.json")]


def _claude_code_managed_files() -> list[Path]:
    folder = _system_folder("/etc/claude-code", "ClaudeCode", r"C:\Program Files\ClaudeCode")
    return [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]


def _claude_code(project: Path | None) -> Found:
    managed = [] if project else _claude_code_managed_files()
    for path, settings in read_existing(*_claude_code_files(project), *managed):
        for effect in ("allow", "deny", "ask"):
            for rule in texts(table(settings, "permissions"), effect):
                name, is_conditional, _ = rule.partition("(")
                if effect == "ask" and name in ("*", "mcp__*"):
                    continue  # The client asks about the gateway's tools too, and no other rule overrides that.
                # The client still sends a tool whose denial has a condition, even `(*)`, and judges each call.
                yield "ask" if effect == "deny" and is_conditional else effect, _glob("claude-code", name), path
        yield from _hooks("claude-code", path, settings, "PreToolUse", "PermissionRequest")
        if settings.get("deniedMcpServers") or "allowedMcpServers" in settings:
            yield "check", lambda server, tool: True, path
    # A subagent's definition may give it some of a server's tools, or keep some from it.
    for path in filter(os.path.isfile, claude_code_folder(project).glob("agents/**/*.md")):
        for name in re.findall(rb"mcp__[\w*-]+", path.read_bytes()):
            yield "check", _glob("claude-code", name.decode()), path


def _project_records(client: Client, projects: Sequence[Path]) -> Iterator[tuple[Path, Settings]]:
    """Claude Code keeps each project's switches and private servers in the user's config."""
    if client.name == "claude-code":
        for path, config in read_existing(client.user_config()):
            yield from ((path, project_record(config, project)) for project in projects)


def _cursor(project: Path | None) -> Found:
    folder = (project or Machine().home) / ".cursor"
    for path, settings in read_existing(folder / ("cli.json" if project else "cli-config.json"), folder / "hooks.json"):
        for effect in ("allow", "deny"):
            for rule in texts(table(settings, "permissions"), effect):
                if found := re.fullmatch(r"Mcp\((.*)\)", rule, re.IGNORECASE):
                    yield effect, _glob("cursor", found[1] if ":" in found[1] else f"{found[1]}:*"), path
        yield from _hooks("cursor", path, settings, "beforeMCPExecution", "preToolUse")


def _vscode(project: Path | None) -> Found:
    folder = project / ".vscode" if project else CLIENTS["vscode"].user_config().parent
    for path, settings in read_existing(folder / "settings.json"):
        for name, is_eligible in table(settings, "chat.tools.eligibleForAutoApproval").items():
            if not is_eligible:
                yield "ask", _glob("vscode", name), path


def _codex(project: Path | None) -> Found:
    """Codex keeps its other rules in each server's own entry."""
    folder = project / ".codex" if project else CLIENTS["codex"].user_config().parent
    for path, settings in read_existing(folder / "config.toml", folder / "hooks.json"):
        yield from _hooks("codex", path, settings, "PreToolUse", "PermissionRequest")


def gemini_excluded_tools(project: Path) -> set[str]:
    """The names in `tools.exclude`, as they are written."""
    paths = (folder / "settings.json" for scope in (None, project) for folder in _gemini_folders(scope))
    return {name for _, settings in read_existing(*paths) for name in texts(table(settings, "tools"), "exclude")}


def _gemini_folders(project: Path | None) -> list[Path]:
    if project:
        return [project / ".gemini"]
    system = _system_folder("/etc/gemini-cli", "GeminiCli", r"C:\ProgramData\gemini-cli")
    return [CLIENTS["gemini"].user_config().parent, system]


def _gemini(project: Path | None) -> Found:
    for folder in _gemini_folders(project):
        for path, settings in read_existing(folder / "settings.json"):
            yield from _gemini_settings(path, settings)
        for path, switches in read_existing(folder / "mcp-server-enablement.json"):
            yield "deny", _servers(name for name in switches if table(switches, name).get("enabled") is False), path
        for path, policy in read_existing(*folder.glob("policies/*.toml")):
            rules = policy.get("rule", [])
            if not (isinstance(rules, list) and all(isinstance(rule, dict) for rule in rules)):
                raise BudgetError(f"{path}: each rule must be a [[rule]] table")
            for rule in rules:
                yield from _gemini_policy(path, rule)


def _gemini_settings(path: Path, settings: Settings) -> Found:
    tools, servers = table(settings, "tools"), table(settings, "mcp")
    lists: dict[Effect, list[str]] = {
        "allow": texts(tools, "allowed"),
        "ask": texts(tools, "confirmationRequired"),
        "deny": [*texts(tools, "exclude"), *texts(settings, "excludeTools")],
    }
    for effect, names in lists.items():
        yield from ((effect, _glob("gemini", name), path) for name in names)
    yield "deny", _servers(texts(servers, "excluded")), path
    if allowed := texts(servers, "allowed"):
        yield "check", lambda server, tool: server not in allowed, path
    yield from _hooks("gemini", path, settings, "BeforeTool")


def _gemini_policy(path: Path, rule: Settings) -> Found:
    if rule.keys() & {"commandPrefix", "commandRegex"}:
        return  # These are for the shell tool.
    # Even a denial counts as "ask": a rule of higher priority may make an exception, and only the client can tell.
    effect: Effect = "allow" if rule.get("decision") == "allow" else "ask"
    names = rule.get("toolName", "*")
    for name in names if isinstance(names, list) else [names]:
        yield effect, _glob("gemini", f"{rule['mcpName']}__{name}" if "mcpName" in rule else str(name)), path


_READERS: dict[str, Callable[[Path | None], Found]] = {
    "claude-code": _claude_code,
    "cursor": _cursor,
    "vscode": _vscode,
    "codex": _codex,
    "gemini": _gemini,
}
