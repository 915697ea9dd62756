"""Failures as sentences that a model or a person can act on."""

import contextlib
import errno
import sys
from collections.abc import Iterator
from pathlib import Path


class ToolError(Exception):
    """A call failed. The message names the cause and what to try."""


class RefusedError(ToolError):
    """Policy, not circumstance, stopped the call."""


class SetupError(Exception):
    """The folders or settings given at start cannot be used."""


_NO_DESCRIPTORS = "the server has too many files open. Try again when other calls have ended"
_NO_PERMISSION = "the system denies permission. Check its owner and mode"
# On macOS a file's mode gives EACCES. EPERM comes from the privacy settings, or from the file's Locked flag. Claude
# Desktop's servers inherit none of its consents (anthropics/claude-code#90373).
MACOS_CONSENT = (
    "allow the folder under System Settings > Privacy & Security > Files & Folders, and restart the client. Under "
    "Claude Desktop the entry there is uv or Python, not Claude; with other clients it is the app itself. If there is "
    "no such entry, use a folder elsewhere, such as ~/Projects"
)
_MACOS_PRIVACY = (
    "macOS does not permit it. The file may be locked. If it is in Documents, Desktop, Downloads, iCloud Drive or on "
    f"another disk, the user must {MACOS_CONSENT}"
)
_CAUSES = {
    errno.ENOENT: "it does not exist. Check the name with list_files",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.ENOSPC: "the disk is full. Free some space and try again",
    errno.EDQUOT: "the disk quota is used up. Free some space and try again",
    errno.EROFS: "the disk is mounted read-only",
    errno.EMFILE: _NO_DESCRIPTORS,
    errno.ENFILE: _NO_DESCRIPTORS,
    errno.ENAMETOOLONG: "the name is too long for this disk. Use a shorter one",
    errno.ENOTDIR: "a part of the path is a file, not a folder",
    errno.EISDIR: "it is a folder. Use list_files",
    errno.EBUSY: "it is in use by another program. Close it there and try again",
    errno.EXDEV: "the two paths are on different disks. Use mv through run_command",
}


def cause_of(error: OSError) -> str:
    """The end of a sentence that begins "Cannot use x: "."""
    if sys.platform == "darwin" and error.errno == errno.EPERM:
        return _MACOS_PRIVACY
    return _CAUSES.get(error.errno or 0) or f"the system reports: {error.strerror or error}"


@contextlib.contextmanager
def state_errors(folder: Path) -> Iterator[None]:
    """Blame the state folder, not the user's file, for a system error in the block."""
    try:
        yield
    except OSError as error:
        raise ToolError(
            f"Nothing was changed: the state folder {folder} cannot be used, as {cause_of(error)}."
        ) from error
