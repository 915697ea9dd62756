"""One server's entry in the text of a client's config."""

from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from server.installer.json_text import with_member
from server.installer.toml_text import without_table
from token_budget import BudgetError
from token_budget.client_configs import Client, as_strict, parse

ServerEntry = dict[str, Any]


class NotEditableError(Exception):
    """The config is sound, but editing it here would lose something. The message completes "…, as"."""


def servers_in(text: str, client: Client) -> dict[str, Any]:
    document = parse(text, client.format)
    if not isinstance(document, dict):
        raise BudgetError("a config must be a JSON object")
    servers = document.get(client.servers_key)
    if not isinstance(servers, dict | None):
        raise BudgetError(f"`{client.servers_key}` must hold one entry for each name")
    return servers or {}


def snippet(client: Client, name: str, entry: ServerEntry) -> str:
    return with_entry("", client, name, entry)


def with_entry(text: str, client: Client, name: str, entry: ServerEntry | None, *, among_comments: bool = False) -> str:
    """`text` with that entry, or with none of that name.

    An edit `among_comments` keeps them, but may part them from the lines that they were written for.
    """
    servers = {key: value for key, value in servers_in(text, client).items() if key != name}
    edit = _edit_toml if client.format == "toml" else _edit_json
    edited = edit(text, client.servers_key, name, entry, "\r\n" if "\r\n" in text else "\n", among_comments)
    # Read it back: nothing but the entry may have changed its meaning.
    expected = {**parse(text, client.format), client.servers_key: servers | ({} if entry is None else {name: entry})}
    try:
        if {client.servers_key: {}, **parse(edited, client.format)} == expected:
            return edited
    except BudgetError:
        pass
    raise NotEditableError("it is laid out in a way that an edit would disturb")


def _edit_json(text: str, key: str, name: str, entry: ServerEntry | None, line_end: str, among_comments: bool) -> str:
    text = text if text.strip() else "{}" + line_end
    if not among_comments and as_strict(text) != text:
        raise NotEditableError("it is not strict JSON, and an edit could lose its comments")
    return with_member(text, (key, name), entry, line_end)


def _edit_toml(text: str, key: str, name: str, entry: ServerEntry | None, line_end: str, among_comments: bool) -> str:
    if among_comments and entry is None and (edited := without_table(text, key, name, line_end)) != text:
        return edited
    try:
        document = tomlkit.parse(text)
        if entry is None:
            _remove_table(document[key], name)
        elif name in document.get(key, {}):
            _update_table(document[key][name], entry)
        elif isinstance(document.get(key), tomlkit.items.InlineTable):
            document[key][name] = entry
        else:
            # Appended, so that no comment ends up above a table that it was not written for.
            added = tomlkit.dumps({key: {name: entry}}).replace("\n", line_end)
            if text and not text.endswith("\n"):
                text += line_end
            return text + line_end + added if text else added
    except TOMLKitError as error:
        raise NotEditableError(f"the TOML editor cannot follow it ({error})") from None
    edited = document.as_string()
    uniform = text.count("\n") == text.count(line_end)
    return edited.replace("\r\n", "\n").replace("\n", line_end) if uniform and line_end != "\n" else edited


def _update_table(table: Any, entry: ServerEntry) -> None:
    for key in [key for key in table if key not in entry]:
        _remove_table(table, key)
    for key, value in entry.items():
        if table.get(key) != value:
            table[key] = value


def _remove_table(parent: Any, name: str) -> None:
    # The comments above the next table belong, for the editor, to the end of this one.
    if _has_comments(parent[name]):
        raise NotEditableError("comments in or below the entry would go with it")
    del parent[name]


def _has_comments(table: Any) -> bool:
    written = tomlkit.dumps({"entry": table})
    return written.count("#") > repr(parse(written, "toml")).count("#")
