"""Hears of each system call that writes or names a file: `Writes` judges it, and the `Deputy` makes it."""

import contextlib
import errno
import fcntl
import functools
import os
import stat
import struct
import sys
from collections.abc import Callable, Sequence

from tools.shell.runner import kernel
from tools.shell.runner.trail import TrailWriter
from tools.shell.runner.wire import Protected
from tools.shell.runner.writes import caller
from tools.shell.runner.writes.caller import CURRENT_FOLDER as HERE
from tools.shell.runner.writes.caller import KernelsError
from tools.shell.runner.writes.deputy import CREATING, DONE, GO_AHEAD, Deputy, WouldBlockError
from tools.shell.runner.writes.rules import Writes

if sys.platform != "linux":
    raise ImportError("only for Linux")

_SEND, _IS_WAITING, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_WAKE_ON_THIS_CPU = _LET_THROUGH = 1
_ANSWER, _DESCRIPTOR = struct.Struct("=QqiI"), struct.Struct("=QIIII")
_REMOVE_FOLDER, _FOLLOW_SOURCE, _EMPTY_PATH, _EXCHANGE = 0x200, 0x400, 0x1000, 2
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_RETRY_MILLISECONDS = 5


class Tracer:
    def __init__(self, writes: Writes, deputy: Deputy, trail: TrailWriter, listener: int) -> None:
        self.writes: Writes = writes
        self.deputy: Deputy = deputy
        self._trail, self._listener = trail, listener
        self._callers = caller.Callers(writes.stage)
        self._thread = self._close_on_exec = 0
        # Calls that would have blocked, as the arguments of `answer`.
        self._parked: list[tuple[int, int, int, Sequence[int]]] = []
        # Since Linux 6.6. It saves most of the cost of a call.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        calls: dict[str, Callable[..., int]] = {
            "openat": self._open,
            "open": functools.partial(self._open, HERE),
            "creat": lambda path, mode, *_: self._open(HERE, path, _CREAT, mode),
            "truncate": self._truncate,
            "mkdirat": self._mkdir,
            "mkdir": functools.partial(self._mkdir, HERE),
            "mknodat": self._mknod,
            "mknod": functools.partial(self._mknod, HERE),
            "symlinkat": self._symlink,
            "symlink": lambda target, path, *_: self._symlink(target, HERE, path),
            "linkat": self._link,
            "link": lambda source, path, *_: self._link(HERE, source, HERE, path, 0),
            "renameat2": self._rename,
            "renameat": lambda *arguments: self._rename(*arguments[:4], 0),
            "rename": lambda source, path, *_: self._rename(HERE, source, HERE, path, 0),
            "unlinkat": self._remove,
            "unlink": lambda path, *_: self._remove(HERE, path, 0),
            "rmdir": lambda path, *_: self._remove(HERE, path, _REMOVE_FOLDER),
        }
        self.calls = {kernel.number(name): handle for name, handle in calls.items() if kernel.has(name)}
        if deputy.is_needed:
            writes.written.note("traced")

    def protect(self, protected: Protected) -> Protected:
        self._callers.closed = tuple(f"{point}/" for point in protected["closed"])
        return self.writes.protect(protected)

    @property
    def milliseconds_to_wait(self) -> float | None:
        return _RETRY_MILLISECONDS if self._parked else self.writes.written.milliseconds_to_wait

    def catch_up(self, *, at_once: bool) -> None:
        self.writes.written.check_closed(at_once=at_once)
        if self._parked:
            parked, self._parked = self._parked, []
            for ticket, thread, call, arguments in parked:
                # The caller may have been killed.
                with contextlib.suppress(OSError):
                    fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("=Q", ticket))
                    # Once the keeper has heard a call, the kernel lets only a fatal signal end it.
                    if code := caller.interruption(thread):
                        fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(ticket, 0, -code, 0))
                    else:
                        self.answer(ticket, thread, call, arguments)

    def answer(self, ticket: int, thread: int, call: int, arguments: Sequence[int]) -> None:
        self._thread = thread
        value = code = 0
        try:
            outcome = self.calls[call](*arguments)
            if outcome >= 0:
                value = self._hand_over(ticket, outcome)
        except WouldBlockError:
            self._parked.append((ticket, thread, call, arguments))
            return
        except (KernelsError, caller.ClosedMemoryError):
            outcome = GO_AHEAD
        except OSError as error:
            outcome, code = DONE, error.errno or errno.EIO
        fcntl.ioctl(
            self._listener, _SEND, _ANSWER.pack(ticket, value, -code, _LET_THROUGH if outcome == GO_AHEAD else 0)
        )

    def _hand_over(self, ticket: int, descriptor: int) -> int:
        """Ours is closed before the caller goes on: a program cannot be run while it is open for writing."""
        try:
            request = bytearray(_DESCRIPTOR.pack(ticket, 0, descriptor, 0, self._close_on_exec))
            number: int = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)
            return number
        finally:
            os.close(descriptor)

    def _path(self, folder: int, address: int, *, follow: bool = False) -> tuple[str, str]:
        """The real path, and the ending by which the caller said that it must be a folder."""
        text = self._callers.text(self._thread, address)
        is_dotted = text.rstrip(b"/").rpartition(b"/")[2] in (b".", b"..")
        if not text or (is_dotted and not follow):
            raise KernelsError
        ending = "/." if is_dotted else "/" if text[-1:] == b"/" else ""
        return self._callers.resolve(self._thread, folder, text, follow), ending

    def _made(self, folder: int, address: int) -> tuple[str, str]:
        path, slash = self._path(folder, address)
        self._trail.made(path)
        return path, slash

    def _take_umask(self, path: str) -> None:
        if self.deputy.covers(f"{path}/") or not self.writes.is_ordinary(path):
            os.umask(self._callers.umask(self._thread))

    def _open(self, folder: int, address: int, flags: int, mode: int, *_: int) -> int:
        flags, mode, self._close_on_exec = flags & 0x7FFFFFFF, mode & 0o7777, flags & os.O_CLOEXEC
        follow = bool(flags & os.O_DIRECTORY) or (not flags & os.O_NOFOLLOW and flags & _EXCLUSIVE != _EXCLUSIVE)
        path, slash = self._path(folder, address, follow=follow)
        if link := self._callers.unnamed:
            if (place := self.deputy.hold_unnamed(link)) is None:
                raise KernelsError
            try:
                return os.open(f"/proc/self/fd/{place}", flags)
            finally:
                os.close(place)
        self._trail.opened(path)
        if flags & CREATING:
            self._take_umask(path)
        if not self.writes.is_ordinary(path) and (outcome := self.writes.open(path, flags, mode)) != GO_AHEAD:
            return outcome
        return self.deputy.open(path + slash, flags, mode)

    def _truncate(self, address: int, length: int, *_: int) -> int:
        if length >= 2**63:
            raise KernelsError
        if (descriptor := self._open(HERE, address, os.O_WRONLY | os.O_NONBLOCK, 0)) == GO_AHEAD:
            return GO_AHEAD
        try:
            os.ftruncate(descriptor, length)
        finally:
            os.close(descriptor)
        return DONE

    def _mkdir(self, folder: int, address: int, mode: int, *_: int) -> int:
        path, mode = self._made(folder, address)[0], mode & 0o7777
        self._take_umask(path)
        if not self.writes.is_ordinary(path) and self.writes.make(path, stat.S_IFDIR, mode) == DONE:
            return DONE
        return self.deputy.change(path, os.mkdir, mode)

    def _mknod(self, folder: int, address: int, mode: int, *_: int) -> int:
        if stat.S_IFMT(mode := mode & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK):
            raise KernelsError
        path, slash = self._made(folder, address)
        self._take_umask(path)
        self.writes.make(path, stat.S_IFIFO)
        return self.deputy.change(path + slash, os.mknod, mode)

    def _symlink(self, target: int, folder: int, address: int, *_: int) -> int:
        (path, slash), text = self._made(folder, address), self._callers.text(self._thread, target)
        if not self.writes.is_ordinary(path) and self.writes.make(path, stat.S_IFLNK, target=text) == DONE:
            return DONE
        return self.deputy.change(path + slash, functools.partial(os.symlink, text))

    def _remove(self, folder: int, address: int, flags: int, *_: int) -> int:
        if flags & 0xFFFFFFFF & ~_REMOVE_FOLDER:
            raise KernelsError
        action = os.rmdir if flags & _REMOVE_FOLDER else os.unlink
        try:
            path, slash = self._path(folder, address)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG or b"/" in (name := self._callers.text(self._thread, address)):
                raise
            return self.deputy.remove_too_deep(caller.link_to(self._thread, folder), name, action)
        self._trail.removed(path)
        if not self.writes.is_ordinary(path):
            self.writes.remove(path)
        return self.deputy.change(path + slash, action)

    def _link(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> int:
        if flags & 0xFFFFFFFF & ~(_FOLLOW_SOURCE | _EMPTY_PATH):
            raise KernelsError
        if flags & _EMPTY_PATH and not self._callers.text(self._thread, old):
            link = os.fsencode(caller.link_to("self", old_folder))
            source, old_slash = self._callers.resolve(self._thread, HERE, link, True), ""
        else:
            source, old_slash = self._path(old_folder, old, follow=bool(flags & _FOLLOW_SOURCE))
        unnamed = self._callers.unnamed
        path, slash = self._made(folder, address)
        if not self.writes.is_ordinary_move(source, path):
            self.writes.link(source, path)
        if unnamed and (place := self.deputy.hold_unnamed(unnamed)) is not None:
            try:
                return self.deputy.name_unnamed(place, path + slash)
            finally:
                os.close(place)
        return self.deputy.link(source + old_slash, path + slash)

    def _rename(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> int:
        (source, old_slash), (path, slash) = self._path(old_folder, old), self._path(folder, address)
        self._trail.moved(source, path)
        flags &= 0xFFFFFFFF
        is_ordinary = not flags & _EXCHANGE and self.writes.is_ordinary_move(source, path)
        if not is_ordinary and self.writes.rename(source, path, flags) == DONE:
            return DONE
        return self.deputy.rename(source + old_slash, path + slash, flags)
