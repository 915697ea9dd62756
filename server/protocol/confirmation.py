"""Asking the client's user to approve a call, through elicitation, in either protocol era.

The call ends at its question and is made again with the answer. So nothing is held while the user thinks, and an
approval counts only if the second attempt would ask the very same question.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from server.agent.dispatch import Answer, AskLater, Confirm
from tools.base.errors import RefusedError
from tools.base.limits import CALLS_IN_FLIGHT
from tools.base.result import Result

ANSWER_SECONDS = 600
_REQUEST_KEY = "confirm"
_ANSWERS: dict[str, Answer] = {"accept": "accepted", "decline": "declined", "cancel": "cancelled"}


class _Question(AskLater):
    def __init__(self, text: str, subject: bytes) -> None:
        self.form = types.ElicitRequestFormParams(message=text, requested_schema={"type": "object", "properties": {}})
        self.subject = subject


class _Reply(NamedTuple):
    answer: Answer | Literal["late"]
    # The hash of the call and question that were answered, if known.
    subject: bytes | None


class Confirmations:
    """One agent's open questions."""

    def __init__(self) -> None:
        # Kept on the server, and not signed into request_state, because a signed value could be replayed. Oldest first.
        self._asked: dict[str, tuple[bytes, float]] = {}
        self._waiting = 0

    async def around(
        self,
        attempt: Callable[[Confirm], Awaitable[Result]],
        request: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
    ) -> Result | types.InputRequiredResult:
        reply = self._reply_in(params)

        async def confirm(question: str) -> Answer:
            if not _can_ask(request):
                return "unanswerable"
            subject = hashlib.sha256(json.dumps([params.name, params.arguments, question], sort_keys=True).encode())
            if reply is None or (reply.answer == "accepted" and reply.subject != subject.digest()):
                if self._waiting >= CALLS_IN_FLIGHT:
                    raise RefusedError(f"Over the limit of {CALLS_IN_FLIGHT} calls waiting for the user. Try later.")
                raise _Question(question, subject.digest())
            if reply.answer == "late":
                raise RefusedError(
                    f"The user did not answer within {ANSWER_SECONDS:g} s, so nothing was done. Ask again later."
                )
            return reply.answer

        while True:
            try:
                return await attempt(confirm)
            except _Question as raised:
                question = raised
            if request.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                return self._input_required(question)
            reply = _Reply(await self._elicit(request, question), question.subject)

    def _input_required(self, question: _Question) -> types.InputRequiredResult:
        if len(self._asked) >= CALLS_IN_FLIGHT:
            del self._asked[next(iter(self._asked))]
        token = secrets.token_urlsafe(24)
        self._asked[token] = question.subject, time.monotonic() + ANSWER_SECONDS
        requests: types.InputRequests = {_REQUEST_KEY: types.ElicitRequest(params=question.form)}
        return types.InputRequiredResult(input_requests=requests, request_state=token)

    def _reply_in(self, params: types.CallToolRequestParams) -> _Reply | None:
        """A request_state token is single-use, even if the call fails."""
        subject, deadline = self._asked.pop(params.request_state or "", (None, 0))
        response = (params.input_responses or {}).get(_REQUEST_KEY)
        if not isinstance(response, types.ElicitResult):
            return None
        return _Reply(_ANSWERS[response.action], subject if time.monotonic() < deadline else None)

    async def _elicit(self, request: ServerRequestContext[Any], question: _Question) -> Answer | Literal["late"]:
        self._waiting += 1
        try:
            with anyio.move_on_after(ANSWER_SECONDS):
                form = question.form
                result = await request.session.elicit_form(form.message, form.requested_schema, request.request_id)
                return _ANSWERS[result.action]
            return "late"
        except (MCPError, ValidationError):
            return "unanswerable"
        finally:
            self._waiting -= 1


def _can_ask(request: ServerRequestContext[Any]) -> bool:
    capabilities = request.session.client_capabilities
    elicitation = capabilities.elicitation if capabilities else None
    # The specification takes an empty capability to mean form mode.
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)
