"""Hears of each system call that writes or names a file before it happens, and has `Writes` judge it."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
import struct
import sys
from collections.abc import Callable, Sequence

from tools.shell.runner import kernel
from tools.shell.runner.processes import tracking
from tools.shell.runner.trail import TrailWriter
from tools.shell.runner.wire import Protected
from tools.shell.runner.writes import caller
from tools.shell.runner.writes.caller import CURRENT_FOLDER as HERE
from tools.shell.runner.writes.rules import DONE, GO_AHEAD, Writes

if sys.platform != "linux":
    raise ImportError("only for Linux")

_SEND, _IS_WAITING, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_WAKE_ON_THIS_CPU = 1
_ANSWER = struct.Struct("=QqiI")
_FOLLOW_SOURCE, _EXCHANGE = 0x400, 2
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


class Tracer:
    def __init__(self, writes: Writes, trail: TrailWriter, listener: int, runner: int) -> None:
        self.writes: Writes = writes
        self._trail = trail
        self._listener, self._runner = listener, runner
        self._callers = caller.Callers(writes.stage)
        self._thread = self._close_on_exec = 0
        self._texts: dict[int, bytes] = {}
        # Since Linux 6.6. It saves most of the cost of a call.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        calls: dict[str, Callable[..., int]] = {
            "openat": self._open,
            "open": lambda *rest: self._open(HERE, *rest),
            "creat": lambda path, mode, *_: self._open(HERE, path, _CREAT, mode),
            "truncate": lambda path, length, *_: writes.truncate(
                self._made(HERE, path, follow=True), min(length, 2**63 - 1)
            ),
            "mkdirat": self._mkdir,
            "mkdir": lambda *rest: self._mkdir(HERE, *rest),
            "mknodat": lambda folder, path, *_: writes.make(self._path(folder, path), stat.S_IFIFO),
            "mknod": lambda path, *_: writes.make(self._path(HERE, path), stat.S_IFIFO),
            "symlinkat": self._symlink,
            "symlink": lambda target, path, *_: self._symlink(target, HERE, path),
            "linkat": self._link,
            "link": lambda source, path, *_: self._link(HERE, source, HERE, path, 0),
            "renameat2": self._rename,
            "renameat": lambda *arguments: self._rename(*arguments[:4], 0),
            "rename": lambda source, path, *_: self._rename(HERE, source, HERE, path, 0),
            "unlinkat": self._remove,
            "unlink": lambda path, *_: self._remove(HERE, path),
            "rmdir": lambda path, *_: self._remove(HERE, path),
        }
        self.calls = {kernel.number(name): handle for name, handle in calls.items() if kernel.has(name)}

    def protect(self, protected: Protected) -> Protected:
        self._callers.closed = tuple(f"{point}/" for point in protected["closed"])
        return self.writes.protect(protected)

    def answer(self, ticket: int, thread: int, call: int, arguments: Sequence[int]) -> None:
        self._thread = thread
        self._texts.clear()
        try:
            outcome = self.calls[call](*arguments)
        except OSError as error:
            if not self._may_go_unseen(error, call, arguments):
                self._reply(ticket, 0, error.errno or errno.EIO)
                return
            outcome = GO_AHEAD
        if outcome == GO_AHEAD:
            self._let_through(ticket)
        elif outcome == DONE:
            self._reply(ticket, 0)
        else:
            self._hand_over(ticket, outcome)

    def _may_go_unseen(self, error: OSError, call: int, arguments: Sequence[int]) -> bool:
        """A few calls go on although we could not tell where they lead."""
        if error.errno == errno.ENAMETOOLONG and call == kernel.number("unlinkat"):
            # A tree too deep to have a path holds nothing that we protect, and must stay removable.
            return not any(b"/" in text for text in self._texts.values())
        if error.errno != errno.EPERM or self._texts:
            return False
        # The runner's memory is closed, but its code is ours, and opens only terminals.
        may_open_terminal = call == kernel.number("openat") and not arguments[2] & (os.O_CREAT | os.O_TRUNC)
        return may_open_terminal and caller.is_starting_shell(self._thread, self._runner)

    def _let_through(self, ticket: int) -> None:
        """The kernel reads the path again. Only a program that means to slip past us changes it while it waits."""
        is_unchanged = True
        try:
            for address, text in self._texts.items():
                is_unchanged &= self._callers.text(self._thread, address) == text
        except OSError:
            is_unchanged = False
        if is_unchanged:
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(ticket, 0, 0, 1))
        else:
            # This fails if the caller has died or was interrupted, which explains the change.
            fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("=Q", ticket))
            tracking.send(self._thread, signal.SIGKILL)
            self.writes.written.note("tampered")

    def _reply(self, ticket: int, value: int, error: int = 0) -> None:
        fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(ticket, value, -error, 0))

    def _hand_over(self, ticket: int, descriptor: int) -> None:
        request = struct.pack("=QIIII", ticket, 0, descriptor, 0, self._close_on_exec)
        try:
            number = kernel.call("ioctl", self._listener, _ADD_DESCRIPTOR, request)
        except OSError as error:
            self._reply(ticket, 0, error.errno or errno.EIO)
        else:
            self._reply(ticket, number)
        finally:
            os.close(descriptor)

    def _path(self, folder: int, address: int, *, follow: bool = False) -> str:
        self._texts[address] = text = self._callers.text(self._thread, address)
        # A descriptor is a C int.
        return self._callers.resolve(self._thread, (folder + 2**31) % 2**32 - 2**31, text, follow)

    def _made(self, folder: int, address: int, *, follow: bool = False) -> str:
        self._trail.made(path := self._path(folder, address, follow=follow))
        return path

    def _remove(self, folder: int, address: int, *_: int) -> int:
        self._trail.removed(path := self._path(folder, address))
        return GO_AHEAD if self.writes.is_ordinary(path) else self.writes.remove(path)

    def _umask(self) -> int:
        return caller.umask(self._thread)

    def _open(self, folder: int, address: int, flags: int, mode: int, *_: int) -> int:
        self._close_on_exec = flags & os.O_CLOEXEC
        path = self._path(folder, address, follow=not flags & os.O_NOFOLLOW and flags & _EXCLUSIVE != _EXCLUSIVE)
        self._trail.opened(path)
        if self.writes.is_ordinary(path):
            return GO_AHEAD
        return self.writes.open(path, flags & 0x7FFFFFFF, lambda: mode & 0o777 & ~self._umask())

    def _mkdir(self, folder: int, address: int, mode: int, *_: int) -> int:
        if self.writes.is_ordinary(path := self._made(folder, address)):
            return GO_AHEAD
        return self.writes.make(path, stat.S_IFDIR, lambda: mode & 0o777 & ~self._umask())

    def _symlink(self, target: int, folder: int, address: int, *_: int) -> int:
        path = self._made(folder, address)
        return self.writes.make(path, stat.S_IFLNK, target=self._callers.text(self._thread, target))

    def _link(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> int:
        source = self._path(old_folder, old, follow=bool(flags & _FOLLOW_SOURCE))
        path = self._made(folder, address)
        return GO_AHEAD if self.writes.is_ordinary_move(source, path) else self.writes.link(source, path)

    def _rename(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> int:
        source, path = self._path(old_folder, old), self._path(folder, address)
        self._trail.moved(source, path)
        if not flags & _EXCHANGE and self.writes.is_ordinary_move(source, path):
            return GO_AHEAD
        return self.writes.rename(source, path, flags & 0xFFFFFFFF)
