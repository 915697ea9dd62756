"""The servers in a client's config."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from token_budget.errors import BudgetError
from token_budget.schema.definitions import Server
from token_budget.sources.approval import approvals, project_record
from token_budget.sources.clients import CLIENTS, Client, client_of, decode, read_config
from token_budget.sources.delivery import FOR_PROJECT, read_delivery, shortcut_for
from token_budget.sources.endpoint import Endpoint
from token_budget.sources.values import table, texts

_VARIABLE = re.compile(r"\$\{(?:(env|input|command):)?([^${}:]+)(?::-([^${}]*))?\}")
_BARE_VARIABLE = re.compile(r"\$(\w+)")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:(["'])(.*?)\2|([^#\r\n]*))""", re.MULTILINE)


def is_config(document: object) -> bool:
    return isinstance(document, dict) and (_servers_table(document) is not None or "projects" in document)


def config_servers(path: Path, document: dict[str, Any]) -> list[Endpoint | Server]:
    """The enabled servers of one file. An entry that cannot be used is a Server with its error."""
    return _config_at(path, document).servers([document])


def delivered_servers(path: Path, document: dict[str, Any]) -> list[Endpoint | Server]:
    """The same, to be counted as the file's client sends them."""
    config = _config_at(path, document)
    return config.delivered([document], path)


def _config_at(path: Path, document: dict[str, Any]) -> "_Config":
    client = client_of(path, document)
    project = Path.cwd()
    if client and client.project_file and client.is_project_config(path):
        project = path.absolute().parents[client.project_file.count("/")]
    return _Config(client, project)


def config_entries(document: dict[str, Any], project: Path) -> dict[str, Any]:
    """The enabled entries of one file, as they are written."""
    return _Config(None, project).entries([document])


def client_servers(name: str, project: Path) -> list[Endpoint | Server]:
    """The servers that a client has in `project`: the user's, overridden by the project's that it approves."""
    client = CLIENTS[name]
    # In the home folder, both are often one file.
    paths = list(dict.fromkeys(path for path in (client.user_config(), client.project_config(project)) if path))
    if not any(path.exists() for path in paths):
        raise BudgetError(f"{client.title} has no config at {' or '.join(map(str, paths))}")
    user, *others = (read_config(path, client.format) if path.exists() else {} for path in paths)
    shared = others[0] if others else {}
    offered = table(shared, client.servers_key)
    verdicts = approvals(client, project, user, offered) if offered else {}
    approved = {client.servers_key: {name: entry for name, entry in offered.items() if verdicts[name] == "approved"}}
    reason = f"{client.title} has not approved it, so it was not started; to start it, name {client.project_file}"
    return [
        *_Config(client, project).delivered([user, approved | {"mcp": shared.get("mcp")}], paths[0]),
        *(Server(name, error=reason) for name in offered if verdicts[name] == "pending" and _is_enabled(offered[name])),
    ]


def _servers_table(document: Mapping[str, Any]) -> object:
    # VS Code also takes them under `mcp` in its settings.
    holders = [document, *([document["mcp"]] if isinstance(document.get("mcp"), dict) else [])]
    keys = [client.servers_key for client in CLIENTS.values()]
    return next((holder[key] for holder in holders for key in keys if key in holder), None)


@dataclass(frozen=True)
class _Config:
    client: Client | None
    project: Path

    def servers(self, documents: list[dict[str, Any]]) -> list[Endpoint | Server]:
        return [self._server(name, entry) for name, entry in self.entries(documents).items()]

    def delivered(self, documents: list[dict[str, Any]], path: Path) -> list[Endpoint | Server]:
        """`path` is the file of the first document. Entries from elsewhere are a project's."""
        delivery = read_delivery(self.client, self.project)
        entries, listed = self.entries(documents), _servers_table(documents[0])
        root = self.project if self.client and self.client.name == "claude-code" else None
        found: list[Endpoint | Server] = []
        for name, entry in entries.items():
            source = self._server(name, entry)
            if isinstance(source, Endpoint):
                is_in_file = isinstance(listed, dict) and listed.get(name) is entry
                shortcut = shortcut_for(self.client, path) if is_in_file else FOR_PROJECT
                source = replace(source, as_sent=delivery.adapter(entry, shortcut, path), root=root)
            found.append(source)
        return found

    def entries(self, documents: list[dict[str, Any]]) -> dict[str, Any]:
        # Claude Code keeps a third scope, private to one project, inside the user's file.
        private = project_record(documents[0], self.project)
        entries: dict[str, Any] = {}
        disabled = set(texts(private, "disabledMcpServers"))
        for document in [*documents, private]:
            listed = _servers_table(document) or {}
            if not isinstance(listed, dict):
                raise BudgetError("a config's servers must be an object with one entry for each name")
            entries |= listed
            disabled.update(texts(table(document, "mcp"), "excluded"))
        return {name: entry for name, entry in entries.items() if name not in disabled and _is_enabled(entry)}

    def _server(self, name: str, entry: object) -> Endpoint | Server:
        try:
            if not isinstance(entry, dict):
                raise BudgetError("its entry is not an object")
            return self._endpoint(name, entry)
        except BudgetError as error:
            return Server(name, error=str(error))

    def _endpoint(self, name: str, entry: dict[str, Any]) -> Endpoint:
        url = entry.get("httpUrl") or entry.get("url") or entry.get("serverUrl") or ""
        command = [entry["command"], *texts(entry, "args")] if entry.get("command") else []
        if not (command or url):
            raise BudgetError("its entry has neither `command` nor `url`")
        if command and not isinstance(command[0], str):
            raise BudgetError("its `command` must be one string, with the rest in `args`")
        only = next((key for key in ("enabled_tools", "includeTools") if key in entry), None)
        return Endpoint(
            name,
            command=tuple(map(self._expand, command)),
            env=self._env_file(entry) | self._values(entry, "env"),
            cwd=str(self.project / self._expand(entry.get("cwd") or ".")),
            url=self._expand(url),
            headers=self._headers(entry),
            transport=_transport(entry),
            prefix=self.client.tool_prefix(name) if self.client else "",
            only_tools=frozenset(texts(entry, only)) if only else None,
            except_tools=frozenset([*texts(entry, "disabled_tools"), *texts(entry, "excludeTools")]),
            configured=True,
        )

    def _headers(self, entry: dict[str, Any]) -> dict[str, str]:
        headers = self._values(entry, "headers") | self._values(entry, "http_headers")
        for header, variable in self._values(entry, "env_http_headers").items():
            if variable in os.environ:
                headers[header] = os.environ[variable]
        if "bearer_token_env_var" in entry:
            if not (token := os.environ.get(str(entry["bearer_token_env_var"]))):
                raise BudgetError("the variable that `bearer_token_env_var` names is not set")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _env_file(self, entry: dict[str, Any]) -> dict[str, str]:
        if not entry.get("envFile"):
            return {}
        try:
            text = decode((self.project / self._expand(entry["envFile"])).read_bytes())
        except (OSError, ValueError):
            raise BudgetError("its `envFile` cannot be read") from None
        return {name: quoted or bare.strip() for name, _, quoted, bare in _ASSIGNMENT.findall(text)}

    def _values(self, entry: dict[str, Any], key: str) -> dict[str, str]:
        return {name: self._expand(value) for name, value in table(entry, key).items() if value is not None}

    def _expand(self, value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        client = self.client.name if self.client else None
        if client in ("claude-desktop", "codex"):
            return text
        if client == "gemini":
            text = _BARE_VARIABLE.sub(r"${\1}", text)
        return _VARIABLE.sub(self._variable, text)

    def _variable(self, match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        if kind in ("input", "command"):
            raise BudgetError(f"it needs ${{{kind}:{name}}}, which only the client can supply")
        known = {"workspaceFolder": self.project, "workspaceFolderBasename": self.project.name}
        known |= {"userHome": Path.home(), "pathSeparator": os.sep, "/": os.sep}
        if not kind and name in known:
            return str(known[name])
        if default is not None:
            return os.environ.get(name) or default
        return os.environ.get(name, "" if kind else match[0])


def _is_enabled(entry: object) -> bool:
    return not isinstance(entry, dict) or not (entry.get("disabled") is True or entry.get("enabled") is False)


def _transport(entry: dict[str, Any]) -> Literal["http", "sse"] | None:
    if entry.get("type") == "sse":
        return "sse"
    return "http" if "httpUrl" in entry else None
