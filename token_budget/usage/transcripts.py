"""The MCP calls in each client's records. No client documents its format, so these follow what real ones wrote."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from token_budget.gateway.log import VERSION
from token_budget.sources.clients import CLIENTS, Machine, claude_code_folder
from token_budget.usage.records import MALFORMED, MAX_LINE, Call, Reader, is_whole, record_in, seconds, target_of

_CODEX_CALL = re.compile(rb'"(?:function_call|McpToolCall|mcp_tool_call_end)')
_GEMINI_NAME = re.compile(r"(.+) \((.+) MCP Server\)")
_DESKTOP_LINE = re.compile(r"(\S+) .*?Message from (client|server): (.*)")
_DESKTOP_SUMMARY = re.compile(r'(?:method="(?P<method>[^"]*)" )?id=(?P<id>\S+)(?P<error> error)?')
_DESKTOP_FILE = re.compile(r"mcp-server-(.+)\.log")
_CUT_CALL = re.compile(r'\{"method":"tools/call","params":\{"name":"([^"\\]*)"')


def _claude_code(path: Path, reader: Reader) -> Iterator[Call]:
    waiting: dict[str, Call] = {}

    def read_line(line: bytes) -> Iterator[Call]:
        is_wanted = (waiting and b'"tool_result"' in line) or (b'"mcp__' in line and b'"tool_use"' in line)
        if not is_wanted and is_whole(line):
            return
        record = record_in(line)
        # Other types of record repeat these messages.
        blocks = record["message"]["content"] if record.get("type") in ("assistant", "user") else ""
        for block in blocks if isinstance(blocks, list) else ():
            if block["type"] == "tool_use" and block["name"].startswith("mcp__"):
                name, time = block["name"].removeprefix("mcp__"), seconds(record["timestamp"])
                waiting[block["id"]] = Call(name, time, block["id"], target_of(block.get("input")))
            elif block["type"] == "tool_result" and (call := waiting.get(block["tool_use_id"])):
                call.failed, call.result = bool(block.get("is_error")), reader.text_of(block.get("content"))
                yield waiting.pop(call.id)

    yield from reader.calls(path, read_line)
    yield from waiting.values()


def _codex(path: Path, reader: Reader) -> Iterator[Call]:
    """A call is up to three records: what the model asked, an event with the outcome, and what the model was told."""
    waiting: dict[str, Call] = {}

    def read_line(line: bytes) -> Iterator[Call]:
        if not _CODEX_CALL.search(line) and is_whole(line):
            return
        record = record_in(line)
        payload = record.get("payload") or {}
        kind, item = payload.get("type"), payload.get("item") or {}
        if kind == "function_call":
            name = "__".join(filter(None, [(payload.get("namespace") or "").removesuffix("__"), payload["name"]]))
            if name.startswith("mcp__"):
                call = Call(name.removeprefix("mcp__"), seconds(record["timestamp"]), payload["call_id"])
                waiting[call.id] = call
                call.target = target_of(json.loads(payload.get("arguments") or "{}"))
        elif kind == "item_completed" and item.get("type") == "McpToolCall":
            name, failed = f"{item['server']}__{item['tool']}", item.get("status") == "failed"
            if known := waiting.get(item["id"]):
                known.name, known.failed = name, failed
            else:
                # A script of the model's made this call, so the result went to the script.
                yield Call(name, seconds(record["timestamp"]), item["id"], target_of(item.get("arguments")), failed)
        elif kind == "mcp_tool_call_end" and (known := waiting.get(payload["call_id"])):
            # The event of older releases.
            known.failed = "Ok" not in payload["result"] or bool(payload["result"]["Ok"].get("isError"))
        elif kind == "function_call_output" and (known := waiting.get(payload["call_id"])):
            known.result = reader.text_of(payload["output"])
            yield waiting.pop(known.id)

    yield from reader.calls(path, read_line)
    yield from waiting.values()


def _gemini(path: Path, reader: Reader) -> Iterator[Call]:
    """A message is written again whenever it changes. Older releases wrote a whole chat as one JSON document."""
    waiting: dict[str, Call] = {}

    def calls_in(message: Any) -> Iterator[Call]:
        for entry in message.get("toolCalls") or ():
            if named := _GEMINI_NAME.fullmatch(entry.get("displayName") or ""):
                name, time = f"{named[2]}__{named[1]}", seconds(message["timestamp"])
                call = waiting[entry["id"]] = Call(name, time, entry["id"], target_of(entry.get("args")))
                if entry.get("result"):
                    answers = [part["functionResponse"] for part in entry["result"] if "functionResponse" in part]
                    call.result = "\n".join(str(text) for answer in answers for text in answer["response"].values())
                    call.failed = entry.get("status") == "error"
                    yield waiting.pop(call.id)

    def read_line(line: bytes) -> Iterator[Call]:
        if b"MCP Server)" in line or not is_whole(line):
            yield from calls_in(record_in(line))

    if path.suffix == ".jsonl":
        yield from reader.calls(path, read_line)
    else:
        try:
            with path.open("rb") as file:
                messages = record_in(file.read(MAX_LINE))["messages"]
            for message in messages:
                yield from calls_in(message)
        except (OSError, *MALFORMED):
            reader.unread["chat", f"of more than {MAX_LINE >> 20} MiB, or that could not be understood"] += 1
    yield from waiting.values()


def _claude_desktop(path: Path, reader: Reader) -> Iterator[Call]:
    """Older releases log each message, cut if it is long. Newer ones log only its method and id."""
    server = _DESKTOP_FILE.sub(r"\1", path.name)
    waiting: dict[str, Call] = {}

    def read_line(line: bytes) -> Iterator[Call]:
        if b"Message from " not in line or not (logged := _DESKTOP_LINE.match(line.decode("utf-8-sig", "replace"))):
            return
        message = _desktop_message(logged[3])
        # Ids start again with each connection, so a new request ends the wait for an older one with its id.
        key, is_request = str(message.get("id")), logged[2] == "client" and "method" in message
        if is_request and key in waiting:
            yield waiting.pop(key)
        if is_request and message["method"] == "tools/call":
            params = message.get("params") or {}
            name, target = f"{server}__{params.get('name', '')}", target_of(params.get("arguments"))
            if "name" not in params:
                reader.unread["call", "whose tool and result the log does not name; they count for their server"] += 1
            waiting[key] = Call(name, seconds(logged[1]), target=target)
        elif logged[2] == "server" and "method" not in message and (call := waiting.pop(key, None)):
            result = message.get("result") or {}
            call.failed = "error" in message or bool(result.get("isError"))
            call.result = reader.text_of(result.get("content"))
            yield call

    yield from reader.calls(path, read_line)
    if waiting:
        reader.unread["result", "that the log lacks or has cut"] += len(waiting)
    yield from waiting.values()


def _desktop_message(text: str) -> dict[str, Any]:
    if summary := _DESKTOP_SUMMARY.match(text):
        return {key: value for key, value in summary.groupdict().items() if value}
    try:
        return dict(json.JSONDecoder().raw_decode(text)[0])
    except ValueError:
        cut = _CUT_CALL.match(text)
        return {"method": "tools/call", "params": {"name": cut[1]}} if cut else {}


def gateway_calls(path: Path, reader: Reader) -> Iterator[Call]:
    """The gateway's own tools have no server's name."""

    def read_line(line: bytes) -> Iterator[Call]:
        entry = record_in(line)
        if entry["version"] != VERSION:
            raise ValueError
        name = f"{entry['server']}__{entry['tool']}"
        yield Call(name, float(entry["time"]), failed=bool(entry["failed"]), result=int(entry["characters"]))

    return reader.calls(path, read_line)


@dataclass(frozen=True)
class Records:
    """Where one client keeps its records, and how to read one file of them."""

    folders: Callable[[], list[Path]]
    is_wanted: Callable[[Path], bool]
    read: Callable[[Path, Reader], Iterator[Call]]
    noun: str = "chat"


def _beside_config(client: str, *names: str) -> Callable[[], list[Path]]:
    return lambda: [CLIENTS[client].user_config().with_name(name) for name in names]


def _desktop_logs() -> list[Path]:
    machine = Machine()
    if machine.platform == "darwin":
        return [machine.home / "Library" / "Logs" / "Claude"]
    return _beside_config("claude-desktop", "logs")()


RECORDS: Mapping[str, Records] = {
    "claude-code": Records(
        lambda: [claude_code_folder() / "projects"], lambda path: path.suffix == ".jsonl", _claude_code
    ),
    "codex": Records(
        _beside_config("codex", "sessions", "archived_sessions"),
        lambda path: path.name.endswith((".jsonl", ".jsonl.zst")),
        _codex,
    ),
    "gemini": Records(
        _beside_config("gemini", "tmp"),
        lambda path: path.suffix in (".json", ".jsonl") and "chats" in path.parts[-3:-1],
        _gemini,
    ),
    "claude-desktop": Records(
        _desktop_logs, lambda path: bool(_DESKTOP_FILE.fullmatch(path.name)), _claude_desktop, "log"
    ),
}
