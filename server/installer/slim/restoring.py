"""Giving a client its servers back."""

from pathlib import Path
from typing import Any

from server.installer.config_file import editing, explained
from server.installer.config_text import servers_in, with_entry
from server.installer.slim.store import Store
from token_budget.client_configs import Client, parse
from tools.base.wording import counted

_GATEWAY_KEYS = ("pin", "hide")


def restore(client: Client, path: Path) -> list[str]:
    """Returns what was done, in sentences."""
    with explained(path, "Copy the entries back by hand from the gateway's file."), editing(path) as config:
        store = Store.of(client, path, config.text)
        if not (store.gateway or store.file.exists()):
            return [f"{path} has no servers behind the gateway."]
        present, stored = servers_in(config.text, client), store.entries()
        returned = [name for name in stored if name not in present]
        said = [f"Gave {counted(len(returned), 'server')} back to {path}."]
        if replaced := [name for name in stored if name in present and present[name] != plain_entry(stored[name])]:
            said.append(f"Kept your newer {', '.join(replaced)}. The gateway's version is in {store.keep_copy()}.")
        if hiding := [name for name in returned if plain_entry(stored[name]) != stored[name]]:
            said.append(f"`pin` and `hide` no longer apply to {', '.join(hiding)}; {client.title}'s own rules do.")
        if (text := restored_text(store, config.text)) != config.text:
            config.save(text, store.backup)
        store.clear()
    return [*said, f"Restart {client.title} to apply this."]


def restored_text(store: Store, text: str) -> str:
    """`text` with the stored entries in place of the gateway's. An entry that the config has by now wins."""
    client, restored = store.client, text
    present = servers_in(text, client)
    for name, entry in store.entries().items():
        if name not in present:
            restored = with_entry(restored, client, name, plain_entry(entry), among_comments=True)
    if store.gateway:
        restored = with_entry(restored, client, store.gateway, None, among_comments=True)
    texts = store.texts()
    if texts and text == texts.after and parse(texts.before, client.format) == parse(restored, client.format):
        return texts.before
    return restored


def plain_entry(entry: Any) -> Any:
    """The entry without the keys that only the gateway knows."""
    return (
        {key: value for key, value in entry.items() if key not in _GATEWAY_KEYS} if isinstance(entry, dict) else entry
    )
