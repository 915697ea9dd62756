"""The gateway's own client: servers' questions, progress and notifications on their way to it, in either era."""

import math
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ServerEvent
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

T = TypeVar("T")
Request = ServerRequestContext[Any]
Answer = BaseModel

ANSWER_SECONDS = 600
_NO_CALL = types.ErrorData(code=types.INVALID_REQUEST, message="This client can be asked only during a call.")
_NO_ANSWER = types.ErrorData(code=types.INVALID_REQUEST, message="The client did not answer.")


class Call:
    """One request of the client's, from its start to its result."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.server: str | None = None
        """The server that is working on it, and whose questions it may carry."""

    @property
    def progress(self) -> Any:
        """The callback for a server's progress, or None if the client wants none."""
        meta = self.request.meta
        return self._report if meta and meta.get("progress_token") is not None else None

    async def _report(self, progress: float, total: float | None, message: str | None) -> None:
        await self.request.session.report_progress(progress, total, message)


class _Question:
    def __init__(self, request: types.InputRequest) -> None:
        self.request = request
        self.answer: Answer = _NO_ANSWER
        self.answered = anyio.Event()


class _ResumableCall(Call, Generic[T]):
    """Protocol 2026-07-28: a question ends the client's request, and the answer comes with a repeat of it.

    A server of the older era knows nothing of that, so its call goes on in a task of its own meanwhile.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.scope = anyio.CancelScope()
        self.wake = anyio.Event()
        self.unasked: dict[str, _Question] = {}
        self.questions: dict[str, _Question] = {}
        self.outcome: list[T | Exception] = []

    def settle(self, answers: types.InputResponses) -> None:
        for key, question in self.questions.items():
            question.answer = answers.get(key, _NO_ANSWER)
            question.answered.set()
        self.questions = {}


class Downstream:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self.bus = InMemorySubscriptionBus()
        self._session: ServerSession | None = None
        self._running: list[_ResumableCall[Any]] = []
        self._paused: dict[str, _ResumableCall[Any]] = {}

    def meet(self, request: Request) -> None:
        """Note the client's era and capabilities, before any server is started on its behalf."""
        self._session = request.session

    def client_options(self, server: str) -> dict[str, Any]:
        """A server is told of just the capabilities that the real client has."""
        declared = self._capabilities()

        async def elicit(context: object, params: types.ElicitRequestParams) -> Answer:
            return await self._ask(server, types.ElicitRequest(params=params), types.ElicitResult)

        async def sample(context: object, params: types.CreateMessageRequestParams) -> Answer:
            reply = types.CreateMessageResultWithTools if params.tools else types.CreateMessageResult
            return await self._ask(server, types.CreateMessageRequest(params=params), reply)

        async def list_roots(context: object) -> Answer:
            return await self._ask(server, types.ListRootsRequest(), types.ListRootsResult)

        return {
            "elicitation_callback": elicit if declared.elicitation else None,
            "elicitation_capabilities": declared.elicitation,
            "sampling_callback": sample if declared.sampling else None,
            "sampling_capabilities": declared.sampling,
            "list_roots_callback": list_roots if declared.roots else None,
        }

    async def announce(self, event: ServerEvent) -> None:
        await self.bus.publish(event)
        await self.notify(event_to_notification(event, {}))

    async def notify(self, notification: types.ServerNotification) -> None:
        """Only the older era takes notifications that were not subscribed to."""
        if session := self._handshake_session():
            await session.send_notification(notification)

    async def carry(
        self, request: Request, params: types.InputResponseRequestParams, work: Callable[[Call], Awaitable[T]]
    ) -> T | types.InputRequiredResult:
        """Run `work` for this request, or go on with the call whose question it answers."""
        self.meet(request)
        declared = self._capabilities()
        if self._handshake_session() or not (declared.elicitation or declared.sampling or declared.roots):
            return await work(Call(request))
        if params.request_state is None:
            call: _ResumableCall[T] = _ResumableCall(request)
            self._tasks.start_soon(self._work, call, work)
        elif paused := self._paused.pop(params.request_state, None):
            call, paused.request = paused, request
            call.scope.deadline = math.inf
            call.settle(params.input_responses or {})
        else:
            raise MCPError(types.INVALID_PARAMS, "That question is no longer open. Make the call again.")
        return await self._next_reply(call)

    async def _work(self, call: _ResumableCall[T], work: Callable[[Call], Awaitable[T]]) -> None:
        self._running.append(call)
        with call.scope:
            try:
                call.outcome.append(await work(call))
            except Exception as error:
                call.outcome.append(error)
            self._running.remove(call)
            call.wake.set()
            if call.unasked or call.questions:
                # The result waits for the client, which is still to answer a question.
                await anyio.sleep_forever()
        if call in self._running:
            self._running.remove(call)
        self._paused = {token: other for token, other in self._paused.items() if other is not call}
        call.questions |= call.unasked
        call.settle({})

    async def _next_reply(self, call: _ResumableCall[T]) -> T | types.InputRequiredResult:
        is_paused = False
        try:
            while not (call.outcome or call.unasked):
                call.wake = anyio.Event()
                await call.wake.wait()
            # A question goes first even if this call is done: it may be another call's to the same server.
            if is_paused := bool(call.unasked):
                call.questions, call.unasked = call.unasked, {}
                call.scope.deadline = anyio.current_time() + ANSWER_SECONDS
                self._paused[token := secrets.token_urlsafe(24)] = call
                asked = {key: question.request for key, question in call.questions.items()}
                return types.InputRequiredResult(input_requests=asked, request_state=token)
            if isinstance(outcome := call.outcome[0], Exception):
                raise outcome
            return outcome
        finally:
            if not is_paused:
                call.scope.cancel()

    async def _ask(self, server: str, request: types.InputRequest, reply: type[Answer]) -> Answer:
        if session := self._handshake_session():
            try:
                return await session.send_request(request, reply)
            except MCPError as error:
                return error.error
            except ValidationError:
                return _NO_ANSWER
        # The older era does not say which call a question belongs to, and any call to that server can carry it.
        calls = [call for call in self._running if call.server == server]
        if not calls:
            return _NO_CALL
        call = next((call for call in reversed(calls) if call not in self._paused.values()), calls[-1])
        question = call.unasked[secrets.token_hex(4)] = _Question(request)
        call.wake.set()
        await question.answered.wait()
        return question.answer

    def _handshake_session(self) -> ServerSession | None:
        session = self._session
        return session if session and session.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS else None

    def _capabilities(self) -> types.ClientCapabilities:
        return (self._session and self._session.client_capabilities) or types.ClientCapabilities()
