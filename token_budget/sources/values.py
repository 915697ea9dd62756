"""Optional parts of a config, checked for their type."""

from collections.abc import Mapping
from typing import Any

from token_budget.errors import BudgetError


def table(holder: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key) or {}
    if not isinstance(value, dict):
        raise BudgetError(f"`{key}` must be an object")
    return value


def texts(holder: Mapping[str, Any], key: str) -> list[str]:
    value = holder.get(key) or []
    if not isinstance(value, list):
        raise BudgetError(f"`{key}` must be a list")
    return [str(item) for item in value]
