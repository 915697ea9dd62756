"""search_files: files by name, or lines by content."""

import re

from pydantic import Field

from tools.base.errors import ToolError
from tools.base.result import Result
from tools.base.wording import counted, readable
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.walking.listing import MAX_LINES, TEXT_BYTES, fitting, list_walk, sentences
from tools.workspace.walking.omissions import SURPRISES
from tools.workspace.walking.walk import TreeWalk

_MEANT_LITERALLY = re.compile(r"(?<!\\)(?:\((?!\?)|[\[+]|\$.)")


class SearchFiles(Arguments):
    pattern: str | None = None
    text: str | None = None
    path: str = "."
    max_results: int = Field(50, ge=1)
    include_hidden: bool = False


def search_files(arguments: SearchFiles, context: Context) -> Result:
    if arguments.pattern is None and arguments.text is None:
        raise ToolError("Give pattern (a glob for file names, such as *.py), text (a regex for lines), or both.")
    workspace, most = context.workspace, min(arguments.max_results, MAX_LINES)
    with workspace.locate(arguments.path) as location:
        walk = TreeWalk(workspace, location, recursive=True, hidden=arguments.include_hidden, pattern=arguments.pattern)
        if arguments.text is None:
            return _find_names(walk, most)
        return _find_lines(walk, arguments.text, arguments.pattern, most)


def _find_names(walk: TreeWalk, most: int) -> Result:
    listing = list_walk(walk, walk.start.prefix, most)
    if listing.more:
        extent = f"{listing.more} more not shown. {_way_to_more(listing.shown, most)}"
    else:
        extent = "" if listing.shown or walk.timed_out else "No file matches the pattern."
    return Result(listing.text, sentences(extent, walk.stop_notice, _left_out(walk, listing.shown)))


def _find_lines(walk: TreeWalk, text: str, pattern: str | None, most: int) -> Result:
    from tools.workspace.search.text_search import TextSearch

    # One hit more than is shown tells whether there are more.
    search = TextSearch(walk, text, most + 1)
    search.run()
    hits, literal = search.matcher.hits, search.matcher.literal
    lines = fitting((f"{readable(path)}:{line}:{found}" for path, line, found in hits[:most]), TEXT_BYTES)
    if len(lines) < len(hits):
        extent = f"More lines match. {_way_to_more(len(lines), most)}"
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
    return Result("\n".join(lines), sentences(plain, extent, late, _left_out(walk, len(lines))))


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


def _left_out(walk: TreeWalk, shown: int) -> str:
    return walk.omissions.sentence(SURPRISES) if shown else walk.omissions.sentence(in_full=True)


TOOL = Tool(
    "search_files",
    "Find files by glob pattern (*.py: any depth) and/or lines by regex text. Skips gitignored",
    SearchFiles,
    search_files,
    READ_ONLY,
    paths=("path",),
    logged=("pattern",),
)
