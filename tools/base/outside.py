"""Rules for places outside the workspace, which the file tools and the sandboxes share."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from tools.base.protection import fold
from tools.base.wording import is_within

_MAX_LINKS = 40
# In home. We ask for no grant to these: they hold credentials, or run at each login.
_PRIVATE = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".npmrc", ".pypirc", ".git-credentials"),
    *(".config/gh", ".config/gcloud", ".config/git", ".gitconfig", ".cargo/credentials.toml", ".password-store"),
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", "Library/Keychains"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".cursor", ".config/autostart", ".config/systemd", ".local/bin"),
    *(".config/Claude", "Library/Application Support/Claude", "Library/LaunchAgents"),
    *("AppData/Roaming", "AppData/Local/Packages"),
)


def is_private(path: str, secrets: Iterable[str] = ()) -> bool:
    """Whether `path` lies in, or holds, a place that no agent should ask for. `secrets` names more of them."""
    homes = {str(Path.home()), os.path.realpath(Path.home())}
    places = [*(str(Path(home, name)) for home in homes for name in _PRIVATE), *secrets]
    return any(is_within(fold(path), place) or is_within(place, fold(path)) for place in map(fold, places))


def resolve_links(path: str) -> tuple[str, dict[str, str]]:
    """The real path, or "" for a loop, and the text of each link on the way there by that link's real path."""
    real, links, steps, followed = "", {}, list(PurePath(path).parts), 0
    while steps and followed < _MAX_LINKS:
        step = os.path.normpath(os.path.join(real, steps.pop(0)))
        if os.path.islink(step):
            followed += 1
            links[step] = os.readlink(step)
            steps[:0] = PurePath(links[step]).parts
        else:
            real = step
    return ("" if followed == _MAX_LINKS else real), links
