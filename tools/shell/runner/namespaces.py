"""New namespaces, and a root that holds only what the plan allows.

The root is built on a stage, and only the runner moves into it. The keeper keeps the host's view, from which it can
mount more later. A process in a changed root cannot make a user namespace, so it can never win a capability back.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import stat
import struct
import sys
from collections.abc import Callable, Iterator

from tools.shell.runner import kernel
from tools.shell.runner.landlock import DEVICES
from tools.shell.runner.paths import parent_of, within, within_any
from tools.shell.runner.wire import MAX_PROCESSES, Mounts, Plan

assert sys.platform == "linux"

_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
# mount() and mount_setattr() agree on these four.
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC = 1, 2, 4, 8
_MS_REC, _MS_UNBINDABLE, _MS_PRIVATE, _MS_SLAVE = 1 << 14, 1 << 17, 1 << 18, 1 << 19
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_BY_DESCRIPTORS = 0x44
_STATX_ATTR_MOUNT_ROOT = 0x2000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PLACE = os.O_PATH | os.O_NOFOLLOW
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}
_BANNED = '#!{bash}\necho "Blocked: ${{0##*/}} is in blocked_commands." >&2\nexit 126\n'


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(os.fsencode(text))


def _unshare(kinds: int) -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.call("unshare", _NEW_USER | _NEW_MOUNT | _NEW_IPC | kinds)
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{user} {user} 1")
    _write("/proc/self/gid_map", f"{group} {group} 1")
    kernel.call("mount", None, "/", None, _MS_REC | _MS_SLAVE, None)


def enter_read_only_root(paths: list[str]) -> None:
    """For a process that only parses: a root that holds just `paths`, and no network. It has no use for /dev."""
    _unshare(_NEW_NET)
    kernel.call("mount", "tmpfs", "/dev", "tmpfs", _NO_SETUID | _NO_DEVICES, "mode=755")
    for path in paths:
        if not within_any(path, (other for other in paths if other != path)):
            create = os.mkdir if os.path.isdir(path) else os.mknod
            with _opened(os.path.realpath(path)) as source, _opened(path, "/dev", create) as target:
                _bind(source, target, _READ_ONLY | _NO_SETUID | _NO_DEVICES)
    with _opened("/dev") as root:
        _restrict(root, _READ_ONLY)
    os.chroot("/dev")
    os.chdir("/")


def unshare(network: bool) -> None:
    _unshare(_NEW_PID | (0 if network else _NEW_NET))
    if not network:
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


@contextlib.contextmanager
def _opened(path: str, below: str = "/", create: Callable[..., None] | None = None) -> Iterator[int]:
    with parent_of(path, below=below, create=create is not None) as (folder, name):
        if create:
            with contextlib.suppress(FileExistsError):
                create(name, dir_fd=folder)
        place = os.open(name or ".", _PLACE, dir_fd=folder)
    try:
        yield place
    finally:
        os.close(place)


def _restrict(mount: int, attributes: int, flags: int = 0) -> None:
    settings = struct.pack("QQQQ", attributes, 0, _MS_PRIVATE if flags else 0, 0)
    kernel.call("mount_setattr", mount, "", _AT_EMPTY_PATH | flags, settings, len(settings))


def _bind(source: int, target: int, attributes: int) -> None:
    copy = kernel.call("open_tree", source, "", _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE | os.O_CLOEXEC)
    try:
        _restrict(copy, attributes, _AT_RECURSIVE)
        kernel.call("move_mount", copy, "", target, "", _MOVE_BY_DESCRIPTORS)
    finally:
        os.close(copy)


def _mount_new(kind: str, target: int, options: str, flags: int = _NO_DEVICES) -> None:
    kernel.call("mount", kind, f"/proc/self/fd/{target}", kind, _NO_SETUID | flags, options)


def _make_read_only(target: int) -> None:
    if not os.fstatvfs(target).f_flag & os.ST_RDONLY:
        _bind(target, target, _READ_ONLY)


def _pin(target: int) -> None:
    if not _is_mount(target):
        _bind(target, target, 0)


def _is_mount(place: int) -> bool:
    found = ctypes.create_string_buffer(256)
    kernel.call("statx", place, "", _AT_EMPTY_PATH, 0, found)
    return bool(struct.unpack_from("Q", found, 8)[0] & _STATX_ATTR_MOUNT_ROOT)


class Root:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._stage = plan["stage"]
        self._dead_device = -1

    def build(self) -> None:
        plan = self._plan
        with _opened(self._stage) as stage:
            _mount_new("tmpfs", stage, "mode=755")
        # Or a granted folder above the stage would bring a copy of the stage along.
        kernel.call("mount", None, self._stage, None, _MS_UNBINDABLE, None)
        self._add_devices()
        os.mkdir(f"{self._stage}/proc")
        granted = plan["readable"] + plan["writable"]
        home = [path for path in [os.path.realpath(plan["environment"]["HOME"])] if os.path.isdir(path)]
        empty = {path for path in plan["hidden"] if within_any(path, granted) and os.path.isdir(path)}
        if not within_any("/tmp", plan["writable"]):
            self._add(plan["temp"], "/tmp", _NO_DEVICES)
            # The way down to a workspace in /tmp must not be writable, as the private /tmp is.
            tops = {"/".join(path.split("/")[:3]) for path in (*granted, *home) if path.startswith("/tmp/")}
            empty |= tops - set(granted)
        for path in sorted({*granted, *empty}):
            if path in empty:
                with _opened(path, self._stage, os.mkdir) as target:
                    _mount_new("tmpfs", target, "mode=755")
            else:
                devices = 0 if within(path, "/dev") else _NO_DEVICES
                self._add(path, path, devices | (0 if path in plan["writable"] else _READ_ONLY))
        for path, text in (plan["links"] | _DEVICE_LINKS).items():
            with contextlib.suppress(OSError), parent_of(path, below=self._stage, create=True) as (folder, name):
                os.symlink(text, name, dir_fd=folder)
        # Programs expect a home, even an empty one.
        for path in home:
            with contextlib.suppress(OSError), _opened(path, self._stage, os.mkdir):
                pass
        self._ban_programs()
        self._apply(self._mask, plan["secrets"], self._stage)
        for path in (*empty, "/"):
            with _opened(path, self._stage) as mount:
                _restrict(mount, _READ_ONLY)

    def _add(self, source: str, path: str, attributes: int) -> None:
        with _opened(source) as place:
            create = os.mkdir if stat.S_ISDIR(os.fstat(place).st_mode) else os.mknod
            with _opened(path, self._stage, create) as target:
                _bind(place, target, _NO_SETUID | attributes)

    def _add_devices(self) -> None:
        for device in filter(os.path.exists, DEVICES):
            self._add(device, device, _READ_ONLY)
        # The mask for files must be an inode that nothing writes to: on /dev/null, each write would wake the
        # watchers of every masked file. A spare devpts gives one without privileges, and the real one buries it.
        # Its mode allows reading, or a watcher could not be set; its mount is what refuses to open it.
        with _opened("/dev/pts", self._stage, os.mkdir) as target:
            _mount_new("devpts", target, "newinstance,ptmxmode=444")
        with _opened("/dev/pts/ptmx", self._stage) as node:
            self._dead_device = os.dup(node)
        with _opened("/dev/pts", self._stage) as target:
            _mount_new("devpts", target, "newinstance,ptmxmode=666,mode=620", _NO_EXEC)
        with _opened("/dev/shm", self._stage, os.mkdir) as target:
            _mount_new("tmpfs", target, "mode=1777")

    def _ban_programs(self) -> None:
        script = f"{self._stage}/dev/.blocked"
        _write(script, _BANNED.format(bash=self._plan["bash"]))
        os.chmod(script, 0o555)
        # Every grant is in place, so the stage may now be bound from.
        kernel.call("mount", None, self._stage, None, _MS_PRIVATE, None)
        with _opened(script) as source:
            self._apply(lambda target: _bind(source, target, _READ_ONLY), self._plan["banned_programs"], self._stage)

    def protect(self, mounts: Mounts) -> None:
        """Protect paths in the workspace. What is protected already is left as it is."""
        # A name that is a mount point anywhere in the namespace cannot be renamed or removed. Mounted in the
        # host's view, a pin adds no boundary in the sandbox, across which moves and hard links would fail.
        self._apply(_pin, mounts["pinned"], "/")
        self._apply(_make_read_only, mounts["read_only"], self._stage)
        self._apply(self._mask, mounts["masked"], self._stage)

    def _mask(self, target: int) -> None:
        """Git would commit an empty file as emptied and an empty folder as deleted. These it refuses to read."""
        found = os.fstat(target)
        if stat.S_ISDIR(found.st_mode):
            if stat.S_IMODE(found.st_mode) or not _is_mount(target):
                _mount_new("tmpfs", target, "mode=0", _READ_ONLY)
        elif not stat.S_ISCHR(found.st_mode):
            _bind(self._dead_device, target, _READ_ONLY | _NO_DEVICES)

    @staticmethod
    def _apply(change: Callable[[int], None], paths: list[str], below: str) -> None:
        for path in sorted(paths):
            try:
                with _opened(path, below) as target:
                    change(target)
            except OSError as error:
                # It has gone or moved since the server saw it, and the server will hear of that.
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    raise OSError(error.errno, error.strerror, path) from None

    def enter(self) -> None:
        """For the first process of the new PID namespace."""
        os.close(self._dead_device)
        # Root is exempt from RLIMIT_NPROC. Before Linux 6.14 this setting was the whole machine's.
        if kernel.is_at_least(6, 14):
            with contextlib.suppress(OSError):
                _write("/proc/sys/kernel/pid_max", str(MAX_PROCESSES + 1))
        # Read-only, since root needs no capability to write the kernel's settings.
        flags = _READ_ONLY | _NO_SETUID | _NO_DEVICES | _NO_EXEC
        kernel.call("mount", "proc", f"{self._stage}/proc", "proc", flags, None)
        os.chroot(self._stage)
        os.chdir("/")
