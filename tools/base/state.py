"""Where keys, history, job output, locks and the audit log are kept: never in a workspace."""

import functools
import hashlib
import math
import os
import sys
import unicodedata
from pathlib import Path

import platformdirs

from tools.base.errors import SetupError, ToolError, cause_of
from tools.base.locks import locked
from tools.base.private_folders import make_private
from tools.base.state_merge import merge_folder

APPLICATION = "workspace-tools"


def state_home() -> Path:
    # platformdirs honours XDG_STATE_HOME on some systems only.
    if chosen := _chosen_home():
        return Path(chosen, APPLICATION).resolve()
    if sys.platform == "win32":
        # Not in AppData: a Store app's children, such as Claude Desktop's servers, have their writes there sent to a
        # private copy, which a terminal does not see (anthropics/claude-code#93152).
        return (Path.home() / ".local" / "state" / APPLICATION).resolve()
    return platformdirs.user_state_path(APPLICATION, appauthor=False).resolve()


def _chosen_home() -> str:
    chosen = os.environ.get("XDG_STATE_HOME", "")
    return chosen if os.path.isabs(chosen) else ""


def state_folder(root: Path) -> Path:
    """The state folder of the workspace whose real path is `root`. It may not exist yet."""
    return _state_folder(state_home(), root)


@functools.lru_cache(maxsize=256)
def _state_folder(home: Path, root: Path) -> Path:
    """Also brings in the state that the first release kept elsewhere: in AppData, or under the path as it was typed."""
    folder = home / _key(stored_spelling(root))
    for earlier in (earlier_home / _key(root) for earlier_home in (*_appdata_homes(), home)):
        if earlier != folder:
            _move_state(earlier, folder)
    return folder


def _move_state(earlier: Path, folder: Path) -> None:
    """A move that is cut short goes on at the next start."""
    leaving = earlier.with_suffix(".moving")
    if not (os.path.isdir(earlier) or os.path.isdir(leaving)):
        return
    try:
        with locked(make_private(folder.parent), "move.lock", math.inf):
            merge_folder(leaving, folder)
            if earlier.is_dir():
                # Windows refuses this while a server has a file in there open, and then nothing has moved.
                earlier.rename(leaving)
                merge_folder(leaving, folder)
    except ToolError as error:
        raise SetupError(str(error)) from None
    except OSError as error:
        raise SetupError(
            f"This folder's keys, log and history must move from {earlier} to {folder}, but {cause_of(error)}. "
            "If a client still runs the earlier release, quit it and try again."
        ) from None


def _key(root: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.normcase(root))).hexdigest()[:12]


def _appdata_homes() -> list[Path]:
    """The Store apps' private copies come first: their children also see those at the ordinary path."""
    if sys.platform != "win32" or _chosen_home():
        return []
    local = Path(os.environ.get("LOCALAPPDATA") or platformdirs.user_state_dir())
    return [*sorted(local.glob(f"Packages/*/LocalCache/Local/{APPLICATION}")), local / APPLICATION]


def stored_spelling(path: Path) -> Path:
    """`path` in the letter case and Unicode form that the disk has. On macOS, `resolve` keeps what was typed."""
    stored = Path(path.anchor)
    for name in path.parts[1:]:
        stored /= _stored_name(stored, name)
    return stored


def _stored_name(folder: Path, name: str) -> str:
    def folded(text: str) -> str:
        return unicodedata.normalize("NFC", text).casefold()

    try:
        # Where the other case finds nothing, the disk tells cases apart, and a long folder need not be listed.
        if name.isascii() and not os.path.lexists(folder / name.swapcase()):
            return name
        names = os.listdir(folder)
        same = (other for other in names if folded(other) == folded(name) and (folder / other).samefile(folder / name))
        return name if name in names else next(same, name)
    except OSError:
        return name
