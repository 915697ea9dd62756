"""Asking the client's user a yes-or-no question in the middle of a call, in either protocol era."""

import asyncio
import hashlib
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from server.agent.questions import Answer, Caller
from tools.base.limits import CALLS_IN_FLIGHT
from tools.base.result import Progress, Result

_REQUEST_KEY = "confirm"
# Codex with full access accepts a form that has no fields without showing it. The field has no default, which a
# client could fill in by itself.
_FORM = {"type": "object", "properties": {"allow": {"type": "boolean", "title": "Allow"}}, "required": ["allow"]}


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    elicitation = capabilities.elicitation if capabilities else None
    # The specification takes an empty capability to mean form mode.
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def _answer_in(reply: types.ElicitResult) -> Answer:
    if reply.action != "accept":
        return "declined" if reply.action == "decline" else "cancelled"
    allow = (reply.content or {}).get("allow")
    return "accepted" if allow is True else "declined" if allow is False else "unanswerable"


async def ask_in_session(request: ServerRequestContext[Any], question: str) -> Answer:
    """The revisions that start with `initialize`: the server sends a request of its own."""
    try:
        return _answer_in(await request.session.elicit_form(question, _FORM, request.request_id))
    except (MCPError, ValidationError):
        return "unanswerable"


class _Call:
    """A call that runs in a task of its own, so that it can outlive the request that began it."""

    def __init__(self, run: Callable[[Caller], Awaitable[Result]], progress: Progress | None) -> None:
        # A hash of the tool and its arguments, once a question has gone out.
        self.subject = b""
        self._progress = progress
        self._loop = asyncio.get_running_loop()
        self._scope = anyio.CancelScope()
        # The question that waits to be sent, and where the answer goes to the one that was sent.
        self._unsent: asyncio.Future[tuple[str, asyncio.Future[Answer]]] = self._loop.create_future()
        self._answer: asyncio.Future[Answer] | None = None
        self._task = asyncio.create_task(self._run(run, Caller(self._ask, self._report if progress else None)))

    async def _run(self, run: Callable[[Caller], Awaitable[Result]], caller: Caller) -> Result:
        with self._scope:
            return await run(caller)
        return Result("The call was cancelled.", failed=True)

    async def _report(self, seconds: float, message: str) -> None:
        if self._progress:
            await self._progress(seconds, message)

    async def _ask(self, question: str) -> Answer:
        answer: asyncio.Future[Answer] = self._loop.create_future()
        if self._unsent.done():
            # A call asks one question at a time, so it has given up on the earlier one.
            self._unsent = self._loop.create_future()
        self._unsent.set_result((question, answer))
        return await answer

    async def next_step(self) -> Result | str:
        """The result, or else the next question."""
        try:
            steps: list[asyncio.Future[Any]] = [self._task, self._unsent]
            await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            await self.cancel()
            raise
        self._progress = None
        if self._task.done():
            return self._task.result()
        (question, self._answer), self._unsent = self._unsent.result(), self._loop.create_future()
        return question

    def resume(self, answer: Answer, progress: Progress | None) -> None:
        self._progress = progress
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)

    async def cancel(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])


class SuspendedCalls:
    """Protocol 2026-07-28: the server answers with its question, and the client repeats the call with the answer.

    The call itself goes on meanwhile, so that a command's connection can wait for the answer.
    """

    def __init__(self) -> None:
        # By request_state token, oldest first. A token is random and not a signed value, which could be replayed.
        # A call whose question lapses stays here with its result, since a late answer must not run it a second time.
        self._waiting: dict[str, _Call] = {}

    def has_forgotten(self, params: types.CallToolRequestParams) -> bool:
        return params.request_state is not None and params.request_state not in self._waiting

    async def serve(
        self, params: types.CallToolRequestParams, run: Callable[[Caller], Awaitable[Result]], progress: Progress | None
    ) -> Result | types.InputRequiredResult:
        # A token is single-use, and good only for the call that it was made for.
        call = self._waiting.pop(params.request_state or "", None)
        if call and call.subject != _subject(params.name, params.arguments):
            await call.cancel()
            call = None
        if call:
            reply = (params.input_responses or {}).get(_REQUEST_KEY)
            call.resume(_answer_in(reply) if isinstance(reply, types.ElicitResult) else "unanswerable", progress)
        elif len(self._waiting) >= CALLS_IN_FLIGHT:
            await self._waiting.pop(next(iter(self._waiting))).cancel()
        call = call or _Call(run, progress)
        step = await call.next_step()
        if isinstance(step, Result):
            return step
        call.subject, token = _subject(params.name, params.arguments), secrets.token_urlsafe(24)
        self._waiting[token] = call
        form = types.ElicitRequestFormParams(message=step, requested_schema=_FORM)
        requests: types.InputRequests = {_REQUEST_KEY: types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=token)


def _subject(name: str, arguments: Mapping[str, Any] | None) -> bytes:
    return hashlib.sha256(json.dumps([name, arguments or {}], sort_keys=True).encode()).digest()
