"""Cuts that keep a tool's meaning: its schema accepts and rejects the same arguments, and no prose is lost."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from token_budget.schema.definitions import Server, Tool
from token_budget.schema.references import without_unused_definitions
from token_budget.schema.walk import DEFINITIONS, Schema, rewrite, walk, without

_MCP_DIALECT = "json-schema.org/draft/2020-12/schema"
_DRAFT_7 = "json-schema.org/draft-07/schema"
# Keywords that draft 7 and MCP's default dialect read alike.
_COMMON_KEYWORDS = frozenset(
    {
        *("type", "enum", "const", "title", "description", "default", "examples", "format"),
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("items", "minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("allOf", "anyOf", "oneOf", "not", "minProperties", "maxProperties"),
    }
)
_ROOT_TITLE_ENDINGS = ("", "arguments", "args", "input", "params", "parameters", "schema")


@dataclass(frozen=True)
class Cut:
    kind: str
    advice: str
    new_schema: Callable[[Tool], Schema]

    def apply(self, server: Server) -> Server:
        return replace(server, tools=tuple(replace(tool, schema=self.new_schema(tool)) for tool in server.tools))


def _without_generated_titles(tool: Tool) -> Schema:
    def untitled(schema: object, *names: str) -> object:
        if isinstance(schema, dict) and isinstance(schema.get("title"), str) and _letters(schema["title"]) in names:
            return without(schema, "title")
        return schema

    def untitle_members(schema: Schema) -> Schema:
        return schema | {
            key: {name: untitled(member, _letters(name)) for name, member in schema[key].items()}
            for key in ("properties", *DEFINITIONS)
            if isinstance(schema.get(key), dict)
        }

    if not any("title" in node for node in walk(tool.schema)):
        return tool.schema
    root = untitled(tool.schema, *(_letters(tool.name) + ending for ending in _ROOT_TITLE_ENDINGS))
    assert isinstance(root, dict)
    return rewrite(root, untitle_members)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _without_dialect(tool: Tool) -> Schema:
    dialect = str(tool.schema.get("$schema")).partition("://")[2].removesuffix("#")
    rest = without(tool.schema, "$schema")
    if dialect == _MCP_DIALECT or (dialect == _DRAFT_7 and all(map(_same_in_both_dialects, walk(rest)))):
        return rest
    return tool.schema


def _same_in_both_dialects(schema: Schema) -> bool:
    return schema.keys() <= _COMMON_KEYWORDS and not isinstance(schema.get("items"), list)


CUTS = (
    Cut("unused-defs", "Drop the $defs that nothing refers to", lambda tool: without_unused_definitions(tool.schema)),
    Cut("generated-titles", "Drop the titles that only repeat a name", _without_generated_titles),
    Cut("dialect-markers", "Drop $schema where it changes nothing", _without_dialect),
)


def slim_tool(tool: Tool) -> Tool:
    """`tool` with every cut made."""
    for cut in CUTS:
        tool = replace(tool, schema=cut.new_schema(tool))
    return tool


def slim(server: Server) -> Server:
    return replace(server, tools=tuple(map(slim_tool, server.tools)))
