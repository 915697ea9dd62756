"""Linux without user namespaces: Landlock and seccomp alone. It cannot hide a file inside a folder that it allows."""

from tools.shell.modes.mode import Mode

# Before this version, Landlock lets a command truncate any file.
_MINIMUM_ABI = 3


class Landlock(Mode):
    name = "landlock"
    platforms = ("linux",)
    uses_landlock = True

    def obstacle(self, landlock_abi: int) -> str | None:
        if landlock_abi >= _MINIMUM_ABI:
            return None
        return f"it needs ABI {_MINIMUM_ABI}, and this kernel offers {landlock_abi or 'none'}"
