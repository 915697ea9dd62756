"""From the arguments that a client sent to a tool's own, forgiving what is unambiguous."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from server.agent.catalog import Published
from tools.base.errors import ToolError
from tools.tool import Arguments


def validate(published: Published, sent: Mapping[str, Any]) -> Arguments:
    name, schema = published.tool.name, published.definition["inputSchema"]
    properties, required = schema["properties"], schema.get("required", ())
    values = dict(published.defaults)
    for key, value in sent.items():
        if key not in properties:
            raise ToolError(f"{name} has no argument {key[:80]!r}. It takes {_signature(schema)}.")
        if value is not None and (value != "" or key in required):
            values[key] = _as_list(value) if properties[key]["type"] == "array" else value
    for key in required:
        if key not in values:
            raise ToolError(f"{name} needs the argument {key!r}. It takes {_signature(schema)}.")
    try:
        arguments: Arguments = published.tool.arguments.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        subject = f"argument {problem['loc'][0]!r}" if problem["loc"] else "arguments"
        raise ToolError(f"Bad {subject} for {name}: {problem['msg'].removeprefix('Value error, ')}.") from None
    return arguments


def _as_list(value: object) -> object:
    """A list may come as JSON text, as it must from a shell, or as its only item."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value if isinstance(value, list) else [value]


def _signature(schema: Mapping[str, Any]) -> str:
    required = schema.get("required", ())
    return ", ".join(name if name in required else f"{name} (optional)" for name in schema["properties"])
