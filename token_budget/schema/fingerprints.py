"""What a baseline keeps of a definition, so that it can name any change without holding the text."""

import hashlib
import json
from collections.abc import Mapping

from token_budget.schema.definitions import Server, Tool

Fingerprint = Mapping[str, str | bool]


def fingerprint(tool: Tool) -> Fingerprint:
    """A digest of each part as the server gave it. A hint that is true or false is kept as it is."""
    listed = tool.original
    hints = listed.get("annotations")
    parts = {
        "description": listed.get("description") or tool.description,
        "schema": tool.schema,
        "result schema": listed.get("outputSchema") or tool.result_schema,
        "title": listed.get("title"),
        **({f"hint {name}": value for name, value in hints.items()} if isinstance(hints, dict) else {}),
    }
    return {
        name: value if isinstance(value, bool) else _digest(value) for name, value in parts.items() if value is not None
    }


def instructions_fingerprint(server: Server) -> Fingerprint:
    text = server.instructions if server.listed_instructions is None else server.listed_instructions
    return {"text": _digest(text)} if text else {}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
