"""How to reach a running server."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote, unquote_plus

from token_budget.schema.definitions import Server

DEFAULT_TIMEOUT = 30.0

_SEPARATORS = re.compile(r"""[\s=:@/?&#,;"']+""")
_LOGIN = re.compile(r"\w+://([^/?#]*)@")
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Endpoint:
    """A `command` or a `url`. Without a `transport`, both of HTTP's are tried."""

    name: str
    command: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    transport: Literal["http", "sse"] | None = None
    prefix: str = ""
    only_tools: frozenset[str] | None = None
    except_tools: frozenset[str] = frozenset()
    configured: bool = False
    """It comes from a config, which names it and may hold secrets. Otherwise the server names itself."""
    inherits_env: bool = True
    """Whether `env` adds to this process's environment, or is all that the server gets."""
    withheld_env: frozenset[str] = frozenset()
    """Variables of this process that the server does not inherit."""
    as_sent: Callable[[Server], Server] | None = field(default=None, repr=False, compare=False)
    """Turns what the server lists into what its client sends to the model."""
    root: Path | None = None
    """If set, declare roots and elicitation, as Claude Code does: some servers then list more tools."""

    def offers(self, tool: str) -> bool:
        return tool not in self.except_tools and (self.only_tools is None or tool in self.only_tools)

    def secrets(self) -> tuple[str, ...]:
        """Any value may be a credential, or hold one. Each is given whole, in parts, and as it would be quoted."""
        values = [*self.env.values(), *self.headers.values(), self.url, *(self.command[1:] if self.configured else ())]
        if login := _LOGIN.match(self.url):
            # As the HTTP client sends it.
            values.append(base64.b64encode(unquote(login[1]).encode(errors="replace")).decode())
        parts = {part for value in values for part in (value, *_SEPARATORS.split(value))}
        forms = {
            form
            for part in parts
            for form in (
                part,
                unquote(part),
                unquote_plus(part),
                quote(part, safe="", errors="replace"),
                json.dumps(part)[1:-1],
            )
        }
        return tuple(sorted(form for form in forms if len(form) >= _SHORTEST_SECRET))
