"""Tools as a model reads them: short signatures for a search, and whole definitions."""

import re
from collections.abc import Mapping

from server.gateway.catalog import Definition
from token_budget.gateway import is_read_only
from token_budget.schema import compact_json, expanded, members, properties, without, without_unused_definitions
from token_budget.text import shorten

# The bytes that one search may spend. Required arguments are shown even beyond it.
_BUDGET = 1_500
_SUMMARY_LENGTH = 90
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|[\n。]")


def definition(name: str, tool: Definition) -> str:
    schema = without(without_unused_definitions(tool["inputSchema"]), "$schema")
    return f"{name}{_mark(tool)}: {(tool.get('description') or '').strip()}\nArguments: {compact_json(schema)}"


def signature(name: str, tool: Definition) -> str:
    """One tool in full, with the descriptions of its arguments."""
    return _forms(name, tool)[-1]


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
    schema = expanded(tool["inputSchema"])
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
        line(members(schema, 0, optional=False), summary),
        line(members(schema, 0), summary),
        line(members(schema, 3), summary),
        line(members(schema, 3), " ".join(description.split())) + notes,
    ]


def _mark(tool: Definition) -> str:
    return " [read-only]" if is_read_only(tool) else ""
