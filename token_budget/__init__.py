"""What tool definitions cost in tokens, as each provider bills them."""

from token_budget.analysis import ModelReport, Report, analyze
from token_budget.baseline import Change, Comparison, read_baseline
from token_budget.counting.costs import Meter, ModelCost, ServerCost, ToolCost, count_text, count_tools
from token_budget.counting.models import DEFAULT_MODEL, Model, find_model, known_models
from token_budget.errors import BudgetError
from token_budget.reports import render
from token_budget.savings.advice import Advice
from token_budget.savings.pricing import ASSUMPTIONS, Planner, Setup
from token_budget.savings.shortcuts import Recommendation
from token_budget.schema.deferral import Deferral
from token_budget.schema.definitions import Server, Tool, parse_server
from token_budget.schema.slimming import slim
from token_budget.sources import Endpoint, client_servers, fetch, read_source
from token_budget.usage import Usage, with_usage

__all__ = [
    "ASSUMPTIONS",
    "DEFAULT_MODEL",
    "Advice",
    "BudgetError",
    "Change",
    "Comparison",
    "Deferral",
    "Endpoint",
    "Meter",
    "Model",
    "ModelCost",
    "ModelReport",
    "Planner",
    "Recommendation",
    "Report",
    "Server",
    "ServerCost",
    "Setup",
    "Tool",
    "ToolCost",
    "Usage",
    "analyze",
    "client_servers",
    "count_text",
    "count_tools",
    "fetch",
    "find_model",
    "known_models",
    "parse_server",
    "read_baseline",
    "read_source",
    "render",
    "slim",
    "with_usage",
]
