"""Landlock: the kernel's allowlist of files, and its limits on TCP, signals and Unix sockets."""

import contextlib
import errno
import functools
import os
import stat
import struct
import sys
from collections.abc import Sequence

from tools.shell.runner import kernel
from tools.shell.runner.paths import within
from tools.shell.runner.wire import Plan

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The first ABI that covers each thing.
MOVES_ABI, TRUNCATE_ABI, TCP_ABI, DEVICES_ABI, SCOPES_ABI, SOCKET_PATHS_ABI = 2, 3, 4, 5, 6, 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_REG = 1, 2, 4, 8, 1 << 5, 1 << 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = (_RESOLVE_UNIX - 1) & ~_MAKE_DEVICES
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_RIGHTS_SINCE = {
    1: _REFER - 1,
    MOVES_ABI: _REFER,
    TRUNCATE_ABI: _TRUNCATE,
    DEVICES_ABI: _IOCTL_DEV,
    SOCKET_PATHS_ABI: _RESOLVE_UNIX,
}
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_BIND_AND_CONNECT_TCP = 3
_PATH_BENEATH = 1

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


@functools.cache
def abi() -> int:
    """The newest ABI of which this kernel accepts every feature that we use, or 0 if it has no Landlock.

    The number that the kernel reports cannot be trusted: RHEL 9.7 reports 6, and refuses the scopes of ABI 6.
    """
    for version in sorted({*_RIGHTS_SINCE, TCP_ABI, SCOPES_ABI}, reverse=True):
        try:
            _Ruleset(version, ~0, _ABSTRACT_SOCKETS_AND_SIGNALS, _BIND_AND_CONNECT_TCP).close()
        except OSError as error:
            # A passing shortage says nothing about the kernel, and must not lead to a weaker sandbox.
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
        else:
            return version
    return 0


class _Ruleset:
    def __init__(self, version: int, rights: int, scopes: int = 0, network: int = 0) -> None:
        """Leaves out what ABI `version` does not have."""
        self._handled = rights & sum(known for since, known in _RIGHTS_SINCE.items() if version >= since)
        fields = ((0, self._handled), (TCP_ABI, network), (SCOPES_ABI, scopes))
        attributes = b"".join(struct.pack("Q", value) for since, value in fields if version >= since)
        self._fd = kernel.call("landlock_create_ruleset", attributes, len(attributes), 0)

    def close(self) -> None:
        os.close(self._fd)

    def allow(self, path: str, rights: int) -> None:
        if sys.platform != "linux":
            raise NotImplementedError("only for Linux")
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return
        mode = os.fstat(place).st_mode
        rights &= self._handled if stat.S_ISDIR(mode) else self._handled & _FOR_FILES
        if rights and not stat.S_ISLNK(mode):
            kernel.call("landlock_add_rule", self._fd, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
        os.close(place)

    def allow_around(self, path: str, rights: int, holes: list[str], unlisted: list[str]) -> None:
        """A rule covers all that is below it, so a folder with a hole in it is allowed child by child."""
        holes = [hole for hole in holes if within(hole, path)]
        if not holes:
            self.allow(path, rights)
        elif path not in holes:
            if not any(within(hole, path) for hole in unlisted):
                self.allow(path, _READ_DIR)
            for name in os.listdir(path) if os.access(path, os.R_OK) else ():
                self.allow_around(os.path.join(path, name), rights, holes, unlisted)

    def enforce(self) -> None:
        """On this thread, and on what it starts."""
        kernel.call("landlock_restrict_self", self._fd, 0)
        self.close()


def confine_runner(plan: Plan) -> None:
    """The layer that all commands share, so that they can signal one another and use one another's sockets.

    ABI 1 is of no use: it forbids every move between folders. Later ones do so in each layer that does not allow it.
    """
    if plan["landlock_abi"] >= MOVES_ABI:
        # The keeper binds and connects for commands: see `socket_broker`.
        network = 0 if plan["network"] or plan["has_namespaces"] else _BIND_AND_CONNECT_TCP
        rules = _Ruleset(plan["landlock_abi"], _REFER | _RESOLVE_UNIX, _ABSTRACT_SOCKETS_AND_SIGNALS, network)
        rules.allow("/", _REFER)
        for path in plan["socket_folders"]:
            rules.allow(path, _RESOLVE_UNIX)
        rules.enforce()


def confine_files(plan: Plan) -> None:
    """The layer that says which files a command may use."""
    if plan["landlock_abi"] >= MOVES_ABI:
        rules = _Ruleset(plan["landlock_abi"], ~_RESOLVE_UNIX)
        (_allow_in_new_root if plan["has_namespaces"] else _allow_alone)(rules, plan)
        rules.enforce()


def _hold_open_on_9p(paths: list[str]) -> None:
    """A rule names an inode, and 9p makes a new inode at each lookup unless a descriptor holds on to the old one."""
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    # Not by statfs, which gives the type of the disk at 9p's far end.
    with open("/proc/self/mountinfo", "rb") as table:
        devices = {os.makedev(*map(int, row.split()[2].split(b":"))) for row in table if b" - 9p " in row}
    for path in paths if devices else ():
        with contextlib.suppress(OSError):
            if os.lstat(path).st_dev in devices:
                os.open(path, os.O_PATH | os.O_NOFOLLOW)


def _allow_alone(rules: _Ruleset, plan: Plan) -> None:
    _hold_open_on_9p(plan["readable"] + plan["writable"])
    holes = plan["hidden"] + plan["secrets"]
    for path in (*plan["readable"], "/proc"):
        rules.allow_around(path, _READ, holes, plan["hidden"])
    for path in (*plan["writable"], plan["temp"]):
        rules.allow_around(path, _WRITE, holes + plan["readable"], plan["hidden"])
    # Programs that see a folder expect to list it, as they can under namespaces. Its files stay closed.
    rules.allow("/sys", _READ_DIR)
    # Not /dev/pts, which holds the user's own terminals: the broker hands out the far end of a new one.
    for path in (*DEVICES, "/dev/ptmx", "/dev/pts/ptmx"):
        rules.allow(path, _WRITE)
    # POSIX semaphores are files here. Without a listing, other programs' names must be guessed.
    # The rule holds for all below, so it is left out if it would open a place that is hidden or only readable.
    if not any(within(place, "/dev/shm") for place in (*holes, *plan["readable"])):
        rules.allow("/dev/shm", _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE)


def _allow_in_new_root(rules: _Ruleset, plan: Plan) -> None:
    """A second layer of protection, behind the mounts."""
    rules.allow("/", _READ)
    for path in (*plan["writable"], *plan["stand_ins"], "/tmp", "/dev"):
        rules.allow(path, _WRITE)


def confine_to_reading(paths: list[str], programs: Sequence[str] = ()) -> None:
    """For a thread that only parses: it may write nowhere, and run only what is in `programs`."""
    rules = _Ruleset(abi(), ~0, _ABSTRACT_SOCKETS_AND_SIGNALS, _BIND_AND_CONNECT_TCP)
    for path in programs:
        rules.allow(path, _READ)
    for path in paths:
        rules.allow(path, _READ_FILE | _READ_DIR)
    rules.enforce()
