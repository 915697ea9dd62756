"""Claude sees a tool as sorted JSON between tags, with nothing of the schema left out."""

import json

from token_budget.schema.definitions import Tool


def render(tool: Tool, *, ascii_only: bool = False) -> str:
    described = {"description": tool.description} if tool.description else {}
    body = {**described, "name": tool.name, "parameters": tool.schema}
    return f"<function>{json.dumps(body, sort_keys=True, ensure_ascii=ascii_only)}</function>"
