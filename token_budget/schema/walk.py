"""Walks JSON Schema by its keywords, so that a property or a default value named `title` is not taken for one."""

from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")

_MAPS_OF_SCHEMAS = frozenset({*DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies"})
_SCHEMAS_OR_LISTS = frozenset(
    {
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    }
)


def map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `schema` with `change` applied to each schema directly inside it."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS_OR_LISTS:
            copy[key] = [changed(item) for item in value] if isinstance(value, list) else changed(value)
        elif key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: changed(item) for name, item in value.items()}
    return copy


def rewrite(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy with `change` applied to every schema in it, from the outside in."""
    return map_subschemas(change(schema), lambda child: rewrite(child, change))


def walk(schema: Schema) -> Iterator[Schema]:
    """`schema` and every schema in it."""
    pending = [schema]
    while pending:
        node = pending.pop()
        yield node
        for key, value in node.items():
            if key in _SCHEMAS_OR_LISTS:
                children = value if isinstance(value, list) else [value]
            elif key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                children = list(value.values())
            else:
                continue
            pending.extend(child for child in children if isinstance(child, dict))


def without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def properties(schema: Schema) -> dict[str, Schema]:
    named = schema.get("properties")
    if not isinstance(named, dict):
        return {}
    return {name: child if isinstance(child, dict) else {} for name, child in named.items()}


def required(schema: Schema) -> set[str]:
    listed = schema.get("required")
    return {name for name in listed if isinstance(name, str)} if isinstance(listed, list) else set()
