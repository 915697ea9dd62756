"""One agent's rights as they stand now, and its requests for more. Only the user can answer a request."""

import asyncio
import contextlib
import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.base.errors import RefusedError, cause_of
from tools.base.grant_kinds import COMMAND_CHARACTERS, KINDS, KindName, covers, normal_value, real_path
from tools.base.grant_store import Grant, GrantStore, Request, one_run
from tools.base.limits import MESSAGE_BYTES
from tools.base.safety import Safety
from tools.base.state import state_home
from tools.base.wording import cut_at, is_within

__all__ = ["Attendant", "Grants", "Request"]

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_IDLE_SECONDS = 3
# How long `wait` waits for a user who is there but does not answer.
_WAIT_SECONDS = 120.0
_REMEMBERED = 256
_ID = re.compile(r"\b[0-9a-f]{8}\b")


@dataclass(eq=False)
class Attendant:
    """A call in flight, through which the user can be asked."""

    # Asks the user, and stores their answer. It returns without one if they give none.
    ask: Callable[[Request], Awaitable[None]]
    # The requests that it has asked about, by id.
    asked: dict[str, Request] = field(default_factory=dict)


class Grants:
    def __init__(
        self,
        safety: Safety,
        roots: Sequence[Path],
        *,
        agent: str = "default",
        folder: Path | None = None,
        hidden: Sequence[Path] = (),
        own_files: Sequence[Path] = (),
        private_key: Path | None = None,
        on_request: Callable[[Request], None] = lambda request: None,
    ) -> None:
        """`folder` is the served DIR, by default the first root. `hidden` holds other agents' workspaces."""
        self.agent = agent
        self.store = GrantStore(folder or roots[0])
        self._settings = self._effective = self._announced = safety
        self._roots, self.hidden, self._own_files = roots, hidden, own_files
        self._private_key, self._on_request = private_key, on_request
        self._fresh_until, self._used_at = 0.0, time.monotonic()
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], object]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._made: dict[str, Request] = {}
        self._attendants: list[Attendant] = []
        self._questions: dict[str, asyncio.Future[None]] = {}

    def close(self) -> None:
        self._callbacks.clear()
        if self._timer:
            self._timer.cancel()
        for question in self._questions.values():
            question.cancel()

    def effective(self) -> Safety:
        """The settings plus the stored grants, with absolute paths. It is the same object until something changes."""
        self._used_at = time.monotonic()
        if self._used_at >= self._fresh_until:
            self.refresh()
        self._keep_polling()
        return self._effective

    def refresh(self) -> None:
        """Read the stored grants now, for a caller that must see one made a moment ago."""
        with self._lock:
            try:
                stored = self.store.grants()
            except OSError:
                # What cannot be read may have been revoked.
                stored = []
            merged = self._merge(stored)
            if merged != self._effective:
                self._effective = merged
            self._fresh_until = time.monotonic() + POLL_SECONDS

    def change_settings(self, safety: Safety) -> None:
        self._settings = safety
        self.catch_up()

    def catch_up(self) -> None:
        """Read the stored grants now, and tell the `on_change` callbacks of any change. Call it on the event loop."""
        self.refresh()
        self.announce()

    def announce(self) -> None:
        """Tell the `on_change` callbacks of a change that `effective` already shows. Call it on the event loop."""
        if (current := self.effective()) is self._announced:
            return
        self._announced = current
        for callback in list(self._callbacks):
            try:
                callback()
            except Exception:
                logger.exception("A change of rights could not be applied")

    def allows(self, kind: KindName, value: str = "") -> bool:
        """Whether a setting or a grant of this kind covers `value`. A path is absolute, or starts at the served DIR."""
        allowed = getattr(self.effective(), KINDS[kind].key)
        if isinstance(allowed, bool):
            return allowed
        return any(covers(kind, granted, value, self.store.folder) for granted in allowed)

    def on_change(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Call `callback()` on the event loop whenever `effective()` changes. Returns a function that ends this."""
        self._callbacks.append(callback)
        self._keep_polling()

        def unsubscribe() -> None:
            with contextlib.suppress(ValueError):
                self._callbacks.remove(callback)

        return unsubscribe

    def request(
        self, kind: KindName, value: str, tried: str, denied: bool = False, has_sandbox: bool = True
    ) -> Request:
        """Ask for something, from any thread. It never raises: the request's `sentence` says what stands in the way."""
        folder = self.store.folder
        if not KINDS[kind].approves_what_was_tried:
            tried = cut_at(tried, COMMAND_CHARACTERS)
        request = Request(secrets.token_hex(4), self.agent, kind, value[:200], tried, str(folder), time.time(), denied)
        request = replace(request, has_sandbox=has_sandbox)
        try:
            whole = str(self._roots[0] / value) if value and KINDS[kind].is_path else value
            request = replace(request, value=normal_value(kind, whole, folder))
            if len(tried) > MESSAGE_BYTES:
                raise ValueError(f"it would show the user {len(tried):,} characters. Make the change in smaller steps")
            if kind == "host" and request.value.startswith("*"):
                raise ValueError("only the user can name a wildcard")
            if obstacle := self._obstacle(kind, str(folder / request.value)):
                raise ValueError(obstacle)
            with self._lock:
                if earlier := self.store.current(request):
                    request = earlier
                else:
                    self.store.add(request)
                    if not denied:
                        self._on_request(request)
                self._made.pop(request.id, None)
                self._made[request.id] = request
                if len(self._made) > _REMEMBERED:
                    del self._made[next(iter(self._made))]
        except ValueError as error:
            return replace(request, obstacle=str(error))
        except OSError as error:
            return replace(
                request, obstacle=f"the request cannot be stored in {self.store.state}, as {cause_of(error)}"
            )
        return request

    def require_unsandboxed(self, command: str, has_sandbox: bool) -> None:
        """Return if `command` may run outside the sandbox now, and else raise RefusedError with a request."""
        self.refresh()
        if obstacle := self._obstacle("unsandboxed", ""):
            raise RefusedError(f"No command may run outside the sandbox: {obstacle}. Nothing was run.")
        if not (self.store.use_up(one_run(command, self.agent)) or self._may_run_unasked(command, has_sandbox)):
            request = self.request("unsandboxed", command, command, has_sandbox=has_sandbox)
            why = "" if has_sandbox else ": this machine has no sandbox, so commands need the user's approval"
            raise RefusedError(f"Nothing was run{why}. {request.sentence}")

    @property
    def may_ask_for_unsandboxed(self) -> bool:
        return not self._obstacle("unsandboxed", "")

    def _may_run_unasked(self, command: str, has_sandbox: bool) -> bool:
        if self.allows("unsandboxed", command):
            return True
        if has_sandbox or not any(
            one.kind == "commands" and one.agent in (None, self.agent) for one in self.store.grants()
        ):
            return False
        # The hour does not overrule a no to this very command.
        same = Grant("unsandboxed", command, self.agent).name
        return not any(request.denied and request.name == same for request in self.store.requests())

    def mentioned_in(self, text: str) -> list[Request]:
        """This agent's recent requests for a grant whose sentence is in `text`."""
        if not self._made:
            return []
        found = (self._made.get(word) for word in dict.fromkeys(_ID.findall(text)))
        return [request for request in found if request and request.kind != "call"]

    async def wait(self, request: Request, seconds: float = _WAIT_SECONDS) -> bool:
        """Whether the user allows it. It waits only while the question is in the client or on the screen."""
        deadline = time.monotonic() + seconds
        if self._attendants and KINDS[request.kind].key:
            self._start_question(request, self._attendants[-1])
        while self.is_open(request) and time.monotonic() < deadline:
            if question := self._questions.get(request.id):
                await asyncio.wait([question], timeout=POLL_SECONDS)
            elif self.is_on_the_page(request):
                await asyncio.sleep(POLL_SECONDS)
            else:
                break
        return self.is_granted(request)

    async def ask(self, request: Request, attendant: Attendant) -> None:
        """Put the request to the user, and return once it is answered, there or anywhere else."""
        self._start_question(request, attendant)
        while (question := self._questions.get(request.id)) and self.is_open(request):
            await asyncio.wait([question], timeout=POLL_SECONDS)

    def is_on_the_page(self, request: Request) -> bool:
        """Whether an answer there is worth waiting for. One that has been left open must not hold up every try."""
        return self.store.user_is_present() and time.time() - request.time < _WAIT_SECONDS

    def is_open(self, request: Request) -> bool:
        if request.obstacle:
            return False
        current = self.store.current(request)
        return current is not None and not current.denied

    def is_granted(self, request: Request) -> bool:
        """When it is, the `on_change` callbacks have been told. Call it on the event loop."""
        self.catch_up()
        if request.obstacle or request.kind == "call":
            return False
        if request.kind == "unsandboxed":
            has_one_run = any(one.name == one_run(request.value, self.agent).name for one in self.store.grants())
            return has_one_run or self._may_run_unasked(request.value, request.has_sandbox)
        if not KINDS[request.kind].key:
            return any(grant.name == request.name for grant in self.store.grants())
        # A protected file can lie inside a place that is allowed, and still need an answer of its own.
        unanswered = KINDS[request.kind].is_path and self.store.current(request) is not None
        return not unanswered and self.allows(request.kind, request.value)

    @contextlib.contextmanager
    def attended(self, attendant: Attendant, at_once: bool) -> Iterator[None]:
        """For the length of a call. With `at_once`, `wait` may ask through it. Its questions end with it."""
        if at_once:
            self._attendants.append(attendant)
        try:
            yield
        finally:
            if at_once:
                self._attendants.remove(attendant)
            for request_id in attendant.asked:
                if question := self._questions.get(request_id):
                    question.cancel()

    def _start_question(self, request: Request, attendant: Attendant) -> None:
        """A request is on the screen once at a time, and one call asks about it only once."""
        if request.id not in self._questions and request.id not in attendant.asked and self.is_open(request):
            attendant.asked[request.id] = request
            self._questions[request.id] = question = asyncio.ensure_future(attendant.ask(request))
            question.add_done_callback(lambda _: self._questions.pop(request.id))

    def _keep_polling(self) -> None:
        if self._callbacks and self._timer is None:
            # Outside the event loop there is nothing to poll on; the next use on it starts the timer.
            with contextlib.suppress(RuntimeError):
                self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        used_at, self._timer = self._used_at, None
        # A running command asks for its rights every second. With none, the next use catches up.
        if time.monotonic() < used_at + _IDLE_SECONDS:
            self.catch_up()
            self._used_at = used_at

    def _merge(self, stored: list[Grant]) -> Safety:
        added: dict[str, object] = {}
        for grant in stored:
            kind, value = KINDS[grant.kind], grant.value
            if grant.agent not in (None, self.agent) or not kind.key:
                continue
            if kind.is_path:
                value = os.path.normpath((self._roots[0] if grant.everywhere else self.store.folder) / value)
            if not self._obstacle(grant.kind, value):
                before = added.get(kind.key, getattr(self._settings, kind.key))
                added[kind.key] = tuple(dict.fromkeys((*before, value))) if isinstance(before, tuple) else True
        return self._settings.model_copy(update=added) if added else self._settings

    def _obstacle(self, kind: KindName, path: str) -> str:
        """What no grant overrides. `path` is absolute, and counts only for a kind that names one."""
        if KINDS[kind].writes and self._settings.read_only:
            return "the agent is read-only"
        if kind == "unsandboxed" and self._settings.unsandboxed == "never":
            return "the settings have `unsandboxed: never`, which is the default over HTTP"
        if not KINDS[kind].is_path:
            return ""
        real = real_path(kind, path)
        is_inside = any(is_within(path, str(root)) for root in self._roots)
        if real != path and is_inside:
            return "a link in the workspace now leads elsewhere"
        if is_within(real, str(state_home())):
            return "it is in the state folder"
        # A renewal may point a link at another file, so the key is looked up each time.
        if self._private_key and not is_inside and is_within(os.path.realpath(self._private_key), real):
            return "it is or holds this server's TLS key"
        if any(is_within(real, str(other)) for other in self.hidden):
            return "it is in another agent's workspace"
        if KINDS[kind].writes and any(is_within(real, str(own)) for own in self._own_files):
            return "it is this server's own settings or program"
        # Only inside the workspace does the sandbox protect single files in a folder that commands can write to.
        if kind == "write" and not is_inside and any(is_within(str(own), real) for own in self._own_files):
            return "it holds this server's own settings or program. Name a folder inside it"
        return ""
