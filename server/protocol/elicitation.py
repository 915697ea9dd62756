"""Asking the client's user a yes-or-no question in the middle of a call, in either protocol era."""

from collections.abc import Sequence
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from server.agent.questions import Answer
from server.protocol.suspension import Request, ResumableCall
from tools.base.grant_kinds import CHOICES, Choice

_REQUEST_KEY = "confirm"


def _form(further: Sequence[Choice]) -> dict[str, Any]:
    # Codex with full access accepts a form that has no fields without showing it. The field has no default, which a
    # client could fill in by itself.
    fields = {"allow": {"type": "boolean", "title": "Allow"}}
    boxes = {choice: {"type": "boolean", "title": CHOICES[choice], "default": False} for choice in further}
    return {"type": "object", "properties": {**fields, **boxes}, "required": ["allow"]}


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    elicitation = capabilities.elicitation if capabilities else None
    # The specification takes an empty capability to mean form mode.
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def _answer_in(reply: types.ElicitResult, further: Sequence[Choice]) -> Answer:
    if reply.action != "accept":
        return "declined" if reply.action == "decline" else "cancelled"
    content = reply.content or {}
    if content.get("allow") is not True:
        return "declined" if content.get("allow") is False else "unanswerable"
    ticked = [choice for choice in further if content.get(choice) is True]
    return ticked[0] if ticked else "accepted"


async def ask_in_session(request: Request, question: str, further: Sequence[Choice] = ()) -> Answer:
    """The revisions that start with `initialize`: the server sends a request of its own."""
    try:
        return _answer_in(await request.session.elicit_form(question, _form(further), request.request_id), further)
    except (MCPError, ValidationError):
        return "unanswerable"


async def ask_by_suspending(call: ResumableCall[Any], question: str, further: Sequence[Choice] = ()) -> Answer:
    """Protocol 2026-07-28: the question is the server's reply, and the client repeats its call with the answer."""
    form = types.ElicitRequestFormParams(message=question, requested_schema=_form(further))
    reply = await call.ask(_REQUEST_KEY, types.ElicitRequest(params=form))
    return _answer_in(reply, further) if isinstance(reply, types.ElicitResult) else "unanswerable"
