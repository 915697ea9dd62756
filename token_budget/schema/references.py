"""Follows `$ref` inside one schema. Nothing is ever fetched."""

import graphlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from token_budget.errors import BudgetError
from token_budget.schema.definitions import MAX_DEPTH
from token_budget.schema.walk import DEFINITIONS, Schema, map_subschemas, walk, without

# Characters that inlining may add to one tool: more than most context windows hold.
MAX_INLINED = 1_000_000
# Each inlined schema counts as at least this many characters, so that empty ones reach the limit too.
_NODE_SIZE = 40


def inline(root: Schema) -> Schema:
    """`root` with each local reference replaced by its target. A recursive reference becomes a plain object."""
    chars_left = MAX_INLINED

    def expand(node: Schema, open_refs: tuple[int, ...], depth: int) -> Schema:
        nonlocal chars_left
        if depth > MAX_DEPTH:
            raise BudgetError(f"its $ref chain is more than {MAX_DEPTH} levels deep")
        expanded = map_subschemas(
            without(node, "$ref", *DEFINITIONS),
            lambda child: expand(child, open_refs, depth + 1),
        )
        if len(open_refs) > 1:
            chars_left -= _NODE_SIZE + len(repr(map_subschemas(node, lambda _: {})))
            if chars_left < 0:
                raise BudgetError(f"its $ref expands to more than {MAX_INLINED:,} characters")
        target = _resolve(root, node.get("$ref"))
        if target is None:
            return expanded
        if id(target) not in open_refs:
            return expand(target, (*open_refs, id(target)), depth + 1) | expanded
        if "$ref" in target:
            raise BudgetError("its $ref is cyclic: it never reaches a schema")
        return {"type": "object"} | expanded

    return expand(root, (id(root),), 0)


def is_cyclic(root: Schema) -> bool:
    """Whether a type that `root` uses refers to itself."""
    graph: dict[int, list[int]] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if id(node) not in graph:
            found = (_resolve(root, inner.get("$ref")) for inner in walk(without(node, *DEFINITIONS)))
            targets = [target for target in found if target is not None]
            graph[id(node)] = [id(target) for target in targets]
            pending += targets
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError:
        return True
    return False


def without_unused_definitions(schema: Schema) -> Schema:
    """Returns `schema` unchanged if a reference might reach a definition in a way that is not followed here."""
    groups: dict[str, Schema] = {key: schema[key] for key in DEFINITIONS if isinstance(schema.get(key), dict)}
    if not groups:
        return schema
    used: set[tuple[str, str]] = set()
    pending: list[object] = [without(schema, *groups)]
    while pending:
        for key, text in _strings(pending.pop()):
            steps = _steps(text)
            pointer = steps[0] == "#"
            # Anchors, other documents and changed bases can reach a definition without naming it.
            if key in ("$id", "$dynamicRef", "$recursiveRef") or (key == "$ref" and not pointer):
                return schema
            if pointer and len(steps) > 1 and steps[1] in groups:
                if len(steps) == 2:
                    return schema
                if (steps[1], steps[2]) not in used:
                    used.add((steps[1], steps[2]))
                    pending.append(groups[steps[1]].get(steps[2]))
    kept = {key: {name: part for name, part in group.items() if (key, name) in used} for key, group in groups.items()}
    return without(schema | kept, *(key for key in kept if not kept[key]))


def _strings(value: object) -> Iterator[tuple[str, str]]:
    """Every string with its key, under unknown keywords too: a discriminator's mapping also points at definitions."""
    pending = [("", value)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            pending.extend(value.items())
        elif isinstance(value, list):
            pending.extend(("", item) for item in value)


def _steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(pointer).split("/")]


def _resolve(root: Schema, reference: object) -> Schema | None:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node: Any = root
    for step in _steps(reference)[1:]:
        try:
            node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
    return node if isinstance(node, dict) else None
