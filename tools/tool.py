"""What a tool is. Each tool's module declares all of this about it, so the server never needs to know one by name."""

import functools
import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from tools.aliases import Aliases
from tools.base.result import Progress, Result
from tools.base.safety import Safety

# Commands such as `allow` and `log` read the settings, and would otherwise load the whole shell for these names.
if TYPE_CHECKING:
    from tools.shell.shell import Shell
    from tools.workspace.search.index.index import Index
    from tools.workspace.workspace import Workspace


class Arguments(BaseModel):
    """A tool's arguments: `str`, `int`, `float`, `bool`, a `Literal` or enum, other `Arguments`, or a list of those.

    Of a union, only the first type is published. Dispatch drops `null` and `""` for optional fields before
    validation. A field's description is published, and so costs tokens in every request.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class Hints(NamedTuple):
    """MCP's tool annotations."""

    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool


READ_ONLY = Hints(read_only=True, destructive=False, idempotent=True, open_world=False)
DESTRUCTIVE = Hints(read_only=False, destructive=True, idempotent=False, open_world=False)


class SearchBackend(NamedTuple):
    searxng_url: str | None = None
    brave_key: str | None = None


class Context(NamedTuple):
    """What one agent's call may reach."""

    workspace: "Workspace"
    shell: "Shell"
    search: SearchBackend
    search_index: "Index"
    progress: Progress | None = None
    # Opens the review page on the user's screen and says so, or raises ToolError. None if the server may not.
    show_page: Callable[[], Awaitable[str]] | None = None
    # When the client's wait for this call began, by `time.monotonic`. Questions may have used up some of it.
    called_at: float | None = None


class Setup(NamedTuple):
    """What a tool may consult to decide whether and how it is published to one agent."""

    safety: Safety
    search: SearchBackend
    has_commands: bool
    has_jobs: bool
    # The tools under `require_confirmation` that are not read-only.
    confirmed_changes: tuple[str, ...]
    roots: tuple[Path, ...] = ()


A = TypeVar("A", bound=Arguments)
# A plain function may block: the scheduler runs it in a thread. An async one runs on the event loop.
Function = Callable[[A, Context], Result] | Callable[[A, Context], Awaitable[Result]]


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    run: Function[A]
    hints: Hints
    # What a person sees when asked to approve the call. By default, its arguments.
    preview: Function[A] | None = None
    # The arguments that hold paths, or lists of them; "edits.path" names a field of a list's items.
    # Calls on the same path run in the order sent, and the paths go in the audit log.
    paths: tuple[str, ...] = ()
    # Other arguments for the audit log. Never name one that holds a file's content.
    logged: tuple[str, ...] = ()
    # A call usually ends within milliseconds and sends no progress, so transports and the scheduler take a short cut.
    brief: bool = False
    # The text of a result is a file's own, which `workspace-tools call` must pipe on unchanged.
    verbatim: bool = False
    # The sandbox enforces `read_only` on these two kinds, so they stay published under it.
    runs_commands: bool = False
    manages_jobs: bool = False
    # Why the tool cannot be published to an agent, or None if it can.
    obstacle: Callable[[Setup], str | None] = lambda setup: None
    # The tool as that agent is shown it, with another description, other hints or `hidden` arguments.
    adapt: Callable[["Tool[A]", Setup], "Tool[A]"] = lambda tool, setup: tool
    hidden: tuple[str, ...] = ()
    # Starts work that pays off over many calls. A process that makes only one call skips it. It must return at once.
    prepare: Callable[[Context], None] = lambda context: None
    # Arguments that are accepted but not published, since a result's notice names them when they are of use.
    unlisted: tuple[str, ...] = ()
    # Optional arguments for which "" is a value. For the others it means that the argument was left out.
    may_be_empty: tuple[str, ...] = ()
    # Other tools' names for the arguments.
    aliases: Aliases = field(default_factory=dict, hash=False)
    # Other tools that this call acts as. If the user must confirm one of those, they must confirm this call too.
    acts_as: Callable[[A], tuple[str, ...]] = lambda arguments: ()

    @functools.cached_property
    def object_lists(self) -> tuple[str, ...]:
        """The arguments that hold a list of further `Arguments`."""
        return tuple(
            name for name, info in self.arguments.model_fields.items() if _holds_arguments(info.annotation, False)
        )


def _holds_arguments(annotation: object, in_list: bool) -> bool:
    if members := typing.get_args(annotation):
        in_list = in_list or typing.get_origin(annotation) in (list, tuple)
        return any(_holds_arguments(member, in_list) for member in members)
    return in_list and isinstance(annotation, type) and issubclass(annotation, Arguments)


AnyTool = Tool[Any]


def values_of(arguments: object, name: str) -> list[str]:
    """The text and numbers that a name from `Tool.paths` or `Tool.logged` leads to, before or after validation."""
    if isinstance(arguments, (str, int)):
        return [] if name else [str(arguments)]
    if isinstance(arguments, (list, tuple)):
        return [value for item in arguments for value in values_of(item, name)]
    if name and isinstance(arguments, (dict, Arguments, Mapping)):
        first, _, rest = name.partition(".")
        fields = arguments if isinstance(arguments, (dict, Mapping)) else vars(arguments)
        return values_of(fields.get(first), rest)
    return []
