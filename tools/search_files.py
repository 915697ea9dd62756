"""search_files: files by name, or lines by content."""

import re
from typing import TYPE_CHECKING

from pydantic import Field

from tools import aliases
from tools.base.encoding import codec_named
from tools.base.errors import ToolError
from tools.base.result import Result
from tools.base.wording import counted, readable
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.search.index.index import Index
from tools.workspace.sources import descend, locate_outer, open_source
from tools.workspace.walking.listing import MAX_LINES, TEXT_BYTES, fitting, list_walk, sentences
from tools.workspace.walking.omissions import SURPRISES
from tools.workspace.walking.walk import TreeWalk

if TYPE_CHECKING:
    from tools.workspace.search.matcher import Hit

_MAX_CONTEXT_LINES = 100
_MEANT_LITERALLY = re.compile(r"(?<!\\)(?:\((?!\?)|[\[+]|\$.)")


class SearchFiles(Arguments):
    pattern: str | None = None
    text: str | None = None
    path: str = "."
    max_results: int = Field(50, ge=1)
    include_hidden: bool = False
    context: int = Field(0, ge=0)
    # Not in the schema: a notice names it where it is of use.
    encoding: str | None = None


def search_files(arguments: SearchFiles, context: Context) -> Result:
    if arguments.pattern is None and arguments.text is None:
        raise ToolError("Give pattern (a glob for file names, such as *.py), text (a regex for lines), or both.")
    workspace, most = context.workspace, min(arguments.max_results, MAX_LINES)
    with locate_outer(workspace, arguments.path) as (location, inner):
        if inner:
            # A wrong path is an error here, and not a search of nothing.
            with open_source(location) as archive:
                descend(workspace, archive, inner)
        walk = TreeWalk(workspace, location, recursive=True, hidden=arguments.include_hidden, pattern=arguments.pattern)
        if arguments.text is None:
            return _find_names(walk, most)
        return _find_lines(walk, context.search_index, arguments.text, arguments, inner, most)


def _find_names(walk: TreeWalk, most: int) -> Result:
    listing = list_walk(walk, walk.prefix(walk.start), most)
    if listing.more:
        extent = f"{listing.more} more not shown. {_way_to_more(listing.shown, most)}"
    else:
        extent = "" if listing.shown or walk.timed_out else "No file matches the pattern."
    left_out = walk.omissions.sentence(SURPRISES) if listing.shown else walk.omissions.sentence(in_full=True)
    return Result(listing.text, sentences(extent, walk.stop_notice, left_out))


def _find_lines(walk: TreeWalk, index: Index, text: str, arguments: SearchFiles, inner: str, most: int) -> Result:
    from tools.workspace.search.text_search import TextSearch

    pattern, named = arguments.pattern, arguments.encoding and codec_named(arguments.encoding)
    # One hit more than is shown tells whether there are more.
    search = TextSearch(walk, text, most + 1, min(arguments.context, _MAX_CONTEXT_LINES), named)
    search.run(index, inner)
    hits, literal = search.matcher.hits, search.matcher.literal
    lines, shown = _written(hits[:most])
    if shown < len(hits):
        extent = f"More lines match. {_way_to_more(shown, most)}"
    elif lines:
        extent = ""
    elif search.unsearched or walk.timed_out:
        extent = "No line matched so far."
    elif search.files:
        extent = _no_line(search.files, text, pattern, literal)
    else:
        extent = "No file matches the pattern." if pattern else "There is no file to search."
    late = walk.stop_notice
    if search.unsearched:
        number = ("at least " if walk.timed_out else "") + counted(search.unsearched, "file")
        late = f"Stopped at the limit of {walk.seconds:g} s, with no time for {number}. Narrow path or pattern."
    plain = "The text is not a valid regex, so it was searched as plain text." if literal else ""
    guessed = ""
    if search.decoder.guessed and not text.isascii():
        guessed = (
            f"The encoding of {counted(len(search.decoder.guessed), 'file')} was guessed, which can hide a match. "
            "Pass encoding=NAME (utf-8, cp1252, …) to name it."
        )
    return Result("\n".join(lines), sentences(plain, extent, late, walk.omissions.sentence(in_full=not lines), guessed))


def _written(hits: "list[Hit]") -> tuple[list[str], int]:
    """The lines that fit, as grep prints them, and how many of them are hits."""
    rows: dict[tuple[str, int], tuple[str, str]] = {}
    for path, line, found, context in hits:
        for number, text in sorted(context.items()):
            rows.setdefault((path, number), ("-", text))
        rows[path, line] = (":", found)
    lines, are_hits, last = [], [], None
    for (path, number), (mark, text) in rows.items():
        gap = "--\n" if hits[0].context and last not in (None, (path, number - 1)) else ""
        lines.append(f"{gap}{readable(path)}{mark}{number}{mark}{text}")
        are_hits.append(mark == ":")
        last = (path, number)
    kept = fitting(lines, TEXT_BYTES)
    shown = sum(are_hits[: len(kept)])
    if hits and not shown:
        # Its context alone would fill the result.
        return _written([hit._replace(context={}) for hit in hits]) if hits[0].context else ([], 0)
    return kept, shown


def _no_line(files: int, text: str, pattern: str | None, literal: bool) -> str:
    said = (
        f"{counted(files, 'file')} matched, but no line did."
        if pattern
        else f"No line matches in {counted(files, 'file')}."
    )
    if literal:
        return said
    if "\\n" in text:
        return f"{said} A match cannot span lines."
    if _MEANT_LITERALLY.search(text):
        return f"{said} The text is a regex: escape ( [ + $ with \\ to match them."
    return said if "(?i" in text or text.lower() == text.upper() else f"{said} Start text with (?i) to ignore case."


def _way_to_more(shown: int, most: int) -> str:
    return "Narrow the search or raise max_results." if shown == most else "Narrow the search."


TOOL = Tool(
    "search_files",
    "Find files by glob pattern (*.py: any depth) and/or lines by regex text. Skips gitignored",
    SearchFiles,
    search_files,
    READ_ONLY,
    paths=("path",),
    logged=("pattern",),
    aliases=aliases.SEARCH,
    unlisted=("encoding",),
    prepare=lambda context: context.search_index.start(),
)
