"""Where MCP clients keep their servers, and how their config files are read."""

import json
import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from token_budget.errors import BudgetError
from token_budget.schema.definitions import api_name as api_name
from token_budget.sources.jsonc import as_strict

Format = Literal["json", "toml"]


@dataclass(frozen=True)
class Machine:
    """What decides where a user's configs are. The defaults describe this machine."""

    platform: str = sys.platform
    home: Path = field(default_factory=Path.home)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    def folder(self, variable: str, default: Path) -> Path:
        return Path(self.environ.get(variable) or default)

    @property
    def app_data(self) -> Path:
        if self.platform == "darwin":
            return self.home / "Library" / "Application Support"
        if self.platform == "win32":
            return self.folder("APPDATA", self.home / "AppData" / "Roaming")
        return self.folder("XDG_CONFIG_HOME", self.home / ".config")


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    format: Format
    servers_key: str
    prefix_template: str
    project_file: str | None
    locate: Callable[[Machine], Path] = field(repr=False)

    @property
    def model(self) -> str | None:
        """The model to count on by default, for a client that cannot use Claude."""
        return {"codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}.get(self.name)

    def user_config(self, machine: Machine | None = None) -> Path:
        """The file of the servers that the user has everywhere. It may not exist yet."""
        return self.locate(machine or Machine())

    def project_config(self, project: Path) -> Path | None:
        """The file of one project's servers, or None if this client has no such scope. It may not exist yet."""
        return project / self.project_file if self.project_file else None

    def is_project_config(self, path: Path) -> bool:
        return self.project_file is not None and path.absolute().match(self.project_file)

    def tool_prefix(self, server: str) -> str:
        """What the client puts before the name of each of that server's tools."""
        return self.prefix_template.format(server=api_name(server))


def claude_code_folder(project: Path | None = None) -> Path:
    """Where Claude Code keeps a project's settings, or else the user's."""
    machine = Machine()
    return project / ".claude" if project else machine.folder("CLAUDE_CONFIG_DIR", machine.home / ".claude")


def _claude_desktop(machine: Machine) -> Path:
    config = machine.app_data / "Claude" / "claude_desktop_config.json"
    if machine.platform != "win32":
        return config
    # A Store install reads its private copy of a file, and the ordinary one only where it has none. A new private
    # config would therefore hide the servers in an ordinary one.
    packages = machine.folder("LOCALAPPDATA", machine.home / "AppData" / "Local") / "Packages"
    private = [folder / config.name for folder in sorted(packages.glob("Claude_*/LocalCache/Roaming/Claude"))]
    candidates = [*private, config]
    return next(filter(os.path.exists, candidates), candidates[0])


def _claude_code(machine: Machine) -> Path:
    return machine.folder("CLAUDE_CONFIG_DIR", machine.home) / ".claude.json"


def _cursor(machine: Machine) -> Path:
    return machine.home / ".cursor" / "mcp.json"


def _vscode(machine: Machine) -> Path:
    return machine.app_data / "Code" / "User" / "mcp.json"


def _codex(machine: Machine) -> Path:
    return machine.folder("CODEX_HOME", machine.home / ".codex") / "config.toml"


def _gemini(machine: Machine) -> Path:
    return machine.folder("GEMINI_CLI_HOME", machine.home) / ".gemini" / "settings.json"


CLIENTS: Mapping[str, Client] = MappingProxyType(
    {
        client.name: client
        for client in (
            # The prefix is as in its logs: github.com/modelcontextprotocol/servers/issues/4545
            Client("claude-desktop", "Claude Desktop", "json", "mcpServers", "{server}:", None, _claude_desktop),
            Client("claude-code", "Claude Code", "json", "mcpServers", "mcp__{server}__", ".mcp.json", _claude_code),
            Client("cursor", "Cursor", "json", "mcpServers", "mcp_{server}_", ".cursor/mcp.json", _cursor),
            Client("vscode", "VS Code", "json", "servers", "mcp_{server}_", ".vscode/mcp.json", _vscode),
            Client("codex", "Codex", "toml", "mcp_servers", "mcp__{server}__", ".codex/config.toml", _codex),
            Client("gemini", "Gemini CLI", "json", "mcpServers", "mcp_{server}_", ".gemini/settings.json", _gemini),
        )
    }
)


def client_of(path: Path, document: Mapping[str, Any]) -> Client | None:
    """The client that a config belongs to, by its name or its servers key; None if several could own it."""
    # The gateway's file names the client that its entries came from.
    if named := CLIENTS.get(str(document.get("client"))):
        return named
    candidates = [client for client in CLIENTS.values() if client.servers_key in document]
    if len(candidates) == 1:
        return candidates[0]
    path = path.absolute()
    for client in candidates:
        user = client.user_config()
        if client.is_project_config(path):
            return client
        # Only Claude's file names identify a client: several others use mcp.json or settings.json.
        if path == user or (path.name == user.name and "claude" in user.name):
            return client
    return None


def decode(data: bytes) -> str:
    """The text of a file saved as UTF-8, UTF-16 or UTF-32, without its BOM."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise BudgetError(f"byte {error.start} is not valid {error.encoding}; save the file as UTF-8") from None


def parse(text: str, format: Format) -> Any:
    """Parses TOML, or JSON that may have comments and trailing commas. Blank text is an empty config."""
    try:
        if format == "toml":
            return tomllib.loads(text)
        return _parse_json(text) if text.strip() else {}
    except RecursionError:
        raise BudgetError("the values are nested too deeply") from None
    except ValueError as error:
        raise BudgetError(f"not valid {format.upper()}: {error}") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return json.loads(as_strict(text))


def format_of(path: Path) -> Format:
    return "toml" if path.suffix.lower() == ".toml" else "json"


def read_config(path: Path, format: Format | None = None) -> dict[str, Any]:
    """A client's config as plain values. Raises BudgetError with the file's name and the cause."""
    try:
        document = parse(decode(path.read_bytes()), format or format_of(path))
    except OSError as error:
        raise BudgetError(f"{path}: {error.strerror}") from None
    except BudgetError as error:
        raise BudgetError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise BudgetError(f"{path}: a config must be a JSON object")
    return document


def read_existing(*paths: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    return ((path, read_config(path)) for path in paths if os.path.isfile(path))
