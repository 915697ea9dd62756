"""Asking the client's user a yes-or-no question in the middle of a call, in either protocol era."""

from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from server.agent.questions import Answer
from server.protocol.suspension import Request, ResumableCall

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


async def ask_in_session(request: Request, question: str) -> Answer:
    """The revisions that start with `initialize`: the server sends a request of its own."""
    try:
        return _answer_in(await request.session.elicit_form(question, _FORM, request.request_id))
    except (MCPError, ValidationError):
        return "unanswerable"


async def ask_by_suspending(call: ResumableCall[Any], question: str) -> Answer:
    """Protocol 2026-07-28: the question is the server's reply, and the client repeats its call with the answer."""
    form = types.ElicitRequestFormParams(message=question, requested_schema=_FORM)
    reply = await call.ask(_REQUEST_KEY, types.ElicitRequest(params=form))
    return _answer_in(reply) if isinstance(reply, types.ElicitResult) else "unanswerable"
