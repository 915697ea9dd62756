"""A paragraph's runs as one text, with marks for the formatting that changes what the words say.

Every format's reader ends here, so that a power or a tracked change reads the same in all of them.
"""

import functools
import re
from itertools import groupby

from tools.documents.worker.office.symbols import private_in_font

# A run's marks are the sum of these.
RAISED, LOWERED, STRUCK, PLACEHOLDER, HIDDEN, INSERTED, DELETED = (1 << bit for bit in range(7))
Run = tuple[str, int]

TRACKED = (
    "It has tracked changes that nobody has accepted, shown as [proposed insertion: …] and [proposed deletion: …]."
)

# The editor puts numbered anchors in the text, to learn where each character came from. They are made of code points
# that Unicode keeps out of documents.
ANCHOR = re.compile("\ufdd0(\\d+)\ufdd1")

# From the outermost to the innermost.
_BRACKETS = (
    (INSERTED, "[proposed insertion: ", "]"),
    (DELETED, "[proposed deletion: ", "]"),
    (HIDDEN, "[hidden: ", "]"),
    (PLACEHOLDER, "[placeholder: ", "]"),
    (STRUCK, "~~", "~~"),
)
_ONE_TERM = re.compile(r"[-+−–]?\d+(?:[.,]\d+)*[-+−]?|[^\W\d_]+|\S")
_SAME_WHEN_RAISED = re.compile(r"[®™©°º′″*†‡'’.,;:]+|\[.*\]")
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "er", "re", "ère", "ème")


def anchor(number: int) -> str:
    return f"\ufdd0{number}\ufdd1"


def without_anchors(text: str) -> str:
    return ANCHOR.sub("", text) if "\ufdd0" in text else text


def joined(runs: list[Run]) -> str:
    if len(runs) == 1 and not runs[0][1]:
        text = runs[0][0]
    else:
        present = 0
        for _, marks in runs:
            present |= marks
        text = _bracketed(runs, present) if present else "".join([text for text, _ in runs])
    if text.isascii():
        return text
    # A symbol whose font is not known would otherwise be an invisible character.
    return private_in_font(text, "").replace("\xa0", " ").replace("\xad", "").replace("\u2011", "-")


def _has(marks: int, run: Run) -> int:
    return run[1] & marks


def _bracketed(runs: list[Run], present: int) -> str:
    for mark, start, end in _BRACKETS:
        if present & mark:
            groups = groupby((run for run in runs if run[0]), functools.partial(_has, mark))
            texts = [(_bracketed(list(group), present & ~mark), is_marked) for is_marked, group in groups]
            # A space matters only as a tracked change, which joins or parts two words.
            return "".join(
                f"{start}{text}{end}" if is_marked and (text.strip() or mark >= INSERTED) else text
                for text, is_marked in texts
            )
    return _with_scripts(runs)


def _with_scripts(runs: list[Run]) -> str:
    groups = groupby((run for run in runs if run[0]), functools.partial(_has, RAISED | LOWERED))
    texts = [("".join([text for text, _ in group]), level) for level, group in groups]
    line = ""
    for at, (text, level) in enumerate(texts):
        core = text.strip()
        words = without_anchors(core)
        is_ordinal = level == RAISED and words in _ORDINAL_ENDINGS and line[-1:].isdigit()
        if not level or not core or is_ordinal or _SAME_WHEN_RAISED.fullmatch(words):
            line += text
            continue
        before, _, after = text.partition(core)
        following = after or (without_anchors(texts[at + 1][0]) if at + 1 < len(texts) else "")
        # Brackets show where it ends, if the next character could pass for a part of it.
        runs_on = re.match(r"[.,]?\d" if words[-1].isdigit() else r"\w", following)
        core = core if _ONE_TERM.fullmatch(words) and not runs_on else f"({core})"
        line += f"{before}{'^' if level & RAISED else '_'}{core}{after}"
    return line


def linked(text: str, address: str) -> str:
    words = without_anchors(text).strip()
    return text if not words or address in (words, f"mailto:{words}", "") else f"[{text}]({address})"


def as_link(runs: list[Run], start: int, address: str) -> None:
    """Makes a link of the runs from `start` on."""
    words = without_anchors("".join([text for text, _ in runs[start:]]))
    if linked(words, address) != words:
        outer = ~(RAISED | LOWERED)
        runs.insert(start, ("[", runs[start][1] & outer))
        runs.append((f"]({address})", runs[-1][1] & outer))


def box(is_checked: bool) -> str:
    return "☒" if is_checked else "☐"
