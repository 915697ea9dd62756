"""A thread that waits in a system call, as the keeper sees it: its memory, and where its paths lead."""

import ctypes
import errno
import os
import struct
import sys

from tools.shell.runner import kernel, processes

assert sys.platform == "linux"

CURRENT_FOLDER = -100
_PATH_BYTES = 4096
_MAX_LINKS = 40
_NO_SYMLINKS = 4
_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40


class Callers:
    """Every write of every command passes through here, so buffers and arguments are made once."""

    def __init__(self, stage: str) -> None:
        """`stage` is where the keeper finds the sandbox's root, or "" if they share one."""
        self._stage = stage
        # Folders on stalled disks, each with a final slash. A look into one would hold up every command.
        self.closed: tuple[str, ...] = ()
        self._buffer = ctypes.create_string_buffer(_PATH_BYTES + 1)
        self._local = struct.pack("PN", ctypes.addressof(self._buffer), _PATH_BYTES)
        libc = ctypes.CDLL(None, use_errno=True)
        self._read, self._syscall = libc.process_vm_readv, libc.syscall
        word, pointer = ctypes.c_long, ctypes.c_char_p
        self._read.argtypes = (ctypes.c_int, pointer, word, pointer, word, word)
        self._syscall.argtypes = (word, word, pointer, pointer, word)
        self._openat2 = kernel.number("openat2")
        self._probes = [struct.pack("QQQ", os.O_PATH | last, 0, _NO_SYMLINKS) for last in (os.O_NOFOLLOW, 0)]

    def text(self, thread: int, address: int) -> bytes:
        """The C string at `address`. The kernel stops reading at the first page that is not mapped."""
        size = self._read(thread, self._local, 1, struct.pack("PN", address, _PATH_BYTES), 1, 0)
        if size < 0:
            raise OSError(ctypes.get_errno(), "the caller's memory cannot be read")
        self._buffer[size] = b"\0"
        return self._buffer.value

    def resolve(self, thread: int, folder: int, text: bytes, follow: bool) -> str:
        """The real path, in the sandbox, that `text` names from the caller's descriptor `folder`."""
        path, start = os.fsdecode(text), ""
        if not path.startswith("/"):
            start = self._link(f"/proc/{thread}/cwd" if folder == CURRENT_FOLDER else f"/proc/{thread}/fd/{folder}")
        whole = f"{start}/{path}".replace("//", "/")
        if not self.closed and "/.." not in whole and whole.startswith("/") and self._has_no_link(whole, follow):
            return os.path.normpath(whole)
        return self._walk(thread, start or "/", path, follow)

    def _has_no_link(self, path: str, follow: bool) -> bool:
        place = self._syscall(self._openat2, CURRENT_FOLDER, os.fsencode(self._stage + path), self._probes[follow], 24)
        if place < 0:
            return ctypes.get_errno() == errno.ENOENT
        os.close(place)
        return True

    def _link(self, path: str) -> str:
        """Where a link in /proc leads. The keeper is shown such a path from its own root."""
        return os.readlink(path).removeprefix(self._stage) or "/"

    def _walk(self, thread: int, real: str, path: str, follow: bool) -> str:
        steps, links = [step for step in path.split("/") if step], 0
        while steps and links < _MAX_LINKS:
            here = os.path.normpath(os.path.join(real, steps.pop(0)))
            if f"{here}/".startswith(self.closed):
                raise OSError(errno.EIO, "the disk does not answer")
            if (not steps and not follow) or (target := self._target(thread, here)) is None:
                real = here
            else:
                links += 1
                steps[:0] = filter(None, target.split("/"))
                real = "/" if target.startswith("/") else real
        return real

    def _target(self, thread: int, path: str) -> str | None:
        if path == "/proc/thread-self":
            return "self"
        try:
            if path == "/proc/self":
                return None
            if path.startswith("/proc/self/"):
                return self._link(f"/proc/{thread}{path.removeprefix('/proc/self')}")
            return self._link(self._stage + path) if path.startswith("/proc/") else os.readlink(self._stage + path)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG and len(os.path.basename(path)) < 256:
                raise
            return None


def umask(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as file:
        return int(file.read().partition(b"\nUmask:")[2].split()[0], 8)


def is_starting_shell(thread: int, runner: int) -> bool:
    """Whether it was forked from the runner, and has run no program yet."""
    process = processes.thread_group(thread)
    while process != runner:
        process, flags = _parent_and_flags(process)
        if not flags & _FORKED_WITHOUT_EXEC:
            return False
    return True


def has_died(server: int) -> bool:
    """A dying process closes its sockets a moment before its children get a new parent."""
    try:
        return os.getppid() != server or bool(_parent_and_flags(server)[1] & _EXITING)
    except OSError:
        return True


def _parent_and_flags(process: int) -> tuple[int, int]:
    with open(f"/proc/{process}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    return int(fields[1]), int(fields[6])
