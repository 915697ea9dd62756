"""Where keys, history, job output, locks and the audit log are kept: never in a workspace."""

import hashlib
import os
from pathlib import Path

import platformdirs

APPLICATION = "workspace-tools"


def state_home() -> Path:
    # platformdirs honours XDG_STATE_HOME on some systems only.
    chosen = os.environ.get("XDG_STATE_HOME", "")
    if os.path.isabs(chosen):
        return Path(chosen, APPLICATION).resolve()
    return platformdirs.user_state_path(APPLICATION, appauthor=False).resolve()


def state_folder(root: Path) -> Path:
    """The state folder of the workspace whose real path is `root`. It may not exist yet."""
    return state_home() / hashlib.sha256(os.fsencode(os.path.normcase(root))).hexdigest()[:12]


def make_private(folder: Path) -> Path:
    """Create `folder`, and any missing parents, for this user alone."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
