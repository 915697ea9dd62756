"""How paths are written on Windows. Nothing here touches the disk."""

import ntpath
import re

from tools.base.errors import RefusedError
from tools.base.wording import readable

_LONG_FORM = re.compile(r"\\\\\?\\(?:(?P<share>UNC\\)|(?=[a-z]:\\))", re.IGNORECASE)
# `/c/Users`, as Git's bash prints it.
_BASH_DRIVE = re.compile(r"/([A-Za-z])/")
_ANCHOR = re.compile(r"[A-Za-z]:(?=\\)|\\\\(?![.?]\\)[^\\]+\\[^\\]+")
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
_FORBIDDEN = re.compile(r'[<>"|?*\x00-\x1f]')


def split_path(path: str, root: str) -> tuple[str, list[str]]:
    """The drive or share that an absolute path starts from, or "", and the steps from there.

    A path that starts with one slash is on the drive of `root`.
    """
    rest = plain_form(_BASH_DRIVE.sub(r"\1:/", path, count=1) if _BASH_DRIVE.match(path) else path)
    anchor = ""
    if match := _ANCHOR.match(rest):
        anchor, rest = match[0] + "\\", rest[match.end() :]
    elif rest.startswith("\\\\"):
        raise RefusedError(f"{readable(path)} names a device or a host, which is outside the workspace.")
    elif rest.startswith("\\"):
        anchor = ntpath.splitdrive(root)[0] + "\\"
    steps = [step for step in rest.split("\\") if step not in ("", ".")]
    for step in steps:
        if step != ".." and (fault := _fault_of(step)):
            raise RefusedError(f"{readable(path)} is refused: on Windows, {fault}. Use another name.")
    return anchor, steps


def plain_form(path: str) -> str:
    r"""With backslashes, and without the `\\?\` that the targets of links have."""
    path = path.replace("/", "\\")
    if match := _LONG_FORM.match(path):
        return ("\\\\" if match["share"] else "") + path[match.end() :]
    return path


def may_stat(place: str, root: str) -> bool:
    """Looking at a share sends its host the user's credentials, so only a share that is served is looked at."""
    drive = ntpath.splitdrive(place)[0].lower()
    return not drive.startswith("\\\\") or drive == ntpath.splitdrive(root)[0].lower()


def _fault_of(name: str) -> str:
    if ":" in name:
        return "a colon in a name means a drive or a hidden stream of a file"
    if match := _FORBIDDEN.search(name):
        return f"no name can hold {readable(match[0])}"
    if _DEVICE.fullmatch(name):
        return f"{readable(name)} is the name of a device"
    if name.endswith((".", " ")):
        return "a name that ends in a dot or a space is taken for one that does not"
    return ""
