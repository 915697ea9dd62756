"""New namespaces, and a root that holds only what the plan allows.

The keeper builds the new root, and only the runner moves into it. The keeper keeps the host's view, from which it can
mount more later. A process in a changed root cannot make a user namespace, so it can never win a capability back.
"""

import contextlib
import errno
import fcntl
import functools
import os
import socket
import stat
import struct
import sys
from collections.abc import Callable

from tools.shell.runner import kernel
from tools.shell.runner.confinement import mounts
from tools.shell.runner.confinement.landlock import DEVICES
from tools.shell.runner.confinement.masks import Masks
from tools.shell.runner.confinement.mounts import (
    MS_PRIVATE,
    NO_DEVICES,
    NO_EXEC,
    NO_SETUID,
    READ_ONLY,
    bind,
    mount_new,
    opened,
    restrict,
)
from tools.shell.runner.confinement.overlays import Overlays
from tools.shell.runner.paths import within, within_any
from tools.shell.runner.wire import MAX_PROCESSES, Plan

if sys.platform != "linux":
    raise ImportError("only for Linux")

_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_MS_REC, _MS_UNBINDABLE, _MS_SLAVE = 1 << 14, 1 << 17, 1 << 19
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PID_MAX = "/proc/sys/kernel/pid_max"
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
    kernel.call("mount", "tmpfs", "/dev", "tmpfs", NO_SETUID | NO_DEVICES, "mode=755")
    for path in paths:
        if not within_any(path, (other for other in paths if other != path)):
            create = os.mkdir if os.path.isdir(path) else os.mknod
            with opened(os.path.realpath(path)) as source, opened(path, "/dev", create) as target:
                bind(source, target, READ_ONLY | NO_SETUID | NO_DEVICES)
    with opened("/dev") as root:
        restrict(root, READ_ONLY)
    os.chroot("/dev")
    os.chdir("/")


def unshare(network: bool) -> None:
    _unshare(_NEW_PID | (0 if network else _NEW_NET))
    if not network:
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


class Root:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._new_root = plan["new_root"]
        self._added: set[str] = set()
        # The tmpfs mounts that hold the way to each grant. Commands find them read-only, and we keep a writable copy.
        self._skeletons: dict[str, int] = {}
        self.masks: Masks = Masks(self._new_root)
        self.overlays: Overlays = Overlays(plan["overlays"], self._new_root)
        # While it is open, the kernel cannot give the machine's own setting another inode. See `_cap_process_ids`.
        self._machine_pid_max = os.open(_PID_MAX, os.O_PATH) if os.path.exists(_PID_MAX) else None

    def build(self) -> None:
        plan = self._plan
        with opened(self._new_root) as top:
            mount_new("tmpfs", top, "mode=755")
        # Or a granted folder above the new root would bring a copy of that root along.
        kernel.call("mount", None, self._new_root, None, _MS_UNBINDABLE, None)
        self._add_devices()
        os.mkdir(f"{self._new_root}/proc")
        granted = plan["readable"] + plan["writable"]
        home = [path for path in [os.path.realpath(plan["environment"]["HOME"])] if os.path.isdir(path)]
        empty = {path for path in plan["hidden"] if within_any(path, granted) and os.path.isdir(path)}
        private = [folder for folder in ("/tmp", "/dev/shm") if not within_any(folder, plan["writable"])]
        if "/tmp" in private:
            self._add(plan["temp"], "/tmp", NO_DEVICES)
        for folder in private:
            # The way down to a workspace or the state folder there must not be writable, as the private folder is.
            below = (path.removeprefix(f"{folder}/") for path in (*granted, *home) if path.startswith(f"{folder}/"))
            empty |= {f"{folder}/{path.partition('/')[0]}" for path in below} - set(granted)
        for path in sorted({*granted, *empty, *plan["stand_ins"], *plan["overlays"]}):
            if path in empty:
                with opened(path, self._new_root, os.mkdir) as target:
                    mount_new("tmpfs", target, "mode=755")
            elif within_any(path, plan["stand_ins"]):
                # Commands may have left anything in a stand-in, and that must not keep a sandbox from starting.
                with contextlib.suppress(OSError):
                    self._add_in_stand_in(path)
            else:
                self._add_grant(path)
        self._add_links(plan["links"] | _DEVICE_LINKS)
        # Programs expect a home, even an empty one.
        for path in home:
            with contextlib.suppress(OSError), opened(path, self._new_root, os.mkdir):
                pass
        self._ban_programs()
        mounts.apply(lambda _, target: self.masks.mask(target, None), plan["secrets"], self._new_root)
        for path in (*empty, "/"):
            with opened(path, self._new_root) as mount:
                self._skeletons[path] = mounts.clone(mount, recursive=False)
                restrict(mount, READ_ONLY)

    def _add_in_stand_in(self, path: str) -> None:
        plan = self._plan
        if path in plan["stand_ins"]:
            self._add(plan["stand_ins"][path], path, NO_DEVICES)
        if path in plan["overlays"]:
            self.overlays.mount(path)
        elif path not in plan["stand_ins"]:
            self._add_grant(path)

    def _add_grant(self, path: str, grant: str = "") -> None:
        """`grant` is the granted folder that holds `path`, if that is not granted itself."""
        devices = 0 if within(path, "/dev") else NO_DEVICES
        self._add(path, path, devices | (0 if (grant or path) in self._plan["writable"] else READ_ONLY))
        self._added.add(path)

    def _add(self, source: str, path: str, attributes: int) -> None:
        with opened(source) as place:
            self._create(path, os.mkdir if stat.S_ISDIR(os.fstat(place).st_mode) else os.mknod)
            with opened(path, self._new_root) as target:
                bind(place, target, NO_SETUID | attributes)

    def _create(self, path: str, create: Callable[..., None]) -> None:
        try:
            with opened(path, self._new_root, create):
                return
        except OSError as error:
            holders = [skeleton for skeleton in self._skeletons if within(path, skeleton)]
            if error.errno != errno.EROFS or not holders:
                raise
        holder = max(holders, key=len)
        with opened(path.removeprefix(holder), f"/proc/self/fd/{self._skeletons[holder]}/.", create):
            pass

    def _add_links(self, links: dict[str, str]) -> None:
        for path, text in links.items():
            with contextlib.suppress(OSError):
                self._create(path, functools.partial(os.symlink, text))

    def _add_devices(self) -> None:
        for device in filter(os.path.exists, DEVICES):
            self._add(device, device, READ_ONLY)
        with opened("/dev/pts", self._new_root, os.mkdir) as target:
            mount_new("devpts", target, "newinstance,ptmxmode=666,mode=620", NO_EXEC)
        # The masks' own files are kept where the real /dev/shm then buries them.
        self.masks.keep_files_at("/dev/shm")
        with opened("/dev/shm", self._new_root, os.mkdir) as target:
            mount_new("tmpfs", target, "mode=1777")

    def _ban_programs(self) -> None:
        script = f"{self._new_root}/dev/.blocked"
        _write(script, _BANNED.format(bash=self._plan["bash"]))
        os.chmod(script, 0o555)
        # Every grant is in place, so the new root may now be bound from.
        kernel.call("mount", None, self._new_root, None, MS_PRIVATE, None)
        with opened(script) as source:
            mounts.apply(
                lambda _, target: bind(source, target, READ_ONLY), self._plan["banned_programs"], self._new_root
            )

    def change_grants(self, plan: Plan) -> None:
        """Adds places while jobs run. A folder that holds a mount comes child by child, so as not to bury it."""
        old, self._plan = self._plan, plan
        before, after = ({*side["readable"], *side["writable"]} for side in (old, plan))
        gained = (after - before) | (set(plan["writable"]) - set(old["writable"]))
        holes = [*plan["hidden"], *plan["secrets"], "/proc"]
        for path in sorted(gained):
            self._add_around(path, path, holes, [*self._added, *self._skeletons, *plan["stand_ins"], "/tmp"])
        self._add_links(plan["links"])

    def _add_around(self, path: str, grant: str, holes: list[str], mounted: list[str]) -> None:
        if not any(within(place, path) and place != path for place in (*holes, *mounted)):
            self._add_grant(path, grant)
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_symlink():
                    self._add_links({entry.path: os.readlink(entry)})
                elif entry.path not in holes and entry.path not in mounted:
                    with contextlib.suppress(OSError):
                        self._add_around(entry.path, grant, holes, mounted)

    def enter(self) -> None:
        """For the first process of the new PID namespace."""
        for descriptor in (self.masks.folder, *self._skeletons.values()):
            os.close(descriptor)
        self.overlays.close()
        self._cap_process_ids()
        # Read-only, since root needs no capability to write the kernel's settings.
        flags = READ_ONLY | NO_SETUID | NO_DEVICES | NO_EXEC
        kernel.call("mount", "proc", f"{self._new_root}/proc", "proc", flags, None)
        os.chroot(self._new_root)
        os.chdir("/")

    def _cap_process_ids(self) -> None:
        """Root is exempt from RLIMIT_NPROC, so only pid_max can limit its processes.

        Older kernels have one pid_max for the whole machine, which must never be written. Where each PID namespace has
        its own, the same path leads to another inode in here than it did outside.
        """
        if self._machine_pid_max is not None:
            with contextlib.suppress(OSError):
                if not os.path.samestat(os.fstat(self._machine_pid_max), os.stat(_PID_MAX)):
                    _write(_PID_MAX, str(MAX_PROCESSES + 1))
            os.close(self._machine_pid_max)
