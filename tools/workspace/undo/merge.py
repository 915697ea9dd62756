"""Takes one change out of a text file that has been edited since: a three-way merge of lines."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tools.base.encoding import Encoding, encoding_of, is_binary, is_plain_ascii, line_end_of
from tools.base.hunks import replacements, split_lines
from tools.base.limits import WHOLE_FILE_BYTES
from tools.base.wording import readable, shortened
from tools.workspace.changes import repositories
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.contents import DamagedError
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.versions import BY_COMMAND, Step, Version

T = TypeVar("T")

_OVERLAPS_SHOWN, _LINES_SHOWN, _CHARACTERS_SHOWN = 3, 6, 160
_LONE_LINE_FEED = re.compile(r"(?<!\r)\n")


class Overlap(NamedTuple):
    """Lines that both the change and a later edit touched."""

    # Where they start in the file as it is now, counted from 1.
    line: int
    now: list[str]
    # What the undo would put there.
    restored: list[str]


class _Edit(NamedTuple):
    """The lines from `start` to `end` of the text that the change left are replaced by `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]
    is_later: bool


def merge_file(history: History, disk: Disk, real_path: str, step: Step, now: Version) -> Version | str:
    """The version that has the later edits and not the step. Otherwise the overlapping lines, to show, or ""."""
    _, before, after, _ = step
    if not (before and after) or repositories.git_folder_of(step.path):
        return ""
    if not all(one.is_file and not one.is_opaque and one.size <= WHOLE_FILE_BYTES for one in (before, after, now)):
        return ""
    if not (history.has_content(before.digest) and history.has_content(after.digest)):
        return ""
    with contextlib.suppress(DamagedError):
        old, new = (history.contents.read(one.digest or b"") for one in (before, after))
        if not is_binary(new) and (saved := disk.save(real_path, now)) and saved.digest:
            merged = merge(old, new, current := history.contents.read(saved.digest))
            if not isinstance(merged, bytes):
                return _shown(merged)
            if merged == current:
                return saved
            history.contents.add(staged := history.contents.stage(merged))
            return Version(now.mode, len(merged), flags=(before.flags | now.flags) & BY_COMMAND, digest=staged.digest)
    return ""


def merge(before: bytes, after: bytes, now: bytes) -> bytes | list[Overlap]:
    """`now` without the change from `before` to `after`, or the overlaps. There are none if it is not text.

    The encoding, the line ends and the last line's end are merged apart from the lines, as editors change them.
    """
    versions = (before, after, now)
    if any(map(is_binary, versions)):
        return []
    try:
        texts, encoding = _decode(versions)
        texts, line_end = _unify_line_ends(texts)
        are_open = [bool(text) and not text.endswith("\n") for text in texts]
        old, base, current = (split_lines(text + "\n" * is_open) for text, is_open in zip(texts, are_open, strict=True))
        lines, overlaps = _merge_lines(old, base, current)
        if overlaps:
            return overlaps
        text = "".join(lines)
        if are_open[2] if current[-1:] != base[-1:] else _choose(are_open):
            text = text.removesuffix("\n")
        return encoding.bom + text.replace("\n", line_end).encode(encoding.codec, encoding.lossless)
    except UnicodeError:
        return []


def _choose(values: Sequence[T]) -> T:
    """Of a property before the change, after it and now: the one from before, unless a later edit has set it."""
    before, after, now = values
    return before if now == after else now


def _decode(versions: Sequence[bytes]) -> tuple[list[str], Encoding]:
    """The texts, and the encoding for the result. ASCII fits any encoding, so it has no say."""
    found = [None if is_plain_ascii(data) else encoding_of(data) for data in versions]
    guesses = [one for one in found if one and one.is_guess]
    # The detector may guess differently for each version. Unless one is Unicode, the bytes can stand for themselves.
    legacy = guesses[-1] if any(one and not one.is_guess for one in found) and guesses else Encoding("latin-1")
    found = [legacy if one and one.is_guess else one for one in found]
    texts = []
    for data, encoding in zip(versions, (one or Encoding() for one in found), strict=True):
        texts.append(encoding.decode(data, encoding.lossless))
        if encoding.bom + texts[-1].encode(encoding.codec, encoding.lossless) != data:
            raise UnicodeError("the text would not be saved as the same bytes")
    narrow = (Encoding(one.codec) for one in reversed(found) if one and one.unit == 1)
    return texts, _choose(found) or next(narrow, Encoding())


def _unify_line_ends(texts: list[str]) -> tuple[list[str], str]:
    """The texts with LF, and the line end for the result. If a text mixes them, each line keeps its own."""
    if any("\r\n" in text and _LONE_LINE_FEED.search(text) for text in texts):
        return texts, "\n"
    ends = [line_end_of(text) if "\n" in text or "\r" in text else None for text in texts]
    unified = [text.replace(end or "\n", "\n") for text, end in zip(texts, ends, strict=True)]
    return unified, _choose(ends) or ends[2] or ends[0] or "\n"


def _merge_lines(old: list[str], base: list[str], current: list[str]) -> tuple[list[str], list[Overlap]]:
    edits = sorted(
        _Edit(start, end, tuple(side[first:last]), side is current)
        for side in (old, current)
        for start, end, first, last in replacements(base, side)
    )
    groups: list[list[_Edit]] = []
    reach = 0
    for edit in edits:
        # Edits of neighbouring lines do not overlap. Two insertions at one place do, since their order is unknown.
        if groups and (edit.start < reach or edit[:2] == groups[-1][-1][:2]):
            groups[-1].append(edit)
        else:
            groups.append([edit])
        reach = max(reach, edit.end)
    merged, overlaps, at, shift = list[str](), list[Overlap](), 0, 0
    for group in groups:
        start, end = group[0].start, max(edit.end for edit in group)
        restored, later = (_edited(base, start, end, group, is_later) for is_later in (False, True))
        if len(group) > 1 and restored != later:
            overlaps.append(Overlap(start + shift + 1, later, restored))
        merged += base[at:start] + (later if group[0].is_later else restored)
        at, shift = end, shift + len(later) - (end - start)
    return merged + base[at:], overlaps


def _edited(base: list[str], start: int, end: int, edits: list[_Edit], is_later: bool) -> list[str]:
    lines = []
    for edit in edits:
        if edit.is_later == is_later:
            lines += [*base[start : edit.start], *edit.lines]
            start = edit.end
    return lines + base[start:end]


def _shown(overlaps: list[Overlap]) -> str:
    shown = []
    for overlap in overlaps[:_OVERLAPS_SHOWN]:
        shown.append(f"at line {overlap.line}:")
        for label, lines in (("now:    ", overlap.now), ("before: ", overlap.restored)):
            texts = [line.rstrip("\r\n") for line in lines[:_LINES_SHOWN]] or ["(no lines)"]
            texts = [readable(shortened(text, _CHARACTERS_SHOWN)) for text in texts]
            more = [f"… and {len(lines) - _LINES_SHOWN:,} more"] if len(lines) > _LINES_SHOWN else []
            shown += [f"  {label}{text}" for text in texts + more]
    if len(overlaps) > _OVERLAPS_SHOWN:
        shown.append(f"and at {len(overlaps) - _OVERLAPS_SHOWN:,} more")
    return "\n".join(shown)
