"""What `slim` keeps for one client config: the gateway's FILE, and the config's text before and after.

Neither `slim` nor `--restore` needs more than one step to change the config. FILE is written before the entries leave
the config and removed after they are back, so a kill at any point leaves each entry in at least one of the two.
"""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from server.gateway.storage import file_name, gateway_home
from server.installer.config_text import servers_in
from server.installer.launch import gateway_file_of
from token_budget import BudgetError
from token_budget.client_configs import Client, read_config
from tools.base.storage import write_private

_VERSION = 1
_FILE = "servers.json"


class Texts(BaseModel):
    """Lets `--restore` give back every byte of a config that has not changed since."""

    version: Literal[1] = 1
    before: str
    after: str


@dataclass(frozen=True)
class Store:
    client: Client
    folder: Path
    gateway: str | None
    """The name of the config's entry for the gateway, if it has one."""

    @classmethod
    def of(cls, client: Client, config: Path, text: str) -> "Store":
        # The entry leads to the folder even after the config or the state folder has moved.
        for name, entry in servers_in(text, client).items():
            file = gateway_file_of(entry)
            if file and file.name == _FILE and file.parent.parent.name == "slim":
                return cls(client, file.parent, name)
        return cls(client, gateway_home() / "slim" / file_name(client.name, os.path.realpath(config)), None)

    @property
    def file(self) -> Path:
        return self.folder / _FILE

    @property
    def backup(self) -> Path:
        """Not beside the config, where a dotfiles repository could pick up its keys."""
        return self.folder / "config.bak"

    def document(self) -> dict[str, Any]:
        if not (self.gateway or self.file.exists()):
            return {}
        document = read_config(self.file, "json")
        if document.get("version", _VERSION) != _VERSION:
            raise BudgetError(f"{self.file} was written by a newer version")
        if not isinstance(document.get(self.client.servers_key, {}), dict):
            raise BudgetError(f"{self.file}: `{self.client.servers_key}` must hold one entry for each name")
        return document

    def entries(self) -> dict[str, Any]:
        return dict(self.document().get(self.client.servers_key, {}))

    def write(self, path: Path, entries: dict[str, Any], private_env: list[str]) -> None:
        head = {"version": _VERSION, "client": self.client.name} | ({"private_env": private_env} if private_env else {})
        write_private(path, json.dumps(head | {self.client.servers_key: entries}, indent=2) + "\n")

    def texts(self) -> Texts | None:
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return Texts.model_validate_json((self.folder / "texts.json").read_bytes())
        return None

    def save_texts(self, before: str, after: str) -> None:
        write_private(self.folder / "texts.json", Texts(before=before, after=after).model_dump_json())

    def keep_copy(self) -> Path:
        """For when FILE holds something that is about to be in neither file."""
        text = json.dumps(self.document(), indent=2)
        copy = self.folder / f"{file_name('servers', text)}.bak"
        write_private(copy, text)
        return copy

    def clear(self) -> None:
        for path in (self.file, self.folder / "texts.json", *self.folder.glob("trial-*.json")):
            path.unlink(missing_ok=True)
