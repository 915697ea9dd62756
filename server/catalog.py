"""Which tools there are, and how each is published to one agent."""

import importlib
import typing
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from server.configuration import AgentSettings
from server.settings import Parameter, ToolEntry
from tools.errors import SetupError
from tools.tool import AnyTool, Hints

# Each is a module of `tools` that has a `TOOL`.
TOOL_NAMES = (
    "read_file",
    "write_file",
    "edit_file",
    "move_file",
    "list_files",
    "search_files",
    "count_file_types",
    "run_command",
    "manage_job",
    "current_time",
    "search_web",
)

# These stay under `read_only`, which the kernel holds them to.
_COMMAND_TOOLS = ("run_command", "manage_job")
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Published(NamedTuple):
    tool: AnyTool
    # As `tools/list` gives it.
    definition: dict[str, Any]
    # Values from the settings for arguments that a call leaves out.
    defaults: dict[str, Any]


class Catalog(NamedTuple):
    tools: dict[str, Published]
    # A sentence for each tool that the settings list but that cannot be published.
    left_out: tuple[str, ...]

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return [published.definition for published in self.tools.values()]


def publish(agent: AgentSettings) -> Catalog:
    entries = _entries(agent)
    names = [entry.name for entry in entries]
    for key, listed in (("tools", names), ("safety.require_confirmation", agent.safety.require_confirmation)):
        if unknown := [name for name in listed if name not in TOOL_NAMES]:
            raise SetupError(f"{key}: there is no tool {unknown[0]!r}. The tools are {', '.join(TOOL_NAMES)}.")
    tools, left_out = {}, []
    for entry in entries:
        tool: AnyTool = importlib.import_module(f"tools.{entry.name}").TOOL
        published = _describe(tool, entry, agent, jobs="manage_job" in names)
        if reason := _obstacle(tool, agent, names):
            left_out.append(f"{entry.name} is left out: {reason}.")
        else:
            tools[entry.name] = published
    return Catalog(tools, tuple(left_out) if agent.tools is not None else ())


def without_jobs(agent: AgentSettings) -> AgentSettings:
    """For a caller that will not be there to manage them."""
    return replace(agent, tools=tuple(entry for entry in _entries(agent) if entry.name != "manage_job"))


def _entries(agent: AgentSettings) -> tuple[ToolEntry, ...]:
    return tuple(ToolEntry.model_construct(name=name) for name in TOOL_NAMES) if agent.tools is None else agent.tools


def _obstacle(tool: AnyTool, agent: AgentSettings, names: list[str]) -> str | None:
    if tool.name == "search_web" and not any(agent.search):
        return "it needs search.searxng_url in the settings or BRAVE_API_KEY in the environment"
    if tool.name == "manage_job" and "run_command" not in names:
        return "there are no jobs without run_command"
    if agent.safety.read_only and not tool.hints.read_only and tool.name not in _COMMAND_TOOLS:
        return "the agent is read-only"
    return None


def _describe(tool: AnyTool, entry: ToolEntry, agent: AgentSettings, jobs: bool) -> Published:
    fields = dict(tool.arguments.model_fields)
    if tool.name == "run_command" and not jobs:
        del fields["background"]
    properties = {name: _property(field) for name, field in fields.items()}
    required = [name for name, field in fields.items() if field.is_required()]
    defaults = {}
    for name, parameter in entry.parameters.items():
        key = f"tools.{tool.name}.parameters.{name}"
        if name not in fields:
            raise SetupError(f"{key}: {tool.name} has no such argument. It has {', '.join(fields)}.")
        _check_type(key, parameter, properties[name]["type"])
        if parameter.description:
            properties[name]["description"] = parameter.description
        if parameter.default is not None:
            defaults[name] = properties[name]["default"] = _checked_default(key, parameter, fields[name])
            required = [other for other in required if other != name]
        elif parameter.required is False and name in required:
            raise SetupError(f"{key}.required: {tool.name} cannot do without {name}. Give it a default.")
        elif parameter.required and name not in required:
            required.append(name)
    hints = _hints(tool, agent)
    offline = " No network." * (tool.name == "run_command" and not hints.open_world)
    definition = {
        "name": tool.name,
        "description": entry.description or tool.description + offline,
        "inputSchema": {"type": "object", "properties": properties, **({"required": required} if required else {})},
        "annotations": {
            "readOnlyHint": hints.read_only,
            "destructiveHint": hints.destructive,
            "idempotentHint": hints.idempotent,
            "openWorldHint": hints.open_world,
        },
    }
    return Published(tool, definition, defaults)


def _property(field: FieldInfo) -> dict[str, Any]:
    """One type, the first: whatever else a field accepts is forgiveness, not interface."""
    first: Any = (typing.get_args(field.annotation) or (field.annotation,))[0]
    return {"type": _JSON_TYPES[first], **({"description": field.description} if field.description else {})}


def _check_type(key: str, parameter: Parameter, real: str) -> None:
    if parameter.type not in (None, real) and {parameter.type, real} != {"integer", "number"}:
        raise SetupError(f"{key}.type: it is {real}, not {parameter.type}.")


def _checked_default(key: str, parameter: Parameter, field: FieldInfo) -> object:
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(parameter.default)
    except ValidationError as error:
        raise SetupError(f"{key}.default has a bad value: {error.errors()[0]['msg']}.") from None
    return parameter.default


def _hints(tool: AnyTool, agent: AgentSettings) -> Hints:
    if tool.name not in _COMMAND_TOOLS:
        return tool.hints
    return tool.hints._replace(open_world=agent.safety.allow_network or agent.safety.sandbox == "none")
