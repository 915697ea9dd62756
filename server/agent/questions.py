"""Putting questions to the user during one call: whether the call may run, and whether to allow what it was refused."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

import anyio

from server.agent import answers
from tools.base.errors import RefusedError, ToolError
from tools.base.grant_store import Grant
from tools.base.grants import Attendant, Grants, Request
from tools.base.limits import CALL_SECONDS
from tools.base.result import Progress, Result
from tools.base.storage import digest
from tools.base.wording import cut_at, plain, readable

# How long a question stays on the user's screen.
ANSWER_SECONDS = 600
# With less of the client's patience left than this, nobody could read a question and answer it.
_LEAST_SECONDS = 3
_TRIED_CHARACTERS = 1000

Answer = Literal["accepted", "declined", "cancelled", "unanswerable"]
# Puts a yes-or-no question to the user.
Confirm = Callable[[str], Awaitable[Answer]]


class Caller(NamedTuple):
    """What the transport can do for one call."""

    confirm: Confirm | None = None
    progress: Progress | None = None
    # The client's timeout runs on while its user reads a question.
    times_out: bool = False


class Questions:
    """The questions of one call."""

    def __init__(self, grants: Grants, caller: Caller) -> None:
        self._grants, self._caller = grants, caller
        self._call_ends = time.monotonic() + CALL_SECONDS
        self._one_at_a_time = asyncio.Lock()
        self._accepted: set[str] = set()
        self._acted_on: set[str] = set()
        self.attendant = Attendant(self._ask_about)

    async def confirm(self, tool: str, sent: Mapping[str, Any], details: str, on_asking: Callable[[], object]) -> None:
        """Return once the user has approved this very call, and raise if they do not."""
        grants = self._grants
        approval = Grant("call", f"{tool} {digest(sent, details)[:32]}", grants.agent)
        if grants.store.use_up(approval):
            return
        answer: Answer | None = "unanswerable"
        if self._caller.confirm:
            answer = None
            on_asking()
            with anyio.move_on_after(ANSWER_SECONDS):
                # Control characters could redraw the question to hide what is being approved.
                answer = await self._caller.confirm(plain(f"Allow agent {grants.agent} to call {tool}?\n\n{details}"))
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
            await grants.wait(request, self._call_ends - time.monotonic())
            if grants.store.use_up(approval):
                return
        raise RefusedError(_not_confirmed(grants.store.current(request) or request))

    async def settle(self, result: Result) -> tuple[Result, bool]:
        """Ask about the requests that `result` passes on. Returns it with the answers, and whether one is a new yes."""
        ours = result.notice if result.is_output or not result.failed else f"{result.text} {result.notice}"
        requests = self._grants.mentioned_in(ours)
        if not requests and not self.attendant.asked:
            return result, False
        seconds = self._call_ends - time.monotonic() if self._caller.times_out else ANSWER_SECONDS
        if self._caller.confirm and seconds > _LEAST_SECONDS:
            with anyio.move_on_after(seconds):
                # A job's connection may be waiting for a question that is on the screen already.
                for request in [*self.attendant.asked.values(), *requests]:
                    await self._grants.ask(request, self.attendant)
        for request in requests:
            if self._grants.is_granted(request):
                again = "" if request.kind == "restore" else " Try again."
                outcome = f"The user has now allowed {request.action}.{again}"
            else:
                current = self._grants.store.current(request)
                outcome = self._sentence_of(current) if current else ""
            result = _reworded(result, request.sentence, outcome)
        # Only a yes in the client shows that somebody still waits for this call.
        fresh = {request.name for request in requests} & self._accepted - self._acted_on
        self._acted_on |= fresh
        return result, bool(fresh)

    @property
    def _client_may_grant(self) -> bool:
        return self._grants.effective().requests_answered_by == "client"

    def _sentence_of(self, request: Request) -> str:
        if self._client_may_grant or request.denied:
            return request.sentence
        return f"The request awaits the server's owner, who can allow {request.action} with: {request.command}"

    async def _ask_about(self, request: Request) -> None:
        async with self._one_at_a_time:
            if not self._caller.confirm or not self._client_may_grant or not self._grants.is_open(request):
                return
            tried = readable(cut_at(request.tried, _TRIED_CHARACTERS))
            answer = await self._caller.confirm(
                f"Allow {request.action}?\n\nAgent {request.agent} tried: {tried}\n\n{request.risk}\n"
                "Your answer is remembered for this agent and workspace."
            )
        # The settings may have changed while the question was open.
        if answer in ("accepted", "declined") and self._client_may_grant and self._grants.is_open(request):
            # If it cannot be stored, the request stays open, and the result says how to answer it.
            with contextlib.suppress(ToolError):
                answers.answer(self._grants.store, request, answer == "accepted", via="client")
                if answer == "accepted":
                    self._accepted.add(request.name)


def _not_confirmed(request: Request) -> str:
    if request.obstacle:
        return f"This call needs the user's confirmation, and nothing was done: {request.obstacle}."
    if request.denied:
        return (
            "The user declined this call, so nothing was done. Ask what they would like instead. "
            f"If they were never asked, they can approve it with: {request.command}"
        )
    return (
        "This call needs the user's confirmation, and there is no way to ask here: no terminal, and no client that "
        f"shows questions. Nothing was done. Ask the user to run `{request.command}` in their own terminal, "
        "then repeat the call unchanged."
    )


def _reworded(result: Result, old: str, new: str) -> Result:
    if old in result.notice:
        return result._replace(notice=result.notice.replace(old, new).strip())
    if old in result.text and not result.is_output:
        return result._replace(text=result.text.replace(old, new).strip())
    return result if old == new else result.with_notice(new)
