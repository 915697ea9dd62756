"""Tool definitions and their JSON Schemas."""

from token_budget.schema.references import inline, without_unused_definitions
from token_budget.schema.walk import Schema, properties, required, without

__all__ = ["Schema", "inline", "properties", "required", "without", "without_unused_definitions"]
