"""Requests and grants on disk, in the state folder, where no tool or command reaches.

Each is a small JSON file that is named after what it is about. So a repeat finds the first one, and servers, the
command line and the review page need no lock between them.
"""

import contextlib
import functools
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from tools.base.grant_kinds import KINDS, STANDING, Choice, KindName, action_of, covers
from tools.base.private_folders import make_private
from tools.base.state import state_folder, state_home
from tools.base.storage import digest, write_private
from tools.base.wording import readable

FORMAT = 1
# For each agent. Past it, the oldest open request makes way.
OPEN_REQUESTS = 50
# After this long, the approval of one call lapses, and so does the request for it.
APPROVAL_SECONDS = 600.0
HOUR_SECONDS = 3600.0
# The review page renews its mark more often than this.
PRESENCE_SECONDS = 5.0


@dataclass(frozen=True)
class Grant:
    kind: KindName
    value: str
    # None for every agent.
    agent: str | None = None
    everywhere: bool = False
    time: float = 0.0

    @property
    def name(self) -> str:
        return digest(self.agent, self.kind, self.value)


@dataclass(frozen=True)
class Request:
    # Random, so that no agent can make a second request pass for one that the user has read.
    id: str
    agent: str
    kind: KindName
    value: str
    # What was tried, such as the command.
    tried: str
    # The DIR that `workspace-tools allow` takes.
    folder: str
    time: float
    denied: bool = False
    # Why no answer could allow it. Such a request is not stored.
    obstacle: str = ""
    # False where no command can run without an answer, as on Windows.
    has_sandbox: bool = True

    @property
    def name(self) -> str:
        return digest(self.agent, self.kind, self.value)

    @property
    def action(self) -> str:
        return action_of(self.kind, self.value)

    @property
    def risk(self) -> str:
        return KINDS[self.kind].risk

    @property
    def choices(self) -> tuple[Choice, ...]:
        """The ways of saying yes. A plain yes means the first."""
        if self.kind == "unsandboxed":
            return ("once", "always") if self.has_sandbox else ("once", "hour", "always")
        return ("always",) if KINDS[self.kind].key else ("once",)

    @property
    def command(self) -> str:
        return f"{own_program()} allow {shell_word(self.folder)} {self.id}"

    @property
    def sentence(self) -> str:
        """For the model, in a result."""
        if self.obstacle:
            return f"No grant can allow {self.action}: {self.obstacle}."
        if self.denied:
            return f"The user said no to allowing {self.action}. Only they can change that, with `{self.command}`."
        return f"To allow {self.action}, ask the user to run `{self.command}` in their own terminal."


def one_run(command: str, agent: str) -> Grant:
    """The approval of one run of a command outside the sandbox."""
    return Grant("call", f"unsandboxed {digest(command)}", agent)


R = TypeVar("R", Grant, Request)


class _Records(Generic[R]):
    """A folder with one file for each record."""

    def __init__(self, folder: Path, record_type: type[R]) -> None:
        self._folder = folder
        self._type: type[R] = record_type
        self._parsed: dict[tuple[str, int, int], R] = {}

    def all(self) -> list[R]:
        """Oldest first. Only files that changed are read again."""
        known, parsed = self._parsed, {}
        for name, info in self._files():
            version = name, info.st_mtime_ns, info.st_size
            if (record := known.get(version) or self.get(name)) and not self._drop_if_lapsed(record):
                parsed[version] = record
        self._parsed = parsed
        return sorted(parsed.values(), key=lambda record: (record.time, record.name))

    def get(self, name: str) -> R | None:
        try:
            fields = json.loads(self._path(name).read_bytes())
            record = self._type(**fields["record"]) if fields["format"] == FORMAT else None
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
            return None
        is_sound = record and record.kind in KINDS and record.name == name
        return record if record and is_sound and not self._drop_if_lapsed(record) else None

    def _drop_if_lapsed(self, record: R) -> bool:
        is_for_once = record.kind == "call" or (record.kind == "restore" and isinstance(record, Grant))
        seconds = APPROVAL_SECONDS if is_for_once else HOUR_SECONDS if record.kind == "commands" else None
        if lapsed := seconds is not None and time.time() - record.time > seconds:
            self.remove(record)
        return lapsed

    def put(self, record: R) -> None:
        write_private(self._path(record.name), json.dumps({"format": FORMAT, "record": asdict(record)}), flush=False)

    def remove(self, record: R) -> bool:
        """Of several processes that try at once, one gets True."""
        try:
            self._path(record.name).unlink()
        except FileNotFoundError:
            return False
        return True

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.name.endswith(".json"):
                        yield entry.name.removesuffix(".json"), entry.stat()


class GrantStore:
    """All that is stored for the workspace whose real path is `folder`. Methods raise OSError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = state_folder(folder)
        self._requests = _Records(self.state / "requests", Request)
        self._here = _Records(self.state / "grants", Grant)
        self._everywhere = _Records(state_home() / "grants", Grant)

    def grants(self) -> list[Grant]:
        return [*self._everywhere.all(), *self._here.all()]

    def standing(self) -> list[Grant]:
        """The grants that hold for more than one call."""
        return [grant for grant in self.grants() if grant.kind in STANDING]

    def use_up(self, approval: Grant) -> bool:
        """Whether the user has approved this one call. Only the first to ask is told yes."""
        return self._here.get(approval.name) is not None and self._here.remove(approval)

    def requests(self) -> list[Request]:
        """The open ones and the denied ones."""
        return self._requests.all()

    def current(self, request: Request) -> Request | None:
        """The stored request about the same thing, if there is one."""
        try:
            return self._requests.get(request.name)
        except OSError:
            return None

    def add(self, request: Request) -> None:
        waiting = [other for other in self.requests() if other.agent == request.agent and not other.denied]
        for oldest in waiting[: 1 - OPEN_REQUESTS]:
            self._requests.remove(oldest)
        self._requests.put(request)

    def withdraw(self, request: Request) -> None:
        self._requests.remove(request)

    @contextlib.contextmanager
    def awaiting(self, request: Request) -> Iterator[Callable[[], None]]:
        """For a call that waits for the answer. It must keep calling the function, which shows that it is alive."""
        mark = self._mark_of(request)

        def renew() -> None:
            with contextlib.suppress(OSError):
                mark.touch()

        try:
            yield renew
        finally:
            with contextlib.suppress(OSError):
                mark.unlink()

    def is_awaited(self, request: Request) -> bool:
        """Whether a call would go on at once if the request were allowed."""
        return _is_fresh(self._mark_of(request))

    def _mark_of(self, request: Request) -> Path:
        return self.state / "requests" / f"{request.name}.awaited"

    def deny(self, request: Request) -> None:
        self._requests.put(replace(request, denied=True, time=time.time()))

    def grant(self, grant: Grant) -> None:
        """Also closes the requests that it answers."""
        self._records_of(grant).put(replace(grant, time=time.time()))
        for request in self.requests():
            # A denied file is either used or found empty, so one answer settles both requests.
            kinds = ("use", "empty") if grant.kind in ("use", "empty") else (grant.kind,)
            alike = request.kind in kinds and grant.agent in (None, request.agent)
            is_covered = alike and covers(grant.kind, grant.value, request.value, self.folder)
            if is_covered or _lets_it_run(grant, request):
                self._requests.remove(request)

    def revoke(self, grant: Grant) -> bool:
        return self._records_of(grant).remove(grant)

    def mark_present(self) -> None:
        """Say that the user is looking at the review page, so that an answer is worth waiting for."""
        (make_private(self.state) / "present").touch()

    def user_is_present(self) -> bool:
        return _is_fresh(self.state / "present")

    def _records_of(self, grant: Grant) -> _Records[Grant]:
        return self._everywhere if grant.everywhere else self._here


def _is_fresh(mark: Path) -> bool:
    try:
        return abs(time.time() - mark.stat().st_mtime) < PRESENCE_SECONDS
    except OSError:
        return False


def _lets_it_run(grant: Grant, request: Request) -> bool:
    if request.kind != "unsandboxed":
        return False
    if grant.kind == "commands":
        return grant.agent in (None, request.agent) and not request.has_sandbox and not request.denied
    return grant.name == one_run(request.value, request.agent).name


@functools.cache
def own_program() -> str:
    """How the user's shell can start `workspace-tools`, which is often not on their PATH."""
    script = Path(sys.executable).with_name("workspace-tools.exe" if sys.platform == "win32" else "workspace-tools")
    program, *arguments = [str(script.with_suffix(""))] if script.is_file() else [sys.executable, "-I", "-m", "server"]
    if sys.platform != "win32":
        return shlex.join([program, *arguments])
    # A bare path works in both of Windows' shells. PowerShell, the default one, runs a quoted path only after `&`.
    return " ".join([program if re.fullmatch(r"[\w:\\.-]+", program) else f"& {shell_word(program)}", *arguments])


def shell_word(text: str) -> str:
    """`text` as one word of a command that the user will paste into their own shell."""
    # cmd.exe does not know single quotes, and no Windows path holds a double one.
    return f'"{readable(text)}"' if sys.platform == "win32" else shlex.quote(readable(text))
