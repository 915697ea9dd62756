"""list_files: the names and sizes in a folder, or in all folders below it."""

from tools import aliases
from tools.base.limits import KIB
from tools.base.result import Result
from tools.base.wording import clipped
from tools.tool import READ_ONLY, Arguments, Context, Tool
from tools.workspace.walking.listing import list_by_date, list_walk, sentences
from tools.workspace.walking.walk import TreeWalk
from tools.workspace.workspace import Workspace


class ListFiles(Arguments):
    path: str | None = None
    recursive: bool = False
    include_hidden: bool = False
    by_date: bool = False


def list_files(arguments: ListFiles, context: Context) -> Result:
    workspace = context.workspace
    other_folders = _other_folders(workspace) if arguments.path in (None, ".") else ""
    with workspace.locate(arguments.path or ".") as location:
        walk = TreeWalk(workspace, location, recursive=arguments.recursive, hidden=arguments.include_hidden)
        listing = (list_by_date if arguments.by_date else list_walk)(walk, reserved=len(other_folders.encode()))
    left_out = walk.omissions.sentence(in_full=not listing.shown)
    if listing.more and arguments.by_date:
        extent = f"{listing.more} older ones are not shown."
    elif listing.more:
        extent = f"{listing.more} more not shown. List a subfolder, or use search_files with a pattern."
    elif listing.shown or walk.timed_out:
        extent = ""
    else:
        extent = "Nothing to list." if left_out else "The folder is empty."
    return Result(listing.text, sentences(extent, walk.stop_notice, left_out, other_folders))


def _other_folders(workspace: Workspace) -> str:
    names = ", ".join(workspace.shown(str(root)) for root in workspace.roots[1:])
    return names and f"Other folders you can use: {clipped(names, 4 * KIB)}"


TOOL = Tool(
    "list_files",
    "List names and sizes",
    ListFiles,
    list_files,
    READ_ONLY,
    paths=("path",),
    aliases=aliases.FOLDER,
    brief=True,
)
