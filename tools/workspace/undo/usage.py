"""What the history covers and the space that it takes, for `doctor`."""

import math
import stat
from pathlib import Path

from tools.base.errors import ToolError
from tools.base.wording import readable_size
from tools.workspace.changes.history.baseline import NOT_KEPT, WANTED, Baseline
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.quota import MAX_SECONDS
from tools.workspace.changes.history.versions import CACHE, OPAQUE
from tools.workspace.snapshots.coverage import LEFT_OUT
from tools.workspace.snapshots.summary import listed
from tools.workspace.tree.tree import shown_from


def describe(state: Path, root: Path, cap: float, *, names: bool = True) -> list[str]:
    """Sentences. `root` is the working folder, and `cap` the setting. It makes no history where there is none.

    Without `names`, the user's files are counted and not named.
    """
    if not cap:
        return ["Undo is off, as history.max_size is 0: only a file tool's last change can be taken back."]
    limit = "no cap" if math.isinf(cap) else f"a cap of {readable_size(int(cap))}"
    lines = [f"Undo covers file tools and commands for {MAX_SECONDS // 86400} days. It leaves out {LEFT_OUT}."]
    with History(state) as history:
        if not history.database.exists():
            return [*lines, f"No snapshot has been taken yet. It will go in {history.database.folder}, under {limit}."]
        try:
            return [*lines, *_figures(history, str(root) if names else None, limit)]
        except ToolError as error:
            return [*lines, f"The history cannot be read. {error}"]


def _figures(history: History, root: str | None, limit: str) -> list[str]:
    database = history.database
    saved = database.value("SELECT count(digest) FROM entries")
    changes = database.value("SELECT count(*) FROM changes WHERE owner IS NULL")
    lines = [
        f"Files saved: {saved:,} ({readable_size(database.setting('covered'))}). Changes: {changes:,}.",
        f"Space used: {readable_size(history.quota.used())} in {database.folder}, under {limit}.",
    ]
    reasons = {
        f"wanted = {WANTED}": "Not saved yet",
        f"wanted = {NOT_KEPT}": f"Not saved (unreadable, being written, or {history.quota.room().shortage})",
        f"flags & {OPAQUE & ~CACHE}": "Left out here",
    }
    for condition, reason in reasons.items():
        with database.reading() as sql:
            found = sorted(Baseline(sql).where(condition), key=lambda entry: -entry[1].size)
        if found and root is None:
            lines.append(f"{reason}: {len(found):,}.")
        elif found and root:
            names = [shown_from(root, path) + ("/" if stat.S_ISDIR(version.mode) else "") for path, version in found]
            lines.append(f"{reason}: {listed(names)}.")
    return lines
