"""An agent's tools for code that waits on a person or a model, while its jobs run on in the background."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from server.agent.dispatch import Agent, Caller
from server.terminal import confirm, show
from token_budget.text import shorten
from tools.base.result import Result
from tools.base.wording import readable

_SHOWN_LINES = 8
_SHOWN_COLUMNS = 200


class Session:
    def __init__(self, agent: Agent, portal: BlockingPortal) -> None:
        self.definitions = agent.catalog.definitions
        self._agent = agent
        self._portal = portal

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Result:
        """Names the call on stderr, and makes it. Ctrl-C cancels it."""
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
        show(" ".join([f"-> {readable(tool[:80])}", *(shorten(pair, 500) for pair in pairs)]), err=True)
        # Made first, so that no moment is left in which Ctrl-C would leave the call running, or asking.
        scope = self._portal.call(anyio.CancelScope)

        async def run() -> Result:
            with scope:
                return await self._agent.call(tool, arguments, Caller(confirm))
            return Result("Interrupted.", failed=True)

        try:
            return self._portal.call(run)
        finally:
            self._portal.call(scope.cancel)

    def call_for_model(self, tool: str, arguments: Mapping[str, Any]) -> str:
        """Shows the start of the result, and returns all of it."""
        result = self.call(tool, arguments)
        parts = (result.text, result.notice, "The image itself cannot be shown here." if result.image else "")
        text = "\n\n".join(filter(None, parts))
        lines = text.splitlines()
        shown = [shorten(line, _SHOWN_COLUMNS) for line in lines[:_SHOWN_LINES]]
        if len(lines) > _SHOWN_LINES:
            shown.append(f"… and {len(lines) - _SHOWN_LINES} more lines")
        show("\n".join(f"   {line}" for line in shown), err=True)
        return f"Error: {text}" if result.failed else text


@contextlib.contextmanager
def open_session(agent: Agent) -> Iterator[Session]:
    with start_blocking_portal() as portal:
        try:
            yield Session(agent, portal)
        finally:
            portal.call(agent.aclose)
