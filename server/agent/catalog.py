"""Which tools there are, and how each is published to one agent."""

import functools
import importlib
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from server.agent.input_schema import object_schema
from server.settings.configuration import AgentSettings
from server.settings.schema import Parameter, ToolEntry
from tools.base.errors import SetupError
from tools.tool import AnyTool, Setup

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
    "undo",
    "list_changes",
    "current_time",
    "search_web",
)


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
    setup: Setup

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return [published.definition for published in self.tools.values()]


@functools.cache
def load_tool(name: str) -> AnyTool:
    """Imported on first use, so that `workspace-tools call` pays for one tool only."""
    tool: AnyTool = importlib.import_module(f"tools.{name}").TOOL
    return tool


def known_tool(name: str) -> AnyTool | None:
    return load_tool(name) if name in TOOL_NAMES else None


def publish(agent: AgentSettings) -> Catalog:
    entries = tool_entries(agent)
    names = [entry.name for entry in entries]
    for key, listed in (("tools", names), ("safety.require_confirmation", agent.safety.require_confirmation)):
        if unknown := [name for name in listed if name not in TOOL_NAMES]:
            raise SetupError(f"{key}: there is no tool {unknown[0]!r}. The tools are {', '.join(TOOL_NAMES)}.")
    wanted = [(load_tool(entry.name), entry) for entry in entries]
    wanted = [(tool, entry) for tool, entry in wanted if agent.jobs or not tool.manages_jobs]
    setup = Setup(
        agent.safety,
        agent.search,
        has_commands=any(tool.runs_commands for tool, _ in wanted),
        has_jobs=any(tool.manages_jobs for tool, _ in wanted),
        roots=agent.roots,
        confirmed_changes=tuple(
            name for name in agent.safety.require_confirmation if not load_tool(name).hints.read_only
        ),
    )
    tools, left_out = {}, []
    for tool, entry in wanted:
        published = _describe(tool.adapt(tool, setup), entry)
        if reason := _obstacle(tool, setup):
            left_out.append(f"{tool.name} is left out: {reason}.")
        else:
            tools[tool.name] = published
    return Catalog(tools, tuple(left_out) if agent.tools is not None else (), setup)


def without_jobs(agent: AgentSettings) -> AgentSettings:
    """For a caller that exits after its calls, and so could never manage a job."""
    return replace(agent, jobs=False)


def tool_entries(agent: AgentSettings) -> tuple[ToolEntry, ...]:
    return tuple(ToolEntry.model_construct(name=name) for name in TOOL_NAMES) if agent.tools is None else agent.tools


def _obstacle(tool: AnyTool, setup: Setup) -> str | None:
    if setup.safety.read_only and not (tool.hints.read_only or tool.runs_commands or tool.manages_jobs):
        return "the agent is read-only"
    return tool.obstacle(setup)


def _describe(tool: AnyTool, entry: ToolEntry) -> Published:
    left_out = (*tool.hidden, *tool.unlisted)
    fields = {name: field for name, field in tool.arguments.model_fields.items() if name not in left_out}
    schema = object_schema(fields)
    properties, required = schema["properties"], schema.get("required", [])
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
    hints = tool.hints
    definition = {
        "name": tool.name,
        "description": entry.description or tool.description,
        "inputSchema": {"type": "object", "properties": properties, **({"required": required} if required else {})},
        "annotations": {
            "readOnlyHint": hints.read_only,
            "destructiveHint": hints.destructive,
            "idempotentHint": hints.idempotent,
            "openWorldHint": hints.open_world,
        },
    }
    return Published(tool, definition, defaults)


def _check_type(key: str, parameter: Parameter, real: str) -> None:
    if parameter.type not in (None, real) and {parameter.type, real} != {"integer", "number"}:
        raise SetupError(f"{key}.type: it is {real}, not {parameter.type}.")


def _checked_default(key: str, parameter: Parameter, field: FieldInfo) -> object:
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(parameter.default)
    except ValidationError as error:
        raise SetupError(f"{key}.default has a bad value: {error.errors()[0]['msg']}.") from None
    return parameter.default
