"""What a model that has no tool definitions means by its reply."""

import json
import re
from typing import Any, Literal, NamedTuple

FORMAT = (
    'Reply with exactly one command as <cmd>…</cmd> or as {"command": "…", "reason": "…"}. '
    'When the task is done, reply {"done": true, "summary": "…"}.'
)
_OBJECT_START = re.compile(r"""\{\s*["'](command|reason|done|summary)["']\s*:""")
_KEYS = {"command", "reason", "done", "summary"}


class Meaning(NamedTuple):
    kind: Literal["command", "answer", "unclear"]
    # The command, the answer, or what is wrong.
    text: str
    reason: str = ""


def read_reply(reply: str) -> Meaning:
    """Where a reply could mean two things, it is unclear, and nothing runs."""
    if reply.lstrip().startswith("<think>"):
        reply = reply.partition("</think>")[2]
    reply = reply.strip()
    start, tag = _OBJECT_START.search(reply), reply.find("<cmd>")
    if start and not 0 <= tag < start.start():
        try:
            fields, end = json.JSONDecoder(strict=False).raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            return Meaning("unclear", "That is not valid JSON.")
        # An object with other keys is something that the model quotes, such as a config file.
        if fields.keys() <= _KEYS:
            if reply[end:].strip("` \r\n") and "command" in fields:
                return Meaning("unclear", "Nothing may follow the JSON object.")
            return _read_object(fields)
    if tag < 0:
        return Meaning("answer", reply)
    command, closed, rest = reply[tag + len("<cmd>") :].partition("</cmd>")
    if not closed or "<cmd>" in command or "<cmd>" in rest or not command.strip():
        return Meaning("unclear", "That is not exactly one whole <cmd>…</cmd>.")
    return Meaning("command", command.strip(), reply[:tag].strip())


def _read_object(fields: dict[str, Any]) -> Meaning:
    command = fields.get("command") or ""
    if not isinstance(command, str):
        return Meaning("unclear", "The command must be one string.")
    if not command.strip():
        return Meaning("answer", str(fields.get("summary") or fields.get("reason") or "Done."))
    if fields.get("done") not in (None, False, "false"):
        return Meaning("unclear", "That has a command and also says done.")
    return Meaning("command", command.strip(), str(fields.get("reason") or ""))
