"""Changes that need an author's judgement. Each is made only so that its saving can be measured."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from token_budget.schema.definitions import Server, Tool
from token_budget.schema.walk import DEFINITIONS, Schema, map_subschemas, rewrite, walk, without

LONG_DESCRIPTION = 300
LONG_ENUM = 20
_LARGE_SCHEMA = 200
_REPEATED_SENTENCE = 40
_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[\n。])")


@dataclass(frozen=True)
class Trim:
    kind: str
    advice: str
    apply: Callable[[Server], Server]


def _share_within_tools(server: Server) -> Server:
    return _with_tools(server, [replace(tool, schema=_hoist_repeats(tool.schema)) for tool in server.tools])


def _hoist_repeats(root: Schema) -> Schema:
    copies = Counter(_large_parts(root))
    if max(copies.values(), default=0) < 2:
        return root
    shared: dict[str, tuple[str, Schema]] = {}

    def hoist(schema: Schema) -> Schema:
        if copies[text := _fingerprint(schema)] < 2:
            return map_subschemas(schema, hoist)
        name, _ = shared.setdefault(text, (f"shared{len(shared)}", schema))
        return {"$ref": f"#/$defs/{name}"}

    hoisted = map_subschemas(root, hoist)
    existing = hoisted.get("$defs")
    return hoisted | {"$defs": (existing if isinstance(existing, dict) else {}) | dict(shared.values())}


def _share_between_tools(server: Server) -> Server:
    seen: set[str] = set()

    def drop_if_seen(schema: Schema) -> Schema:
        return {} if _fingerprint(schema) in seen else map_subschemas(schema, drop_if_seen)

    tools = []
    for tool in server.tools:
        parts = set(_large_parts(tool.schema))
        tools.append(
            tool if seen.isdisjoint(parts) else replace(tool, schema=map_subschemas(tool.schema, drop_if_seen))
        )
        seen |= parts
    return _with_tools(server, tools)


def _large_parts(root: Schema) -> Iterator[str]:
    texts = (_fingerprint(node) for node in walk(root) if node is not root and _is_structured(node))
    return (text for text in texts if len(text) >= _LARGE_SCHEMA)


def _is_structured(schema: Schema) -> bool:
    return not schema.keys().isdisjoint(("properties", "items", "anyOf", "oneOf", "allOf", "enum", *DEFINITIONS))


def _fingerprint(schema: Schema) -> str:
    return json.dumps(schema, sort_keys=True)


def _move_repeated_sentences(server: Server) -> Server:
    uses = Counter(
        sentence.strip()
        for tool in server.tools
        for text in _descriptions(tool)
        for sentence in _SENTENCE_END.split(text)
        if len(sentence) >= _REPEATED_SENTENCE
    )
    repeated = {sentence: None for sentence, count in uses.items() if count >= 3 and sentence}

    def unrepeated(text: str) -> str:
        return "".join(sentence for sentence in _SENTENCE_END.split(text) if sentence.strip() not in repeated)

    moved = _with_descriptions(server, unrepeated)
    return replace(moved, instructions=" ".join([server.instructions, *repeated]).strip()) if repeated else server


def _shorten_descriptions(server: Server) -> Server:
    return _with_descriptions(server, lambda text: text[:LONG_DESCRIPTION])


def _descriptions(tool: Tool) -> list[str]:
    texts = [tool.description, *(node.get("description") for node in walk(tool.schema))]
    return [text for text in texts if isinstance(text, str)]


def _with_descriptions(server: Server, change: Callable[[str], str]) -> Server:
    def describe(schema: Schema) -> Schema:
        text = schema.get("description")
        return schema | {"description": change(text)} if isinstance(text, str) else schema

    return _with_tools(
        server,
        [
            replace(tool, description=change(tool.description), schema=rewrite(tool.schema, describe))
            if any(change(text) != text for text in _descriptions(tool))
            else tool
            for tool in server.tools
        ],
    )


def _drop_long_enums(server: Server) -> Server:
    def is_long(schema: Schema) -> bool:
        return isinstance(schema.get("enum"), list) and len(schema["enum"]) > LONG_ENUM

    def drop(schema: Schema) -> Schema:
        return without(schema, "enum") if is_long(schema) else schema

    return _with_tools(
        server,
        [
            replace(tool, schema=rewrite(tool.schema, drop)) if any(map(is_long, walk(tool.schema))) else tool
            for tool in server.tools
        ],
    )


def _with_tools(server: Server, tools: Sequence[Tool]) -> Server:
    return replace(server, tools=tuple(tools))


TRIMS = (
    Trim("repeated-schemas", "Move schemas that repeat inside a tool to its $defs", _share_within_tools),
    Trim("shared-schemas", "Merge tools that carry the same large schema", _share_between_tools),
    Trim("repeated-text", "Say repeated sentences once, in the server's instructions", _move_repeated_sentences),
    Trim("long-descriptions", f"Cut descriptions to {LONG_DESCRIPTION} characters", _shorten_descriptions),
    Trim("long-enums", f"Check enums of over {LONG_ENUM} values on the server instead", _drop_long_enums),
)
