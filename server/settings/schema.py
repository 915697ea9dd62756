"""The settings file's shape, and reading it."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
)

from tools.base.encoding import decode, encoding_of
from tools.base.errors import SetupError, cause_of
from tools.base.limits import HISTORY_BYTES, MIB
from tools.base.safety import Safety
from tools.base.wording import readable

MAX_BYTES = MIB
DEFAULT_AGENT = "default"
AGENT_NAME = r"^\w[\w.-]{0,63}$"


def _or_empty(value: object) -> object:
    """YAML reads a key with nothing under it as null."""
    return {} if value is None else value


def _as_entry(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Parameter(_Section):
    type: Literal["string", "integer", "number", "boolean", "array"] | None = None
    required: bool | None = None
    default: str | int | float | bool | None = None
    description: str | None = None


class ToolEntry(_Section):
    name: str
    description: str | None = None
    parameters: dict[str, Annotated[Parameter, BeforeValidator(_or_empty)]] = {}


class SafetySection(Safety):
    @field_validator("blocked_commands")
    @classmethod
    def _rules_parse(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        from tools.shell.blocklist import Blocklist

        Blocklist(rules)
        return rules


class AgentSection(_Section):
    tools: tuple[Annotated[ToolEntry, BeforeValidator(_as_entry)], ...] | None = Field(
        default=None, description="Names, or `{name, description, parameters}`. All tools if not set"
    )
    model: str | None = Field(default=None, description="The model for `ask`")
    base_url: str | None = Field(
        default=None, description="Its endpoint; by default Google's for `gemini-*`, else OpenAI's"
    )
    max_steps: int = Field(default=15, ge=1, description="The most model turns that `ask` takes for one task")
    safety: Annotated[SafetySection, BeforeValidator(_or_empty)] = SafetySection()


class NamedAgentSection(AgentSection):
    workspace: str | None = Field(default=None, description="A folder of this agent's own, in place of the served ones")


class SearchSection(_Section):
    searxng_url: str | None = Field(
        default=None, pattern="^https?://.", description="A SearXNG server for `search_web`; or set `BRAVE_API_KEY`"
    )


class HistorySection(_Section):
    max_size: ByteSize | Literal["unlimited"] = Field(
        default=ByteSize(HISTORY_BYTES),
        description="The disk space for [undo](undo.md), as in `500MB`. `unlimited` sets no limit; `0` turns undo off",
    )


class SettingsFile(_Section):
    agent: Annotated[AgentSection, BeforeValidator(_or_empty)] = Field(default_factory=AgentSection)
    agents: (
        dict[
            Annotated[str, StringConstraints(pattern=AGENT_NAME)],
            Annotated[NamedAgentSection, BeforeValidator(_or_empty)],
        ]
        | None
    ) = None
    search: Annotated[SearchSection, BeforeValidator(_or_empty)] = Field(default_factory=SearchSection)
    history: Annotated[HistorySection, BeforeValidator(_or_empty)] = Field(default_factory=HistorySection)
    dialogs: bool = Field(
        default=True,
        description="Whether a stdio server may [show a dialog or open the review page](grants.md#how-you-are-asked). "
        "The variable `WORKSPACE_TOOLS_NO_DIALOGS=1` also turns that off",
    )


def read_settings(path: Path) -> SettingsFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else cause_of(error)
        raise SetupError(f"Cannot read the settings file {path}: {reason}.") from None
    if len(data) > MAX_BYTES:
        raise SetupError(f"The settings file {path} is over the limit of {MAX_BYTES // MIB} MiB.")
    if not decode(data).strip():
        # A save that was cut short leaves such a file, and the defaults may allow more than it did.
        raise SetupError(f"The settings file {path} is empty. Save its settings again, or write {{}} for the defaults.")
    from server.settings.strict_yaml import load_yaml

    try:
        content = _or_empty(load_yaml(data))
        # An `agents:` key with nobody under it must not mean "everybody".
        if isinstance(content, dict) and "agents" in content:
            content["agents"] = _or_empty(content["agents"])
        settings = SettingsFile.model_validate(content)
    except ValidationError as error:
        raise SetupError(f"{path}: " + "; ".join(map(_describe, error.errors()[:5]))) from None
    except ValueError as error:
        raise SetupError(f"{path} is not valid YAML: {error}") from None
    if not encoding_of(data).bom and decode(data).encode() != data:
        rights = [
            section.model_dump_json(exclude={"tools"})
            for section in (settings.agent, *(settings.agents or {}).values())
        ]
        if not "".join([*rights, *(settings.agents or ())]).isascii():
            raise SetupError(f"{path} is not UTF-8, so the names and paths in it could be misread. Save it as UTF-8.")
    return settings


def _describe(problem: Mapping[str, Any]) -> str:
    key = readable(".".join(map(str, problem["loc"]))[:200]) or "the top level"
    plain = {
        "extra_forbidden": f"is not a setting{_rightful_place(problem['loc'])}",
        "tuple_type": "must be a list, such as [a, b]",
        "model_type": "must hold `key: value` lines",
    }
    return f"{key} {plain.get(problem['type']) or 'has a bad value: ' + problem['msg'].removeprefix('Value error, ')}"


def _rightful_place(location: tuple[object, ...]) -> str:
    is_named = len(location) > 2 and location[0] == "agents"
    owner = f"agents.{readable(str(location[1])[:64])}" if is_named else "agent"
    for place, section in ((owner, NamedAgentSection if is_named else AgentSection), (f"{owner}.safety", Safety)):
        if location and location[-1] in section.model_fields:
            return f" there; put it under {place}"
        if location and (close := difflib.get_close_matches(str(location[-1])[:64], section.model_fields, 1, 0.8)):
            return f"; the nearest is {place}.{close[0]}"
    return ""
