"""Whether another process has a file open for writing. If that file is replaced, all that it writes later is lost."""

import contextlib
import errno
import functools
import os
import signal
import sys
import time

# On macOS each question takes tens of milliseconds, so a large undo asks about its first files only.
_MACOS_SECONDS = 2.0


def is_open_for_writing(path: str) -> bool:
    return Holders().has_writer(path)


class Holders:
    """For many questions about one moment."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def has_writer(self, path: str) -> bool:
        """False where it cannot be told."""
        if sys.platform == "linux":
            # A lease is also refused on another user's file and on network disks, so a refusal proves nothing.
            links = self._links_in_proc.get(os.path.basename(path), ()) if may_have_writer(path) else ()
            return any(_leads_to(link, path) for link in links)
        if sys.platform == "darwin":
            started = time.monotonic()
            is_open = self._seconds < _MACOS_SECONDS and _is_open_on_macos(path)
            self._seconds += time.monotonic() - started
            return is_open
        return _is_open_on_windows(path)

    @functools.cached_property
    def _links_in_proc(self) -> dict[str, list[str]]:
        """Every descriptor, by its file's last name, since a sandbox has another path to the file."""
        links: dict[str, list[str]] = {}
        for process in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            with contextlib.suppress(OSError), os.scandir(f"/proc/{process}/fd") as descriptors:
                for link in descriptors:
                    with contextlib.suppress(OSError):
                        links.setdefault(os.path.basename(os.readlink(link)), []).append(link.path)
        return links


def _leads_to(link: str, path: str) -> bool:
    """The link's own mode says whether it was opened to write. Following it could hang on a stalled disk."""
    try:
        return bool(os.lstat(link).st_mode & 0o200) and os.path.samefile(link, path)
    except OSError:
        return False


def may_have_writer(path: str) -> bool:
    """A quick filter, for Linux: the kernel grants a read lease only on a file that nobody has open for writing."""
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC)
    except OSError as error:
        return error.errno != errno.ENOENT
    try:
        # A writer that arrives during the lease sends us a signal, and the usual one, SIGIO, would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False


def _is_open_on_macos(path: str) -> bool:
    """libproc names those who have it open, at the cost of a look at every process, and lsof says how."""
    import ctypes
    import subprocess

    all_processes, except_watchers = 1, 2
    pids = (ctypes.c_int * 64)()
    size = ctypes.CDLL(None).proc_listpidspath(
        all_processes, 0, os.fsencode(path), except_watchers, pids, ctypes.sizeof(pids)
    )
    if not (others := {str(pid) for pid in pids[: max(size, 0) // 4] if pid not in (0, os.getpid())}):
        return False
    command = ["/usr/sbin/lsof", "-w", "-F", "a", "-a", "-p", ",".join(others), "--", path]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return not {b"aw", b"au"}.isdisjoint(listed.stdout.split())


def _is_open_on_windows(path: str) -> bool:
    """Opening a file without sharing the right to write fails if somebody has that right already."""
    if sys.platform != "win32":
        return False
    import _winapi

    def opens(sharing: int) -> bool:
        no_follow = 0x200000
        try:
            handle = _winapi.CreateFile(path, _winapi.GENERIC_READ, sharing, 0, _winapi.OPEN_EXISTING, no_follow, 0)
        except OSError:
            return False
        _winapi.CloseHandle(handle)
        return True

    read, write, delete = 1, 2, 4
    return not opens(read | delete) and opens(read | write | delete) and not opens(read | delete)
