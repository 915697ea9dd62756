"""The gateway's own client: servers' questions, progress and notifications on their way to it, in either era."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import MCPError
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ServerEvent
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from server.agent.questions import ANSWER_SECONDS
from server.protocol.suspension import Request, ResumableCall, SuspendedCalls, wants_progress

T = TypeVar("T")
Answer = BaseModel

_NO_CALL = types.ErrorData(code=types.INVALID_REQUEST, message="This client can be asked only during a call.")
_NO_ANSWER = types.ErrorData(code=types.INVALID_REQUEST, message="The client did not answer.")


class Call:
    """One request of the client's, from its start to its result."""

    def __init__(self, request: Request, resumable: ResumableCall[Any] | None = None) -> None:
        # The server that is working on it, and whose questions it may carry.
        self.server: str | None = None
        self.tool: str | None = None
        # The callback for that server's progress, or None if the client wants none.
        self.progress = (resumable or request.session).report_progress if wants_progress(request) else None


class Downstream:
    def __init__(self) -> None:
        self.bus = InMemorySubscriptionBus()
        self._session: ServerSession | None = None
        self._suspended = SuspendedCalls(ANSWER_SECONDS)
        self._running: dict[Call, ResumableCall[Any]] = {}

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
        if self._suspended.has_forgotten(params):
            raise MCPError(types.INVALID_PARAMS, "That question is no longer open. Make the call again.")

        async def run(resumable: ResumableCall[T]) -> T:
            self._running[call := Call(request, resumable)] = resumable
            try:
                return await work(call)
            finally:
                del self._running[call]

        return await self._suspended.serve(request, params, run)

    async def _ask(self, server: str, request: types.InputRequest, reply: type[Answer]) -> Answer:
        if session := self._handshake_session():
            try:
                return await session.send_request(request, reply)
            except MCPError as error:
                return error.error
            except ValidationError:
                return _NO_ANSWER
        # The older era does not say which call a question belongs to, and any call to that server can carry it.
        calls = [resumable for call, resumable in self._running.items() if call.server == server]
        if not calls:
            return _NO_CALL
        carrier = next((call for call in reversed(calls) if call.request), calls[-1])
        return await carrier.ask(secrets.token_hex(4), request) or _NO_ANSWER

    def _handshake_session(self) -> ServerSession | None:
        session = self._session
        return session if session and session.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS else None

    def _capabilities(self) -> types.ClientCapabilities:
        return (self._session and self._session.client_capabilities) or types.ClientCapabilities()
