"""One folder's names, sorted into those that a walk shows and those that it leaves out. No pattern has a say yet."""

from typing import NamedTuple

from tools.base.wording import is_temporary
from tools.workspace.paths.folder_names import Names
from tools.workspace.tree.scan import Stamp
from tools.workspace.walking.denials import DeniedNames
from tools.workspace.walking.ignores import Ignores
from tools.workspace.walking.omissions import Reason

# The places of the three kinds of name, in `Names` and in `Entries.shown`.
FILES, FOLDERS, OTHERS = range(3)


class LeftOut(NamedTuple):
    reason: Reason
    kind: int
    names: str


class Entries(NamedTuple):
    """Each list of names is joined with "/", which takes a fifth of the memory."""

    shown: tuple[str, str, str]
    left_out: tuple[LeftOut, ...]
    # The name, real path and rules of each folder that may be entered, hidden ones too. Last in the alphabet first.
    subfolders: tuple[tuple[str, str, Ignores], ...]
    # The rules that came from above.
    inherited: Ignores
    # Of its own .gitignore, if it has one.
    rules_stamp: Stamp | None


def alphabetical(name: str) -> tuple[str, str]:
    return name.casefold(), name


def sort_out(
    names: Names, folder: str, denials: DeniedNames, ignores: Ignores, *, recursive: bool
) -> tuple[tuple[str, str, str], tuple[LeftOut, ...], list[str]]:
    """What is shown, what is left out, and the names of the folders that may be entered."""
    shown, left_out, subfolders = ["", "", ""], [], []
    for kind in (FILES, FOLDERS, OTHERS):
        if not (kept := names[:3][kind]):
            continue
        dotted = {name for name in kept if name[0] == "."} if "/." in "/" + "/".join(kept) else set()
        if never := {name for name in dotted if is_temporary(name) or (recursive and name == ".git")}:
            kept = _without(kept, never)
        if denied := denials.among(folder, kept, kind == FOLDERS):
            left_out.append(LeftOut(Reason.DENIED, kind, "/".join(denied)))
            kept = _without(kept, denied)
        if ignores.files and (ignored := ignores.ignored(kept, kind == FOLDERS)):
            left_out.append(LeftOut(Reason.IGNORED, kind, "/".join(ignored)))
            kept = _without(kept, ignored)
        if kind == FOLDERS:
            subfolders = kept
        if dotted and (hidden := dotted.intersection(kept)):
            left_out.append(LeftOut(Reason.HIDDEN, kind, "/".join(hidden)))
            kept = _without(kept, hidden)
        shown[kind] = "/".join(kept)
    return (shown[FILES], shown[FOLDERS], shown[OTHERS]), tuple(left_out), subfolders


def _without(names: list[str], left: set[str]) -> list[str]:
    return [name for name in names if name not in left]
