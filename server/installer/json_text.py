"""Changing one member of a JSON text, and no other character of it."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

_SPACE = re.compile(r"[ \t\r\n]*")
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def with_member(text: str, keys: Sequence[str], value: object, line_end: str) -> str:
    """`text`, a strict JSON object, with `value` at the path `keys`. None removes what is there."""
    indent = found[1] if (found := _FIRST_INDENT.search(text)) else "  "

    def line(depth: int) -> str:
        return line_end + indent * depth

    def written(value: object, depth: int) -> str:
        return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line(depth))

    opening = _skip_space(text, 0)
    for depth, key in enumerate(keys, 1):
        members, closing = _members(text, opening)
        # Of two members with one key, parsers keep the last.
        member = next((member for member in reversed(members) if member.key == key), None)
        if member is None or depth == len(keys) or text[member.value_start] != "{":
            break
        opening = member.value_start
    if value is None:
        return _without(text, members, member, opening, closing) if member and depth == len(keys) else text
    for inner in reversed(keys[depth:]):
        value = {inner: value}
    if member:
        return text[: member.value_start] + written(value, depth) + text[member.end :]
    added = f"{line(depth)}{written(key, depth)}: {written(value, depth)}"
    if members:
        return f"{text[: members[-1].end]},{added}{text[members[-1].end :]}"
    return text[: opening + 1] + added + line(depth - 1) + text[closing:]


def _without(text: str, members: list[_Member], member: _Member, opening: int, closing: int) -> str:
    position = members.index(member)
    if position:
        return text[: members[position - 1].end] + text[member.end :]
    if len(members) > 1:
        return text[: member.start] + text[members[1].start :]
    return text[: opening + 1] + text[closing:]


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object that opens at `opening`, and where it closes."""
    decode, members = json.JSONDecoder().raw_decode, []
    position = _skip_space(text, opening + 1)
    while text[position] != "}":
        key, key_end = decode(text, position)
        value_start = _skip_space(text, text.index(":", key_end) + 1)
        _, end = decode(text, value_start)
        members.append(_Member(key, position, value_start, end))
        position = _skip_space(text, end)
        if text[position] == ",":
            position = _skip_space(text, position + 1)
    return members, position


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()
