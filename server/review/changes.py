"""The page's actions on the history: listing changed files, comparing them, and undo. Every method may block."""

import functools
import os
import secrets
import time
from collections import Counter
from urllib.parse import quote

from server.agent.user_undo import undo_as_user
from server.review.comparison import compare_file
from server.review.query import Query, Reply
from server.review.renames import with_renames
from server.review.rows import diff_rows
from tools.base.errors import ToolError
from tools.documents.converter import Converter
from tools.workspace.changes.history.history import History, Recorded
from tools.workspace.changes.history.states import State
from tools.workspace.snapshots.tracker import catch_up
from tools.workspace.undo.diff import FileChange, files_of
from tools.workspace.undo.selection import choose
from tools.workspace.undo.undo import ConflictError

VIA = "review"
_FILES_PER_PAGE = 100
_COUNTING_SECONDS = 0.5
_LISTINGS_KEPT = 8


class Changes:
    def __init__(self, history: History, converter: Converter) -> None:
        self._history, self._converter = history, converter
        # The steps behind each list of files that a dialog has shown.
        self._listings: dict[str, list[Recorded]] = {}
        self._line_counts = functools.lru_cache(100_000)(self._count_lines)

    def files(self, query: Query) -> Reply:
        files = self._files(query)
        page, earlier = [], Counter(file.path for file in files[: query.offset])
        for file in files[query.offset : query.offset + _FILES_PER_PAGE]:
            # A file is listed again if somebody else changed it in between.
            page.append(_file(file) | {"nth": earlier[file.path]})
            earlier[file.path] += 1
        is_shared = any(change.is_shared for change in choose(self._history, query.selection))
        return {"files": page, "total": len(files), "isShared": is_shared}

    def totals(self, query: Query) -> Reply:
        """Counts for a moment, from `offset` on. The page adds the replies up, and asks again while `next` is set."""
        files = [file for file in self._files(query) if not (file.undone or file.is_git)]
        added, removed, at, deadline = 0, 0, query.offset, time.monotonic() + _COUNTING_SECONDS
        for file in files[at:]:
            plus, minus = self._line_counts(file)
            added, removed, at = added + plus, removed + minus, at + 1
            if time.monotonic() > deadline:
                break
        count = len({file.path for file in files if not file.is_folder})
        return {"files": count, "added": added, "removed": removed, "next": at if at < len(files) else None}

    def diff(self, query: Query) -> Reply:
        if not (paths := query.selection.paths):
            raise ToolError("Name the file whose diff to show.")
        alike = [file for file in self._files(query) if file.path == paths[0]]
        if query.nth >= len(alike):
            raise ToolError("This file no longer differs.")
        found = compare_file(self._history, self._converter, alike[query.nth])
        counts = {"added": found.count_lines("+"), "removed": found.count_lines("-")}
        return diff_rows(found.lines, query.offset) | {"notes": found.notes, "images": found.images, **counts}

    def undo(self, query: Query) -> Reply:
        """A dry run and a conflict both lead to a dialog, so their replies list the files, and name that `listing`."""
        name = query.listing or self._new_listing(query)
        if (only := self._listings.get(name)) is None:
            raise ToolError("Nothing was changed, as this list is out of date. Press Undo again.")
        listing = {"listing": name, "files": list(map(_file, self._files(query)))} if query.dry_run else {}
        try:
            undone = undo_as_user(
                self._history,
                query.selection,
                rest=query.rest,
                configs=query.configs,
                dry_run=query.dry_run,
                force=query.force,
                overwrite=query.overwrite,
                only=only,
                via=VIA,
            )
        except ConflictError as error:
            return {"conflict": str(error), "canOverwrite": error.can_overwrite, "hasRest": error.has_rest, **listing}
        return {
            "message": undone.summary,
            "undoId": undone.undo_id,
            "configs": undone.configs,
            "needsPaths": undone.needs_paths,
            **listing,
        }

    def _new_listing(self, query: Query) -> str:
        catch_up(self._history)
        recorded = self._history.recorded(choose(self._history, query.selection))
        name = secrets.token_hex(8)
        kept = list(self._listings.items())[1 - _LISTINGS_KEPT :]
        self._listings = dict([*kept, (name, [one for one in recorded if query.id or one.state != State.UNDONE])])
        return name

    def _files(self, query: Query) -> list[FileChange]:
        """One change lists all that it did. A list of many has only what still stands."""
        selection = query.selection
        files = files_of(self._history, choose(self._history, selection), selection.paths, undone_too=bool(query.id))
        renamed = [
            FileChange(files[0].root, step, undone)
            for undone in (False, True)
            for step in with_renames([file.step for file in files if file.undone == undone])
        ]
        return sorted(renamed, key=lambda file: (file.is_git, file.path))

    def _count_lines(self, file: FileChange) -> tuple[int, int]:
        found = compare_file(self._history, self._converter, file, with_images=False)
        return found.count_lines("+"), found.count_lines("-")


def _file(file: FileChange) -> Reply:
    name = f"{file.shown_source} → {file.shown}" if file.status == "moved" else file.shown
    # A name need not be UTF-8, so it travels as escaped bytes.
    paths = [quote(os.fsencode(path)) for path in (file.path, file.step.source) if path]
    return {"paths": paths, "name": name, "status": file.status, "isFolder": file.is_folder, "undone": file.undone}
