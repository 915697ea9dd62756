"""Tool definitions and their JSON Schemas."""

from token_budget.schema.references import inline, without_unused_definitions
from token_budget.schema.signature import compact_json, expanded, members
from token_budget.schema.walk import Schema, properties, required, without

__all__ = [
    "Schema",
    "compact_json",
    "expanded",
    "inline",
    "members",
    "properties",
    "required",
    "without",
    "without_unused_definitions",
]
