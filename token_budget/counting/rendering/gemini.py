"""Gemini's two renderings. Both are approximations: its tokenizer is not available offline."""

import json
from typing import Any

from token_budget.schema.definitions import Tool
from token_budget.schema.references import inline
from token_budget.schema.walk import Schema, properties, rewrite, walk, without

# Stands for one of Gemini's special tokens: o200k joins it with nothing that follows.
_MARKER = "\x01"


def render_json(tool: Tool) -> str:
    """Gemini 2.5, which pays for a property that is an object a second time."""
    parameters = _parameters(tool)
    nested = [child for node in walk(parameters) for child in properties(node).values() if properties(child)]
    declaration = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return json.dumps([declaration, *nested] if nested else declaration, ensure_ascii=False, separators=(",", ":"))


def render_declaration(tool: Tool) -> str:
    """Gemini 3."""
    parameters = _parameters(tool)
    declaration = {"description": tool.description} | ({"parameters": parameters} if properties(parameters) else {})
    return f"{_MARKER}declaration:{tool.name}{_value(declaration)}{_MARKER}"


def _parameters(tool: Tool) -> Schema:
    return rewrite(inline(tool.schema), _supported)


def _supported(schema: Schema) -> Schema:
    schema = without(schema, "additionalProperties", "$schema")
    if isinstance(schema.get("type"), str):
        schema["type"] = schema["type"].upper()
    return schema


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_value(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_value, value)) + "]"
    return f"{_MARKER}{value}{_MARKER}" if isinstance(value, str) else json.dumps(value)
