"""count_file_types: how many files there are of each extension."""

import re
from collections import Counter
from collections.abc import Iterator

from tools import aliases
from tools.base.result import Result
from tools.base.wording import counted, readable
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.walking.listing import TEXT_BYTES, fitting, sentences
from tools.workspace.walking.omissions import Reason
from tools.workspace.walking.walk import TreeWalk

_NO_EXTENSION = "(no extension)"
# Numbered logs and backups can give every file an extension of its own.
MAX_EXTENSIONS = 100_000
_BATCH_NAMES = 5000
# In names that each end with "/". The dots that a name starts with begin no extension.
_EXTENSION = re.compile(r"\.(?<=[^./]\.)\.*+([^./]++)/")


class CountFileTypes(Arguments):
    path: str = "."
    recursive: bool = False


def count_file_types(arguments: CountFileTypes, context: Context) -> Result:
    counts: Counter[str] = Counter()
    total = total_with_extension = subfolders = 0
    with context.workspace.locate(arguments.path) as location:
        walk = TreeWalk(context.workspace, location, recursive=arguments.recursive, hidden=True)
        for names, folders in _in_batches(walk):
            total, subfolders = total + len(names), subfolders + folders
            has_room = len(counts) < MAX_EXTENSIONS
            for found, count in Counter(_EXTENSION.findall("/".join([*names, ""]))).items():
                total_with_extension += count
                if (extension := f".{found.lower()}") in counts or has_room:
                    counts[extension] += count
    if total > total_with_extension:
        counts[_NO_EXTENSION] = total - total_with_extension
    ranked = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    rows = fitting((f"{readable(extension)} {count}" for extension, count in ranked), TEXT_BYTES)
    rest = total - sum(count for _, count in ranked[: len(rows)])
    notice = sentences(
        f"The total includes {counted(rest, 'file')} of extensions not shown. Narrow path." if rest else "",
        f"Set recursive to count in {counted(subfolders, 'subfolder')}."
        if subfolders and not arguments.recursive
        else "",
        walk.stop_notice,
        walk.omissions.sentence(in_full=not total),
    )
    return Result("\n".join([*rows, f"total {total}"]), notice)


def _in_batches(walk: TreeWalk) -> Iterator[tuple[list[str], int]]:
    """The files of many folders, which are quicker to count together, and how many folders are beside them."""
    names, subfolders = [], 0
    for folder, files, folders, others, _ in walk.visits():
        names += files
        subfolders += len(folders)
        if others:
            walk.omissions.add(Reason.NOT_FILE, walk.prefix(folder), others)
        if len(names) > _BATCH_NAMES:
            yield names, subfolders
            names, subfolders = [], 0
    yield names, subfolders


TOOL = Tool(
    "count_file_types",
    "Count by extension",
    CountFileTypes,
    count_file_types,
    READ_ONLY,
    paths=("path",),
    aliases=aliases.FOLDER,
)
