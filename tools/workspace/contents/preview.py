"""The difference between two versions of a text file, as a person is shown it. Nothing is left out."""

from typing import NamedTuple

from tools.base import hunks
from tools.base.encoding import Encoding, encoding_of

# The tools whose confirmation holds a diff. The others' is plain text, whose lines may also start with + or -.
DIFF_TOOLS = ("edit_file", "write_file", "undo")


class TextDiff(NamedTuple):
    # A unified diff with no header and no line ends.
    lines: list[str]
    # The changes that lines do not show, each as a clause.
    notes: list[str]


def compare(old: bytes, new: bytes) -> TextDiff:
    encodings = [encoding_of(data) for data in (old, new)]
    before, after = (encoding.decode(data) for encoding, data in zip(encodings, (old, new), strict=True))
    lines = [line[:-1] for line in hunks.hunks(_lines(before), _lines(after))]
    notes = []
    if old and new:
        notes += _changed_line_ends(before, after, always=not lines)
        notes += _changed_encoding(*encodings, is_ascii=before.isascii() or after.isascii())
    if not (lines or notes) and old != new:
        notes.append("the text is the same, in other bytes")
    return TextDiff(lines, notes)


def whole_diff(old: bytes, new: bytes) -> str:
    lines, notes = compare(old, new)
    return "\n".join([*lines, *(f"[{note}]" for note in notes)]) or "[no change]"


def _lines(text: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return hunks.split_lines(text if not text or text.endswith("\n") else f"{text}\n")


def _changed_encoding(old: Encoding, new: Encoding, *, is_ascii: bool) -> list[str]:
    # ASCII text fits every one-byte encoding, and two guesses may differ for one and the same encoding.
    is_doubtful = old.unit == new.unit and (is_ascii or (old.is_guess and new.is_guess))
    if old.codec != new.codec and not is_doubtful:
        return [f"the encoding changes from {old.codec} to {new.codec}"]
    if bool(old.bom) != bool(new.bom):
        return [f"the byte order mark is {'removed' if old.bom else 'added'}"]
    return []


def _changed_line_ends(old: str, new: str, *, always: bool) -> list[str]:
    before, after = _line_ends(old), _line_ends(new)
    notes = []
    ends_line = [text.endswith(("\n", "\r")) for text in (old, new)]
    if ends_line[0] != ends_line[1]:
        notes.append(f"the line end at the end of the file is {'removed' if ends_line[0] else 'added'}")
    # Adding or removing lines moves the counts one way only.
    shifts = [after[kind] - before[kind] for kind in before]
    has_new_kind = any(before.values()) and any(after[kind] and not before[kind] for kind in before)
    if has_new_kind or min(shifts) < 0 < max(shifts) or (always and not notes and old != new):
        notes.append(f"line ends change from {_counts(before)} to {_counts(after)}")
    return notes


def _line_ends(text: str) -> dict[str, int]:
    both = text.count("\r\n")
    return {"CRLF": both, "LF": text.count("\n") - both, "CR": text.count("\r") - both}


def _counts(ends: dict[str, int]) -> str:
    return " and ".join(f"{count:,} {kind}" for kind, count in ends.items() if count)
