"""Tools as a model reads them: short signatures for a search, and whole definitions."""

import json
import re
from collections.abc import Mapping
from typing import Any

from server.gateway.catalog import Definition
from server.gateway.upstream import is_read_only
from token_budget import BudgetError
from token_budget.schema import Schema, inline, properties, required, without, without_unused_definitions
from token_budget.text import shorten

# The bytes that one search may spend. Required arguments are shown even beyond it.
_BUDGET = 1_500
_SUMMARY_LENGTH = 90
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|[\n。]")


def definition(name: str, tool: Definition) -> str:
    schema = without(without_unused_definitions(tool["inputSchema"]), "$schema")
    return f"{name}{_mark(tool)}: {(tool.get('description') or '').strip()}\nArguments: {_json(schema)}"


def signatures(tools: Mapping[str, Definition]) -> str:
    """Each tool in brief. What room is left goes to more detail, for the best matches first."""
    forms = [_forms(name, tool) for name, tool in tools.items()]
    shown = [versions[0] for versions in forms]
    # The best match gets its arguments' shapes, then the rest do, and only then is room spent on prose.
    steps = [(position, level) for position in range(len(forms)) for level in (1, 2)]
    steps.insert(2, (0, 3))
    for position, level in steps:
        trial = [*shown[:position], forms[position][level], *shown[position + 1 :]]
        if len("\n".join(trial).encode()) <= _BUDGET:
            shown = trial
    return "\n".join(shown)


def _forms(name: str, tool: Definition) -> list[str]:
    """From the shortest to the fullest: required arguments, all of them, nested ones too, and descriptions."""
    try:
        schema = inline(tool["inputSchema"])
    except BudgetError:
        schema = tool["inputSchema"]
    description = (tool.get("description") or "").strip()
    summary = shorten(_SENTENCE_END.split(description, 1)[0], _SUMMARY_LENGTH)

    def line(arguments: str, text: str) -> str:
        return f"{name}({arguments}){_mark(tool)} {text}".rstrip()

    notes = "".join(
        f"\n  {key}: {' '.join(str(child['description']).split())}"
        for key, child in properties(schema).items()
        if child.get("description")
    )
    return [
        line(_members(schema, 0, optional=False), summary),
        line(_members(schema, 0), summary),
        line(_members(schema, 3), summary),
        line(_members(schema, 3), " ".join(description.split())) + notes,
    ]


def _mark(tool: Definition) -> str:
    return " [read-only]" if is_read_only(tool) else ""


def _members(schema: Schema, depth: int, optional: bool = True) -> str:
    """As in TypeScript, but a string's type goes unsaid."""
    children, needed, members = properties(schema), required(schema), []
    for key, child in children.items():
        if optional or key in needed:
            kind = _type(child, depth)
            members.append(key + ("" if key in needed else "?") + ("" if kind == "string" else f": {kind}"))
    is_partial = len(members) < len(children) or schema.keys() & {"anyOf", "oneOf", "allOf"}
    return ", ".join([*members, "…"] if is_partial else members)


def _type(schema: Any, depth: int) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "const" in schema:
        return _json(schema["const"])
    if isinstance(values := schema.get("enum"), list):
        return "|".join(map(_json, values[:12])) + ("|…" if len(values) > 12 else "")
    kind = schema.get("type", "object" if "properties" in schema else "any")
    options = [schema | {"type": one} for one in kind] if isinstance(kind, list) else None
    options = options or schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list) and (isinstance(kind, list) or "properties" not in schema):
        return "|".join(dict.fromkeys(_type(option, depth) for option in options))
    if kind == "array":
        item = _type(schema.get("items"), depth)
        return f"({item})[]" if "|" in item else f"{item}[]"
    if kind == "object" and properties(schema):
        return f"{{{_members(schema, depth - 1) if depth else '…'}}}"
    return str(kind)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
