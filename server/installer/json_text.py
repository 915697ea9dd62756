"""Changing one member of a JSON text, and no other character of it."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from token_budget.client_configs import as_strict, comments_in, without_comments

_SPACE = re.compile(r"[ \t\r\n]*")
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def with_member(text: str, keys: Sequence[str], value: object, line_end: str) -> str:
    """`text`, a JSON object, with `value` at the path `keys`. None removes what is there, except its comments."""
    strict = as_strict(text)
    indent = found[1] if (found := _FIRST_INDENT.search(text)) else "  "

    def line(depth: int) -> str:
        return line_end + indent * depth

    def written(value: object, depth: int) -> str:
        return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line(depth))

    opening = _skip_space(strict, 0)
    for depth, key in enumerate(keys, 1):
        members, closing = _members(strict, opening)
        # Of two members with one key, parsers keep the last.
        member = next((member for member in reversed(members) if member.key == key), None)
        if member is None or depth == len(keys) or text[member.value_start] != "{":
            break
        opening = member.value_start
    if value is None:
        return _without(text, members, member, line(depth)) if member and depth == len(keys) else text
    for inner in reversed(keys[depth:]):
        value = {inner: value}
    if member:
        return text[: member.value_start] + written(value, depth) + text[member.end :]
    added = f"{line(depth)}{written(key, depth)}: {written(value, depth)}"
    if members:
        return f"{text[: members[-1].end]},{added}{text[members[-1].end :]}"
    comments = text[opening + 1 : closing].rstrip()
    return text[: opening + 1] + comments + added + line(depth - 1) + text[closing:]


def _without(text: str, members: list[_Member], member: _Member, new_line: str) -> str:
    bare = without_comments(text)
    before, after = text[: member.start], text[member.end :]
    # One comma goes with the member: the one after it, or for the last member the one before it.
    if bare[comma := _skip_space(bare, member.end)] == ",":
        after = text[member.end : comma] + text[comma + 1 :]
    elif len(members) > 1:
        comma = bare.rindex(",", 0, member.start)
        before = text[:comma] + text[comma + 1 : member.start]
    if comments := list(comments_in(text[member.start : member.end])):
        before += new_line.join(comments)
    before = before.rstrip()
    if without_comments(before).endswith(" "):
        # What follows a comment must not end up on its line.
        return before + (after if after.startswith(("\r", "\n")) else new_line + after)
    return before + (after.lstrip() if after.lstrip().startswith("}") and len(members) == 1 else after)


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
