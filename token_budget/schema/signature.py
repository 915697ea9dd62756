"""A schema's arguments in a few words, as a function's signature."""

import json
from typing import Any

from token_budget.errors import BudgetError
from token_budget.schema.references import inline
from token_budget.schema.walk import Schema, properties, required


def expanded(schema: Schema) -> Schema:
    """With each `$ref` inlined, or as it is if that would be too large."""
    try:
        return inline(schema)
    except BudgetError:
        return schema


def members(schema: Schema, depth: int, optional: bool = True) -> str:
    """As in TypeScript, but a string's type goes unsaid."""
    children, needed, shown = properties(schema), required(schema), []
    for key, child in children.items():
        if optional or key in needed:
            kind = _type(child, depth)
            shown.append(key + ("" if key in needed else "?") + ("" if kind == "string" else f": {kind}"))
    is_partial = len(shown) < len(children) or schema.keys() & {"anyOf", "oneOf", "allOf"}
    return ", ".join([*shown, "…"] if is_partial else shown)


def _type(schema: Any, depth: int) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "const" in schema:
        return compact_json(schema["const"])
    if isinstance(values := schema.get("enum"), list):
        return "|".join(map(compact_json, values[:12])) + ("|…" if len(values) > 12 else "")
    kind = schema.get("type", "object" if "properties" in schema else "any")
    options = [schema | {"type": one} for one in kind] if isinstance(kind, list) else None
    options = options or schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list) and (isinstance(kind, list) or "properties" not in schema):
        return "|".join(dict.fromkeys(_type(option, depth) for option in options))
    if kind == "array":
        item = _type(schema.get("items"), depth)
        return f"({item})[]" if "|" in item else f"{item}[]"
    if kind == "object" and properties(schema):
        return f"{{{members(schema, depth - 1) if depth else '…'}}}"
    return str(kind)


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
