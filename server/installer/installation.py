"""What to do about the entry that a client's config has, or lacks, under one name."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from server.installer.config_file import ConfigFile, editing, explained
from server.installer.config_text import ServerEntry, servers_in, snippet, with_entry
from server.installer.launch import folders_of, serve_arguments
from server.installer.trial import try_entry
from server.installer.wsl import Wsl, sharing_variables
from token_budget import BudgetError
from token_budget.client_configs import Client, Machine
from tools.base.errors import SetupError, ToolError
from tools.base.wording import counted, is_within, readable

# What each client replaces in an entry's arguments. None has a way to escape it.
_VARIABLES = {"claude-code": r"\$\{", "cursor": r"\$\{", "vscode": r"\$\{", "gemini": r"\$[{\w]"}
_TYPED_ENTRIES = ("claude-code", "cursor", "vscode")


def entry_for(client: Client, entry: ServerEntry) -> ServerEntry:
    for word in (entry["command"], *entry["args"], *entry.get("env", {}).values()):
        if re.search("[\ud800-\udfff]", word):
            raise SetupError(f"{readable(word)} is not valid Unicode, so no config can name it. Rename it.")
        if client.name in _VARIABLES and re.search(_VARIABLES[client.name], word):
            raise SetupError(f"{client.title} would read the $ in {readable(word)} as a variable. Rename it.")
    if client.name == "claude-code":
        # Claude Code otherwise shows the model only the tools' names, until it searches for them.
        entry = entry | {"alwaysLoad": True}
    return {"type": "stdio", **entry} if client.name in _TYPED_ENTRIES else entry


def guarded_folder(roots: Sequence[Path], machine: Machine) -> str | None:
    """The folder that holds one of `roots`, if macOS lets a program in only with the user's consent."""
    if machine.platform != "darwin":
        return None
    home = os.path.realpath(machine.home)
    for name in ("Documents", "Desktop", "Downloads"):
        # Macs ignore letter case in names by default.
        if any(is_within(str(root).casefold(), os.path.join(home, name).casefold()) for root in roots):
            return name
    return None


def updated(old: ServerEntry, new: ServerEntry) -> ServerEntry:
    """What the user set in an entry of ours, such as variables and time-outs, stays."""
    variables = old.get("env", {}) | new.get("env", {})
    chosen = {"alwaysLoad": old["alwaysLoad"]} if "alwaysLoad" in old else {}
    return old | new | chosen | ({"env": variables} if variables else {})


@dataclass(frozen=True)
class Installation:
    client: Client
    name: str
    path: Path
    backup: Path
    # Set for a Windows client whose server runs here, in WSL.
    wsl: Wsl | None = None

    def add(self, entry: ServerEntry, replace: bool) -> list[str]:
        """Returns what was done, in sentences."""
        with explained(self.path, f"Put this in by hand:\n\n{snippet(self.client, self.name, entry)}"):
            self._merged(self._entry_in(ConfigFile(self.path)), entry, replace)
            started = try_entry(self.wsl.from_inside(entry) if self.wsl else entry)
            said = [f"The server started and listed {counted(len(started.tools), 'tool')}."]
            # Loaded again, as a running client may have saved it meanwhile.
            with editing(self.path) as file:
                old = self._entry_in(file)
                new = self._merged(old, entry, replace)
                if new == old:
                    return [*said, f"{self.path} already has this entry as {self.name}."]
                saved = self._save(file, new)
        if old is None:
            return [*said, f"Added {self.name} to {self.path}.", *saved]
        # Another server's arguments may hold its keys.
        before = f" Before: {shlex.join(['serve', *serve_arguments(old)])}" if folders_of(old) else ""
        return [*said, f"Updated {self.name} in {self.path}.{before}", *saved]

    def remove(self, folder: Path) -> list[str]:
        with explained(self.path, f"Delete the entry {self.name} by hand."), editing(self.path) as file:
            old = self._entry_in(file)
            if old is None:
                return [f"{self.path} has no entry {self.name}."]
            if os.path.realpath(folder.expanduser()) not in folders_of(old):
                raise ToolError(f"{self._occupant(old)}, so it was kept. Name its folder, or the entry with --name.")
            return [f"Removed {self.name} from {self.path}.", *self._save(file, None)]

    def _entry_in(self, file: ConfigFile) -> ServerEntry | None:
        entry = servers_in(file.text, self.client).get(self.name)
        if not isinstance(entry, dict | None) or not isinstance((entry or {}).get("env", {}), dict):
            raise BudgetError(f"the entry {self.name} and its `env` must be objects")
        return entry

    def _merged(self, old: ServerEntry | None, new: ServerEntry, replace: bool) -> ServerEntry:
        if old is None:
            return new
        served = folders_of(old)
        if not (replace or (served and set(served) <= set(folders_of(new)))):
            raise ToolError(f"{self._occupant(old)}. Add a second entry with --name NAME, or pass --replace.")
        if not served:
            return new
        if not self.wsl:
            return updated(old, new)
        # The old list stays, with the flags that the user gave its names.
        variables = {name: value for name, value in new.get("env", {}).items() if name != "WSLENV"}
        return sharing_variables(updated(old, new | {"env": variables} if variables else new))

    def _occupant(self, entry: ServerEntry) -> str:
        served = readable(", ".join(folders_of(entry)))
        return f"The entry {self.name} in {self.path} " + (
            f"serves {served}" if served else "was not made by `install`"
        )

    def _save(self, file: ConfigFile, entry: ServerEntry | None) -> list[str]:
        kept = file.save(with_entry(file.text, self.client, self.name, entry), self.backup)
        return [*([f"The file as it was is {kept}."] if kept else []), f"Restart {self.client.title} to apply this."]
