"""What a tool is: its arguments, its function and its result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from tools.shell.shell import Shell
    from tools.workspace.workspace import Workspace


class Arguments(BaseModel):
    """A tool's arguments. Fields are `str`, `int`, `float` or `bool`, or one of them or `None`.

    Dispatch drops `null` and `""` for optional fields before validation. A field's description is
    published, and so is paid for in every request.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class Image(NamedTuple):
    data: bytes
    media_type: str


class Result(NamedTuple):
    text: str
    # Words of ours about the text, such as what was cut. They travel in a block of their own.
    notice: str = ""
    image: Image | None = None
    failed: bool = False
    # For the audit log only.
    undo_id: str = ""
    alert: str = ""


class Hints(NamedTuple):
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool


LOOKS = Hints(read_only=True, destructive=False, idempotent=True, open_world=False)

# Takes the seconds waited so far and a short message.
Progress = Callable[[float, str], Awaitable[None]]


class SearchBackend(NamedTuple):
    searxng_url: str | None = None
    brave_key: str | None = None


class Context(NamedTuple):
    """What one agent's call may reach."""

    workspace: "Workspace"
    shell: "Shell"
    search: SearchBackend
    progress: Progress | None = None


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    run: Callable[[A, Context], Awaitable[Result]]
    hints: Hints
    # What a person sees when asked to approve the call. By default, its arguments.
    preview: Callable[[A, Context], Awaitable[Result]] | None = None


AnyTool = Tool[Any]
