"""Shows the likeliest place for text that was not found. Applying a loose match could change the wrong line."""

import difflib
import heapq
import itertools
import re
import unicodedata
from collections import Counter

_UNDECODED = re.compile("[\ud800-\udfff]")
_EXCERPT_CHARACTERS = 1200
# Lines are compared by this much of their start. Past it, a line is searched as running text.
_LINE_CHARACTERS = 200
_SEARCHED_CHARACTERS = 8_000_000
_PIECE_CHARACTERS = 6
_MARGIN = 40
# Typographic characters, and what a model types for each.
_AS_TYPED = str.maketrans("‘’‚‛′“”„‟″«»‐‑‒–—−…", '\'\'\'\'\'"""""""------.')


def nearest(text: str, old: str) -> str:
    """A sentence, and the text as the file has it. The lines of both end in LF."""
    found = _in_long_line(text, old) or _by_lines(text, old)
    if not found:
        return "Nothing there is close to it. Read the file again."
    line, excerpt = found[0], found[1][:_EXCERPT_CHARACTERS]
    hint = " (mind tabs against spaces)" if ("\t" in excerpt) != ("\t" in old) else ""
    if any(ord(character) in _AS_TYPED for character in set(excerpt) ^ set(old)):
        hint = " (mind its quotes and dashes)"
    elif unseen := [c for c in excerpt if c not in old and c != " " and unicodedata.category(c) in ("Zs", "Cf")]:
        hint = f" (it holds the invisible character U+{ord(unseen[0]):04X})"
    if _UNDECODED.search(excerpt):
        hint, excerpt = " (leave its \ufffd bytes out of `old`)", _UNDECODED.sub("\ufffd", excerpt)
    return f"The nearest text{hint} is at line {line}:\n{excerpt}"


def _squeezed(line: str) -> str:
    return " ".join(line[: 2 * _LINE_CHARACTERS].split())[:_LINE_CHARACTERS].translate(_AS_TYPED)


def _by_lines(text: str, old: str) -> tuple[int, str] | None:
    wanted = [_squeezed(line) for line in old.split("\n")[:200]]
    lines = text.split("\n", 200_000)[:200_000]
    squeezed = [_squeezed(line) for line in lines]
    anchor = max(wanted, key=len)
    places = [at for at, line in enumerate(squeezed) if anchor and anchor in line][:200]
    if not places:
        # difflib is too slow for every line, so it gets those that share the most with the anchor.
        pieces = {anchor[at : at + 3] for at in range(0, min(len(anchor), 80), 2)}
        likely = heapq.nlargest(20, squeezed[:20_000], key=lambda line: sum(piece in line for piece in pieces))
        close = difflib.get_close_matches(anchor, likely, n=1, cutoff=0.4)
        places = [squeezed.index(line) for line in close if line]
    if not places:
        return None
    starts = [max(place - wanted.index(anchor), 0) for place in places]
    start = max(starts, key=lambda at: sum(a == b for a, b in zip(wanted, squeezed[at : at + 200], strict=False)))
    return start + 1, "\n".join(lines[start : start + old.rstrip("\n").count("\n") + 1])


def _in_long_line(text: str, old: str) -> tuple[int, str] | None:
    """For a paragraph on one line, or minified code. Each piece of `old` votes for where the whole would start."""
    searched, sought = (part.translate(_AS_TYPED) for part in (text[:_SEARCHED_CHARACTERS], old[:_EXCERPT_CHARACTERS]))
    size = min(_PIECE_CHARACTERS, len(sought))
    offsets = range(0, len(sought) - size + 1, len(sought) // 40 + 1)
    votes: Counter[int] = Counter()
    for offset in offsets:
        matches = re.finditer(re.escape(sought[offset : offset + size]), searched)
        votes.update(match.start() - offset for match in itertools.islice(matches, 2000))
    if not votes:
        return None
    # A missing or added character shifts the pieces after it, so near votes count together.
    scores = {at: sum(votes[near] for near in range(at - 4, at + 5)) for at, _ in votes.most_common(50)}
    start = max(scores, key=scores.__getitem__)
    if scores[start] < len(offsets) / 3:
        return None
    start = max(start, 0)
    end = start + len(sought)
    first, last = text.rfind("\n", 0, start) + 1, text.find("\n", end) % (len(text) + 1)
    if max(map(len, text[first:last].split("\n"))) <= _LINE_CHARACTERS:
        return None
    return text.count("\n", 0, first) + 1, text[max(first, start - _MARGIN) : min(last, end + _MARGIN)]
