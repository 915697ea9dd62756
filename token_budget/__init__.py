"""What tool definitions cost in tokens, as each provider bills them.

>>> count_tools([{"name": "ping", "inputSchema": {"type": "object"}}], "claude-sonnet-4-6").overhead
497
"""

from token_budget.costs import Meter, ModelCost, ServerCost, ToolCost, count_text, count_tools
from token_budget.definitions import Server, Tool, parse_server
from token_budget.errors import BudgetError
from token_budget.models import Model, find_model, known_models

__all__ = [
    "BudgetError",
    "Meter",
    "Model",
    "ModelCost",
    "Server",
    "ServerCost",
    "Tool",
    "ToolCost",
    "count_text",
    "count_tools",
    "find_model",
    "known_models",
    "parse_server",
]
