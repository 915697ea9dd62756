"""Cutting long results, and keeping them to be paged and searched."""

import json
import re
import secrets
from typing import Any

from tools.base.errors import ToolError
from tools.base.limits import MIB
from tools.base.wording import clipped

LIMIT_BYTES = 8 * 1024
# Leaves room for the notice.
_PAGE_BYTES = 7_800
_KEPT_CHARACTERS = 64 * MIB
_CONTEXT_LINES = 2
_LINE_REACH = 120

ToolResult = dict[str, Any]
Block = dict[str, Any]


def text_result(*texts: str, failed: bool = False) -> ToolResult:
    return {"content": [{"type": "text", "text": text} for text in texts if text], "isError": failed}


def characters_in(result: ToolResult) -> int:
    texts = sum(len(_text_of(block) or "") for block in result["content"])
    return texts or len(json.dumps(result["structuredContent"]) if "structuredContent" in result else "")


class Results:
    def __init__(self) -> None:
        # The least recently used comes first.
        self._kept: dict[str, str] = {}

    def fit(self, result: ToolResult, *notices: str) -> ToolResult:
        """`result` with its text cut to the limit, and `notices` after it. Images and other blocks stay whole."""
        blocks, structured = result["content"], result.get("structuredContent")
        texts = [text for block in blocks if (text := _text_of(block)) is not None]
        data = "" if structured is None else json.dumps(structured, ensure_ascii=False)
        if not any(notices) and max(sum(len(text.encode()) for text in texts), len(data.encode())) <= LIMIT_BYTES:
            return result
        # Some clients show only the structured content when there is any, and would miss the cut and the notices.
        if data and not _repeats(structured, texts):
            texts.append(data)
            blocks = [*blocks, {"type": "text", "text": data}]
        if sum(len(text.encode()) for text in texts) > LIMIT_BYTES:
            others = [block for block in blocks if _text_of(block) is None]
            blocks = [*others, *self.page(self._keep("\n".join(texts)), 0)["content"]]
        rest = {key: value for key, value in result.items() if key != "structuredContent"}
        return rest | {"content": [*blocks, *text_result(*notices)["content"]]}

    def page(self, result_id: str, offset: int) -> ToolResult:
        text = self._recall(result_id, offset)
        page = clipped(text[offset : offset + _PAGE_BYTES], _PAGE_BYTES)
        if (end := offset + len(page)) == len(text):
            return text_result(page)
        return text_result(
            page,
            f"[Cut at character {end} of {len(text)}. For more, call read_result with id={result_id} offset={end} "
            "or search it with text.]",
        )

    def search(self, result_id: str, offset: int, needle: str) -> ToolResult:
        """Each match with the lines around it. Passages that touch are joined."""
        text = self._recall(result_id, offset)
        passages: list[str] = []
        room, shown_until = _PAGE_BYTES, -1
        for found in re.compile(re.escape(needle), re.IGNORECASE).finditer(text, offset):
            start, end = _surroundings(text, found.start(), found.end())
            is_joined = start <= shown_until
            addition = text[shown_until:end] if is_joined else f"\noffset {start}: {text[start:end]}"
            addition = clipped(addition, _PAGE_BYTES)
            if (room := room - len(addition.encode())) < 0:
                more = f"[More matches follow. Search again with id={result_id} offset={found.start()} and this text.]"
                return text_result("".join(passages)[1:], more)
            passages.append(addition)
            shown_until = max(shown_until, end)
        return text_result("".join(passages)[1:] or "No match. The text is matched literally, in any letter case.")

    def _keep(self, text: str) -> str:
        size = len(text) + sum(map(len, self._kept.values()))
        while self._kept and size > _KEPT_CHARACTERS:
            size -= len(self._kept.pop(next(iter(self._kept))))
        # Random, so that an id from before a restart finds nothing instead of another result.
        result_id = f"r{secrets.token_hex(4)}"
        self._kept[result_id] = text
        return result_id

    def _recall(self, result_id: str, offset: int) -> str:
        if result_id not in self._kept:
            raise ToolError("No result is kept under that id. Check it against the notice, or make the call again.")
        text = self._kept[result_id] = self._kept.pop(result_id)
        if not 0 <= offset < len(text):
            raise ToolError(f"offset must be from 0 to {len(text) - 1}.")
        return text


def _surroundings(text: str, start: int, end: int) -> tuple[int, int]:
    """Widens a match by whole lines. It stops inside a long line, since a JSON result is often a single one."""
    for _ in range(_CONTEXT_LINES + 1):
        limit = max(0, start - _LINE_REACH)
        if (start := text.rfind("\n", limit, start)) < 0:
            start = limit
            break
    else:
        start += 1
    for _ in range(_CONTEXT_LINES + 1):
        limit = min(len(text), end + _LINE_REACH)
        if not (end := text.find("\n", end, limit) + 1):
            return start, limit
    return start, end - 1


def _text_of(block: Block) -> str | None:
    if block["type"] == "resource" and "text" in block["resource"]:
        return f"{block['resource']['uri']}\n{block['resource']['text']}"
    return block["text"] if block["type"] == "text" else None


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the text already holds the structured content, which SDKs often wrap in an object of one member."""
    values = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    parsed = [_parsed(text) for text in texts]
    return any(value in (texts, parsed) or value in texts or value in parsed for value in values)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
