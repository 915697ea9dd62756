"""Opening and loading one regular file."""

import os
import stat
from io import FileIO
from typing import NamedTuple

from tools.base.blocking import leave_event_loop
from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB, WHOLE_FILE_BYTES
from tools.workspace.paths.resolution import Location

# Reading more than this would hold up the event loop.
_SMALL_BYTES = 64 * KIB


class LoadedFile(NamedTuple):
    data: bytes
    info: os.stat_result


def open_file(location: Location) -> tuple[FileIO, os.stat_result]:
    # Checked before the open as well, because merely opening a device or FIFO can have effects.
    if location.info:
        _require_regular(location, location.info)
    descriptor = location.folder.open(location.name)
    try:
        info = os.fstat(descriptor)
        _require_regular(location, info)
        if info.st_size > _SMALL_BYTES:
            leave_event_loop()
        return FileIO(descriptor), info
    except BaseException:
        os.close(descriptor)
        raise


def _require_regular(location: Location, info: os.stat_result) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise ToolError(f"{location.shown} is a folder, not a file. See what it holds with list_files.")
    if not stat.S_ISREG(info.st_mode):
        raise ToolError(f"{location.shown} is not a regular file but a pipe, socket, device or link.")


def require_loadable(location: Location, size: int) -> None:
    if size > WHOLE_FILE_BYTES:
        raise ToolError(
            f"{location.shown} comes to {size:,} bytes, over the limit of {WHOLE_FILE_BYTES // MIB} MiB "
            "for a file to change or convert. Use run_command for it."
        )


def load(location: Location) -> LoadedFile | None:
    if location.refresh() is None:
        return None
    file, info = open_file(location)
    with file:
        require_loadable(location, info.st_size)
        return LoadedFile(file.readall(), info)
