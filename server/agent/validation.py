"""From the arguments that a client sent to a tool's own, forgiving what is unambiguous."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from server.agent.catalog import Published
from tools.aliases import Converted
from tools.base.errors import ToolError
from tools.tool import AnyTool, Arguments


def translate(tool: AnyTool, sent: Mapping[str, Any], nested: bool = False) -> Converted:
    """Put the tool's own names in place of its aliases, also in the objects of a list such as `edits`."""
    own: dict[str, Any] = {}
    sources: dict[str, str] = {}
    notices = []
    for name, value in sent.items():
        alias = tool.aliases.get(name, name)
        if value is None and alias != name:
            continue
        if alias == name and name not in own:
            own[name], sources[name] = value, name
            continue
        try:
            converted = Converted({alias: value}) if isinstance(alias, str) else alias(value, sent)
        except ValueError as error:
            raise ToolError(f"Bad argument {name!r} for {tool.name}: {error}.") from None
        notices.append(converted.notice)
        for key, meant in converted.arguments.items():
            if own.get(key) in (None, ""):
                own[key], sources[key] = meant, name
            elif meant not in (None, "", own[key]):
                raise ToolError(f"{tool.name} got two values for {key}: {sources[key]!r} and {name!r}. Give one.")
    for key in () if nested else tool.object_lists:
        if own.get(key) and isinstance(items := _as_list(own[key]), list):
            own[key] = [translate(tool, item, True).arguments if isinstance(item, dict) else item for item in items]
    return Converted(own, " ".join(filter(None, notices)))


def validate(published: Published, sent: Mapping[str, Any]) -> Arguments:
    """`sent` has been translated."""
    tool, schema = published.tool, published.definition["inputSchema"]
    name, properties, required = tool.name, schema["properties"], schema.get("required", ())
    values = dict(published.defaults)
    for key, value in sent.items():
        if key not in properties and key not in tool.unlisted:
            raise ToolError(f"{name} has no argument {key[:80]!r}. It takes {_signature(schema)}.")
        if value is not None and (value != "" or key in required or key in tool.may_be_empty):
            values[key] = _as_list(value) if key in properties and properties[key]["type"] == "array" else value
    for key in required:
        if key not in values:
            raise ToolError(f"{name} needs the argument {key!r}. It takes {_signature(schema)}.")
    try:
        arguments: Arguments = tool.arguments.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        place = problem["loc"] if problem["loc"] and problem["loc"][0] in tool.object_lists else problem["loc"][:1]
        subject = f"argument {'.'.join(map(str, place))[:80]!r}" if place else "arguments"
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
