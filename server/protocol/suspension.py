"""Protocol 2026-07-28: a question ends the client's request, and the answer comes with a repeat of that request.

The work goes on meanwhile in a task of its own, so that a command's connection, or a server behind the gateway, can
wait for the answer.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext

from tools.base.limits import CALLS_IN_FLIGHT
from tools.base.storage import digest

T = TypeVar("T")
Request = ServerRequestContext[Any]


def wants_progress(request: Request) -> bool:
    return bool(request.meta and request.meta.get("progress_token") is not None)


class _Question(NamedTuple):
    request: types.InputRequest
    answer: asyncio.Future[types.InputResponse | None]


class ResumableCall(Generic[T]):
    def __init__(self, request: Request, work: Callable[["ResumableCall[T]"], Awaitable[T]]) -> None:
        # The client's request that waits for this call. There is none while a question is out.
        self.request: Request | None = request
        self._scope = anyio.CancelScope()
        self._has_news = asyncio.Event()
        self._unsent: dict[str, _Question] = {}
        self._sent: dict[str, _Question] = {}
        self._outcome: list[T | Exception] = []
        self._task = asyncio.create_task(self._run(work))

    async def ask(self, key: str, request: types.InputRequest) -> types.InputResponse | None:
        """None if the client gives no answer. A question replaces an unsent one with the same key."""
        question = self._unsent[key] = _Question(request, asyncio.get_running_loop().create_future())
        self._has_news.set()
        return await question.answer

    async def report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self.request:
            await self.request.session.report_progress(progress, total, message)

    async def _run(self, work: Callable[["ResumableCall[T]"], Awaitable[T]]) -> None:
        with self._scope:
            try:
                self._outcome.append(await work(self))
            except Exception as error:
                self._outcome.append(error)
        self._has_news.set()

    async def next_questions(self) -> types.InputRequests:
        """Empty once the work has ended. A question goes first even then, since it may be another call's."""
        while True:
            self._sent = {key: question for key, question in self._unsent.items() if not question.answer.done()}
            self._unsent = {}
            if self._sent or self._outcome:
                self.request = None
                return {key: question.request for key, question in self._sent.items()}
            self._has_news.clear()
            await self._has_news.wait()

    def result(self) -> T:
        if isinstance(outcome := self._outcome[0], Exception):
            raise outcome
        return outcome

    def resume(self, request: Request, answers: types.InputResponses) -> None:
        self.request = request
        _settle(self._sent, answers)

    def cancel(self) -> None:
        self._scope.cancel()
        for questions in (self._sent, self._unsent):
            _settle(questions, {})

    async def aclose(self) -> None:
        self.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])


def _settle(questions: dict[str, _Question], answers: types.InputResponses) -> None:
    for key, question in questions.items():
        if not question.answer.done():
            question.answer.set_result(answers.get(key))


class _Suspended(NamedTuple):
    call: ResumableCall[Any]
    subject: str
    expiry: asyncio.TimerHandle


class SuspendedCalls:
    def __init__(self, keep_seconds: float) -> None:
        """A call is kept that long after its question, even once it has ended, so that a late answer finds it."""
        self._keep_seconds = keep_seconds
        # By request_state token, oldest first. A token is random and not a signed value, which could be replayed.
        self._waiting: dict[str, _Suspended] = {}

    def has_forgotten(self, params: types.InputResponseRequestParams) -> bool:
        return params.request_state is not None and params.request_state not in self._waiting

    async def serve(
        self,
        request: Request,
        params: types.InputResponseRequestParams,
        work: Callable[[ResumableCall[T]], Awaitable[T]],
    ) -> T | types.InputRequiredResult:
        """Go on with the call whose question this request answers, or else start `work`."""
        call: ResumableCall[T] | None = await self._resume(request, params)
        if not call and len(self._waiting) >= CALLS_IN_FLIGHT:
            await self._take(next(iter(self._waiting))).call.aclose()
        call = call or ResumableCall(request, work)
        try:
            questions = await call.next_questions()
        except BaseException:
            await call.aclose()
            raise
        if not questions:
            return call.result()
        token = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(self._keep_seconds, lambda: self._take(token).call.cancel())
        self._waiting[token] = _Suspended(call, _subject(request, params), expiry)
        return types.InputRequiredResult(input_requests=questions, request_state=token)

    async def _resume(self, request: Request, params: types.InputResponseRequestParams) -> ResumableCall[Any] | None:
        """A token is single-use, and good only for the request that it was made for."""
        if params.request_state not in self._waiting:
            return None
        suspended = self._take(params.request_state)
        if suspended.subject != _subject(request, params):
            await suspended.call.aclose()
            return None
        suspended.call.resume(request, params.input_responses or {})
        return suspended.call

    def _take(self, token: str) -> _Suspended:
        suspended = self._waiting.pop(token)
        suspended.expiry.cancel()
        return suspended


def _subject(request: Request, params: types.InputResponseRequestParams) -> str:
    fields = params.model_dump(exclude={"meta", "request_state", "input_responses"})
    return digest(request.method, {name: value for name, value in fields.items() if value})
