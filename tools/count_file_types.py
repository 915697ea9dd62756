"""count_file_types: how many files there are of each extension."""

from collections import Counter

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


class CountFileTypes(Arguments):
    path: str = "."
    recursive: bool = False


def count_file_types(arguments: CountFileTypes, context: Context) -> Result:
    counts: Counter[str] = Counter()
    total = 0
    with context.workspace.locate(arguments.path) as location:
        walk = TreeWalk(context.workspace, location, recursive=arguments.recursive, hidden=True)
        subfolders = 0
        for place, files, folders, others in walk.visits():
            total += len(files)
            subfolders += len(folders)
            extensions = map(_extension, files)
            counts.update(extensions if len(counts) < MAX_EXTENSIONS else filter(counts.__contains__, extensions))
            if others:
                walk.omissions.add(Reason.NOT_FILE, place.prefix, others)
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


def _extension(name: str) -> str:
    stem, _, extension = name.rpartition(".")
    return f".{extension.lower()}" if extension and stem.strip(".") else _NO_EXTENSION


TOOL = Tool(
    "count_file_types",
    "Count files by extension",
    CountFileTypes,
    count_file_types,
    READ_ONLY,
    paths=("path",),
    aliases=aliases.FOLDER,
)
