"""Says what steps on git's own files mean: commits, branches, tags and stashes. It needs no git."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tools.base.limits import MIB
from tools.base.wording import counted, readable
from tools.workspace.changes import repositories
from tools.workspace.changes.history.contents import Contents, DamagedError
from tools.workspace.changes.history.versions import Step, Version

_LARGEST_BYTES = 8 * MIB
_SUBJECT_CHARACTERS = 50
_FILE = re.compile(
    r"(?:/modules/(?P<module>.+?))?(?:/worktrees/[^/]+)?"
    r"/(?P<name>HEAD|index|packed-refs|(?:logs/)?refs/(?:stash|(?:heads|tags|remotes)/.+))"
)
_COMMIT = re.compile(r"\t(?:commit(?: \((?:initial|merge)\))?|cherry-pick|revert): (.*)")
_KINDS = {"heads": "branch", "tags": "tag", "remotes": "remote branch"}
_PAST = {"drop": "dropped", "add": "added", "switch": "switched"}


class _File(NamedTuple):
    """Its lines. None if it did not exist."""

    before: list[str] | None
    after: list[str] | None


def describe(steps: Sequence[Step], contents: Contents, *, is_past: bool) -> list[str]:
    """For the steps within one `.git` folder. Empty if they mean none of those things, or their content is not kept."""
    modules: dict[str, dict[str, _File]] = defaultdict(dict)
    with contextlib.suppress(DamagedError):
        for path, before, after, _ in steps:
            found = _FILE.fullmatch(repositories.within_git(path))
            if found and all(version.is_file for version in (before, after) if version):
                sides = (None, None) if found["name"] == "index" else (before, after)
                modules[found["module"] or ""][found["name"]] = _File(*(_lines(contents, one) for one in sides))
        return [
            f"{_PAST.get(verb, f'{verb}d') if is_past else verb} {readable(what)}"
            + (f" in submodule {readable(module)}" if module else "")
            for module, files in modules.items()
            for verb, what in list(_events(files)) or [("change", "what is staged")] * ("index" in files)
        ]
    return []


def _lines(contents: Contents, version: Version | None) -> list[str] | None:
    if version and (not version.digest or version.size > _LARGEST_BYTES):
        raise DamagedError("its content was not kept")
    return os.fsdecode(contents.read(version.digest)).split("\n")[:-1] if version and version.digest else None


def _events(files: dict[str, _File]) -> Iterator[tuple[str, str]]:
    """Each as a verb and its object."""
    old, new = _refs(files, 0), _refs(files, 1)
    for ref in sorted(old.keys() | new.keys()):
        _, kind, name = [*ref.split("/", 2), "", ""][:3]
        if old.get(ref) != new.get(ref) and kind in _KINDS:
            yield from _ref_events(f"{_KINDS[kind]} {name}", files.get(f"logs/{ref}"), new.get(ref))
    if stashes := files.get("logs/refs/stash"):
        more = len(stashes.after or ()) - len(stashes.before or ())
        count = "a stash" if abs(more) == 1 else f"{abs(more)} stashes"
        yield ("add" if more > 0 else "drop", count) if more else ("change", "the stashes")
    if (head := files.get("HEAD")) and head.before and head.after:
        target = head.after[0].removeprefix("ref: refs/heads/")
        yield "switch", f"to commit {target[:7]}" if target == head.after[0] else f"to branch {target}"


def _refs(files: dict[str, _File], side: int) -> dict[str, str]:
    """A ref's own file goes before its line in `packed-refs`."""
    packed = files["packed-refs"][side] if "packed-refs" in files else None
    refs = {line.partition(" ")[2]: line.partition(" ")[0] for line in packed or () if line[:1] not in "#^"}
    return refs | {name: lines[0] for name, file in files.items() if name.startswith("refs/") and (lines := file[side])}


def _ref_events(ref: str, log: _File | None, target: str | None) -> Iterator[tuple[str, str]]:
    """Only the log tells whether a ref came or went: one with no file may be in an unchanged `packed-refs`."""
    if not log:
        yield "change", ref
        return
    if log.after is None and not target:
        yield "delete", ref
        return
    before, after = log.before or [], log.after or []
    # A repository's first commit starts a log too, and is told as a commit.
    if not before and after and after[0].startswith("0" * 40) and not _COMMIT.search(after[0]):
        yield "create", ref
        if (before := after[:1]) == after:
            return
    shorter, longer = sorted((before, after), key=len)
    commits = [_COMMIT.search(line) for line in longer[len(shorter) :]]
    if commits and all(commits) and longer[: len(shorter)] == shorter:
        subject = commits[0][1] if commits[0] else ""
        subject = subject[:_SUBJECT_CHARACTERS] + "…" * (len(subject) > _SUBJECT_CHARACTERS)
        what = f'commit "{subject}"' if len(commits) == 1 else counted(len(commits), "commit")
        yield ("add", f"{what} to {ref}") if longer is after else ("remove", f"{what} from {ref}")
    else:
        yield "move", f"{ref} to {target[:7]}" if target else ref
