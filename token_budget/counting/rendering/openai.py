"""OpenAI's models see a tool as a TypeScript declaration, with descriptions and bounds as comments."""

import json
from typing import Any

from token_budget.schema.definitions import Tool
from token_budget.schema.references import inline, without_unused_definitions
from token_budget.schema.walk import Schema, properties, required, walk

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems"),
)
_UNRECORDED = ("oneOf", "allOf", "pattern")
_SCALARS = ("string", "number", "boolean", "null")


def render(tool: Tool) -> str:
    schema = inline(tool.schema)
    arguments = f"_: {_leading_comment(schema)}{_object(schema)}" if properties(schema) else ""
    # The text starts with the `;` that ends the previous tool, because that and the next `//` are one token.
    return f";\n\n{_comment(tool.description)}type {tool.name} = ({arguments}) => any"


def unrecorded(tool: Tool) -> set[str]:
    """The features of `tool` whose rendering is a guess."""
    used = without_unused_definitions(tool.schema)
    keywords = {key for node in walk(used) for key in _UNRECORDED if key in node}
    return keywords if used == tool.schema else keywords | {"unused $defs"}


def _comment(text: object) -> str:
    if not isinstance(text, str) or not text:
        return ""
    return "".join(f"// {line.strip()}".rstrip() + "\n" for line in text.strip().split("\n"))


def _leading_comment(schema: Schema) -> str:
    title, description = _comment(schema.get("title")), _comment(schema.get("description"))
    return f"{title}//\n{description}" if title and description else title + description


def _object(schema: Schema) -> str:
    needed = required(schema)
    members = [
        (_leading_comment(child), f"{name}{'' if name in needed else '?'}: {_type(child)}", _trailing_comment(child))
        for name, child in properties(schema).items()
    ]
    if not members:
        return "object"
    if not any(heading or trailer or "\n" in member for heading, member, trailer in members):
        return "{ " + ", ".join(member for _, member, _ in members) + " }"
    return "{\n" + "".join(f"{heading}{member},{trailer}\n" for heading, member, trailer in members) + "}"


def _trailing_comment(schema: Schema) -> str:
    facts = [f"{key}: {_literal(schema[key])}" for key in _BOUNDS if key in schema]
    if "format" in schema and schema.get("type") == "string":
        facts.append(f"format: {_literal(schema['format'])}")
    if "default" in schema:
        default = schema["default"]
        facts.insert(0, f"default: {default if isinstance(default, str) and 'enum' in schema else _literal(default)}")
    return f" // {', '.join(facts)}" if facts else ""


def _type(schema: object) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "const" in schema:
        return _literal(schema["const"])
    if isinstance(values := schema.get("enum"), list) and values:
        return " | ".join(map(_literal, values))
    for key, joint in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
        if isinstance(parts := schema.get(key), list) and parts and not properties(schema):
            return joint.join(map(_alternative, parts))
    kinds = schema.get("type", "object" if "properties" in schema else None)
    # Duplicates are dropped: a repeated `object` would double the output at every level of nesting.
    names = dict.fromkeys(map(str, kinds)) if isinstance(kinds, list) else [str(kinds)]
    return " | ".join(_named_type(name, schema) for name in names)


def _alternative(schema: object) -> str:
    trailer = _trailing_comment(schema) if isinstance(schema, dict) else ""
    return f"{_inner_type(schema)}{trailer}\n" if trailer else _inner_type(schema)


def _inner_type(schema: object) -> str:
    """An object in an array or a union has its comments just before its brace, as the root object does."""
    heading = _leading_comment(schema) if isinstance(schema, dict) and properties(schema) else ""
    return heading + _type(schema)


def _named_type(name: str, schema: Schema) -> str:
    if name == "object":
        return _object(schema)
    if name == "array":
        return f"{_inner_type(schema.get('items'))}[]"
    if name == "integer":
        return "number"
    return name if name in _SCALARS else "any"


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
