"""Putting questions to the user during one call: whether the call may run, and whether to allow what it was refused.

Every question takes the same way: the client, if it can ask; else the user's screen; else a command for their terminal.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import anyio

from server.agent import answers
from tools.base.errors import RefusedError, ToolError
from tools.base.grant_kinds import KINDS, Choice, called_tool
from tools.base.grant_store import Grant, own_program, shell_word
from tools.base.grants import POLL_SECONDS, Attendant, Grants, Request
from tools.base.limits import CALL_SECONDS
from tools.base.result import Progress, Result
from tools.base.storage import digest
from tools.base.wording import cut_at, plain, readable
from tools.workspace.contents.preview import DIFF_TOOLS

# How long a question stays in the client.
ANSWER_SECONDS = 600
# With less of the client's patience left than this, nobody could read a question and answer it.
_LEAST_SECONDS = 3
_TRIED_CHARACTERS = 1000
_DIFF_LINES, _DIFF_CHARACTERS = 60, 6000

Answer = Literal["accepted", "declined", "cancelled", "unanswerable"] | Choice
# Where a request is showing. "screen" is for one that waits for its turn, or for the browser.
Place = Literal["dialog", "page", "screen"]
_WAITING: dict[Place, str] = {
    "dialog": "A dialog on the user's screen is asking",
    "page": "The review page in the user's browser is asking",
    "screen": "The user is about to be asked on their screen",
}


class Confirm(Protocol):
    def __call__(self, question: str, further: Sequence[Choice] = (), /) -> Awaitable[Answer]:
        """Put a yes-or-no question to the user. In place of a plain yes, they may pick one of `further`."""


class Screen(Protocol):
    """The user's desktop, which a stdio server may use."""

    @property
    def can_show(self) -> bool:
        """False where the server has no screen, as over SSH."""

    def ask(self, request: Request) -> None:
        """Start asking, if there is a way to. The answer goes to the store."""

    def place_of(self, request: Request) -> Place | None:
        """None if the request is not being asked."""

    async def show_page(self) -> str:
        """Open the review page and say so, or raise ToolError with the reason."""


class Caller(NamedTuple):
    """What the transport can do for one call."""

    confirm: Confirm | None = None
    progress: Progress | None = None
    # The client's timeout runs on while its user reads a question.
    times_out: bool = False


def question_about(request: Request, most_tried: int | None = None) -> str:
    """Who wants what, and the risk. The agent's own text is indented, so that it cannot pass for ours."""
    is_whole = most_tried is None or KINDS[request.kind].approves_what_was_tried
    tried = request.tried if is_whole else cut_at(request.tried, most_tried or 0)
    quoted = "\n".join(f"    {line}" for line in plain(tried).split("\n"))
    remembered = " Your answer is remembered for this agent and workspace." if request.choices == ("always",) else ""
    return (
        f"Allow {request.action}?\n\nAgent {request.agent}, working in {readable(request.folder)}, tried:\n"
        f"{quoted}\n\n{request.risk}{remembered}"
    )


class Questions:
    """The questions of one call."""

    def __init__(self, grants: Grants, caller: Caller, screen: Screen | None = None) -> None:
        self._grants, self._caller, self._screen = grants, caller, screen
        self.called_at = time.monotonic()
        self._call_ends = self.called_at + CALL_SECONDS
        self._one_at_a_time = asyncio.Lock()
        self._accepted_in_client: set[str] = set()
        self._acted_on: set[str] = set()
        self.attendant = Attendant(self._ask_about)
        # What the user saw when they confirmed this call. It holds if the call is repeated after a further question.
        self.confirmed: str | None = None

    async def confirm(self, tool: str, sent: Mapping[str, Any], details: str, on_asking: Callable[[], object]) -> None:
        """Return once the user has approved this very call, and raise if they do not."""
        grants = self._grants
        approval = Grant("call", f"{tool} {digest(sent, details)[:32]}", grants.agent)
        if grants.store.use_up(approval):
            return
        answer: Answer | None = "unanswerable"
        if self._caller.confirm:
            on_asking()
            answer = await self._confirm_in_client(self._caller.confirm, approval, details)
        if answer == "accepted":
            return
        if answer is None:
            raise RefusedError(
                f"The user did not answer within {ANSWER_SECONDS:g} s, so nothing was done. Ask again later."
            )
        if answer == "cancelled":
            raise RefusedError("The user cancelled the confirmation, so nothing was done. Ask whether to go on.")
        # Some clients decline every question unasked, so even a declined call can be approved from outside.
        request = grants.request("call", approval.value, details, denied=answer == "declined")
        if answer == "unanswerable":
            await self._ask_on_screen(request)
            if grants.store.use_up(approval):
                return
        raise RefusedError(self._not_confirmed(grants.store.current(request) or request))

    async def _confirm_in_client(self, ask: Confirm, approval: Grant, details: str) -> Answer | None:
        """None if no answer comes in time. A diff that does not fit is also stored, to be read and answered outside."""
        grants, tool = self._grants, called_tool(approval.value)
        shown, hidden = _start_of(details) if tool in DIFF_TOOLS else (details, "")
        request = grants.request("call", approval.value, details) if hidden else None
        if request and request.obstacle:
            raise RefusedError(self._not_confirmed(request))
        if request:
            folder = shell_word(request.folder)
            hidden = f"{hidden} To read all that you would allow, run: {own_program()} review {folder}\n\n"
        answer: Answer | None = None

        async def watch(request: Request) -> None:
            nonlocal answer
            with grants.store.awaiting(request) as renew:
                while grants.store.current(request) == request:
                    renew()
                    await asyncio.sleep(POLL_SECONDS)
            if grants.store.use_up(approval):
                answer = "accepted"
            elif grants.store.current(request):
                answer = "declined"
            else:
                return
            patience.cancel()

        with anyio.move_on_after(ANSWER_SECONDS) as patience:
            watcher = asyncio.ensure_future(watch(request)) if request else None
            try:
                # Control characters could redraw the question to hide what is being approved.
                answer = await ask(plain(f"Allow agent {grants.agent} to call {tool}?\n\n{hidden}{shown}"))
            finally:
                if request and watcher:
                    watcher.cancel()
                    with contextlib.suppress(OSError):
                        if answer == "accepted":
                            # The user may have said yes in both places, which still allows only one call.
                            grants.store.use_up(approval)
                        grants.store.withdraw(request)
        return answer

    async def settle(self, result: Result) -> tuple[Result, bool]:
        """Ask about the requests that `result` passes on. Returns it with the answers, and whether one is a new yes."""
        ours = result.notice if result.is_output or not result.failed else f"{result.text} {result.notice}"
        requests = self._grants.mentioned_in(ours)
        if not requests and not self.attendant.asked:
            return result, False
        seconds = self._call_ends - time.monotonic() if self._caller.times_out else ANSWER_SECONDS
        with anyio.move_on_after(max(seconds, POLL_SECONDS)):
            # A job's connection may be waiting for a question that is on the screen already.
            for request in [*self.attendant.asked.values(), *requests]:
                await self._grants.ask(request, self.attendant)
        allowed = set()
        for request in requests:
            if self._grants.is_granted(request):
                allowed.add(request.name)
                again = "" if request.kind == "restore" else " Try again."
                outcome = f"The user has now allowed {request.action}.{again}"
            else:
                current = self._grants.store.current(request)
                outcome = self._sentence_of(current) if current else ""
            result = _reworded(result, request.sentence, outcome)
        # Once the call's time is up, only a yes in the client shows that somebody still waits for it.
        fresh = (allowed if time.monotonic() < self._call_ends else allowed & self._accepted_in_client) - self._acted_on
        self._acted_on |= fresh
        return result, bool(fresh)

    @property
    def _client_may_grant(self) -> bool:
        return self._grants.effective().requests_answered_by == "client"

    def _place_of(self, request: Request) -> Place | None:
        place = self._screen.place_of(request) if self._screen else None
        return place or ("page" if self._grants.store.user_is_present() else None)

    def _sentence_of(self, request: Request) -> str:
        if request.denied:
            if self._screen and not self._caller.confirm:
                return f"The user said no to allowing {request.action}. Only they can change that, on the review page."
            return request.sentence
        if not self._client_may_grant and not self._screen:
            return f"The request awaits the server's owner, who can allow {request.action} with `{request.command}`."
        if place := self._place_of(request):
            return f"{_WAITING[place]} whether to allow {request.action}. Tell them, and try again once they answer."
        if self._screen and self._screen.can_show:
            return f"{request.sentence} Or list_changes with show=true opens a page where they can answer."
        return request.sentence

    async def _ask_about(self, request: Request) -> None:
        async with self._one_at_a_time:
            if not self._grants.is_open(request):
                return
            answer = await self._ask_in_client(request)
        if answer == "unanswerable":
            await self._ask_on_screen(request)
        # The settings may have changed while the question was open.
        elif answer != "cancelled" and self._client_may_grant and self._grants.is_open(request):
            # If it cannot be stored, the request stays open, and the result says how to answer it.
            with contextlib.suppress(ToolError):
                chosen = answer == "accepted" if answer in ("accepted", "declined") else answer
                answers.answer(self._grants.store, request, chosen, via="client")
                if chosen:
                    self._accepted_in_client.add(request.name)

    async def _ask_in_client(self, request: Request) -> Answer:
        if not self._caller.confirm or not self._client_may_grant:
            return "unanswerable"
        if self._caller.times_out and self._call_ends - time.monotonic() < _LEAST_SECONDS:
            # The screen can keep a question after the call has ended.
            return "unanswerable"
        question = question_about(request, _TRIED_CHARACTERS)
        if further := request.choices[1:]:
            return await self._caller.confirm(question, further)
        return await self._caller.confirm(question)

    async def _ask_on_screen(self, request: Request) -> None:
        """Wait for the answer while the request is showing, and the client has not yet given up on the call."""
        if self._screen and self._grants.is_open(request):
            self._screen.ask(request)
        with self._grants.store.awaiting(request) as renew:
            while self._grants.is_open(request) and time.monotonic() < self._call_ends - _LEAST_SECONDS:
                if not (self._screen and self._screen.place_of(request)) and not self._grants.is_on_the_page(request):
                    return
                renew()
                await asyncio.sleep(POLL_SECONDS / 4)

    def _not_confirmed(self, request: Request) -> str:
        if request.obstacle:
            return f"This call needs the user's confirmation, and nothing was done: {request.obstacle}."
        if request.denied:
            declined = "The user declined this call, so nothing was done. Ask what they would like instead."
            if not self._caller.confirm:
                return declined
            return f"{declined} If they were never asked, they can approve it with `{request.command}`."
        if place := self._place_of(request):
            return (
                f"{_WAITING[place]} whether to allow this call of {called_tool(request.value)}. Nothing was done yet. "
                "Tell them, and repeat the call unchanged once they answer."
            )
        why = "there is no way to ask here: no terminal, and no client that shows questions"
        if self._screen and self._screen.can_show:
            why = "no answer came. list_changes with show=true opens a page where they can give it"
        return (
            f"This call needs the user's confirmation, and {why}. Nothing was done. "
            f"Ask the user to run `{request.command}` in their own terminal, then repeat the call unchanged."
        )


def _start_of(diff: str) -> tuple[str, str]:
    """What fits in a client's question, and a sentence on how much does not."""
    lines = diff.split("\n")
    shown = "\n".join(lines[:_DIFF_LINES])[:_DIFF_CHARACTERS]
    if shown == diff:
        return diff, ""
    whole_lines = diff.count("\n", 0, len(shown) + 1)
    amount = f"{len(lines) - whole_lines:,} of {len(lines):,} lines ({len(diff) - len(shown):,} characters)"
    return f"{shown}\n[cut]", f"This question hides {amount}, and a yes allows those too."


def _reworded(result: Result, old: str, new: str) -> Result:
    if old in result.notice:
        return result._replace(notice=result.notice.replace(old, new).strip())
    if old in result.text and not result.is_output:
        return result._replace(text=result.text.replace(old, new).strip())
    return result if old == new else result.with_notice(new)
