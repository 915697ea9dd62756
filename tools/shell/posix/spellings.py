"""Refuses commands while a denied file lies on a disk where the mount that hides it can be bypassed."""

from collections.abc import Iterable

from tools.base.errors import RefusedError
from tools.base.grants import Grants
from tools.base.switches import with_flags_only
from tools.shell.advice.advice import Advice
from tools.workspace.paths.spellings import has_other_spellings


def require_one_spelling(masked: Iterable[str], grants: Grants) -> None:
    """`masked` holds the real paths that mounts hide. It may block."""
    if path := next(filter(has_other_spellings, sorted(masked)), None):
        advice = Advice(
            f"Commands are refused: {path} is in deny_paths, and the sandbox cannot hide it, because its disk also "
            "finds files by another letter case or by a Windows short name. The user can move the project to a Linux "
            "disk (in WSL, out of /mnt/c)."
            + with_flags_only(
                " They can also change deny_paths, or accept that commands can read all such files with "
                "--sandbox landlock."
            ),
            ("use", path),
        )
        raise RefusedError(advice.worded(grants, "Run commands on a disk with other spellings"))
