"""What the gateway shows a model, and its log of calls. The gateway serves these, and the analyzer prices them."""

from token_budget.gateway.log import CallLog
from token_budget.gateway.names import SEPARATOR, is_listed, published_name
from token_budget.gateway.tools import gateway_tools, is_read_only, pinned_tool

__all__ = ["SEPARATOR", "CallLog", "gateway_tools", "is_listed", "is_read_only", "pinned_tool", "published_name"]
