"""A thread that waits in a system call, as the keeper sees it: its memory, and where its paths lead."""

import ctypes
import errno
import os
import struct
import sys

from tools.shell.runner import kernel

if sys.platform != "linux":
    raise ImportError("only for Linux")

CURRENT_FOLDER = -100
_USUAL_PATH_BYTES, _PATH_BYTES = 256, 4096
_IOVEC = struct.Struct("PN")
_ZERO, _ONE, _PROBE_BYTES, _CURRENT_FOLDER = map(ctypes.c_long, (0, 1, 24, CURRENT_FOLDER))
_ENCODING = sys.getfilesystemencoding()
_MAX_LINKS = 40
_NO_SYMLINKS = 4
_EXITING = 0x4
_DELETED = b" (deleted)"
# The kernel's own ERESTARTSYS. On the way out it becomes EINTR or a new try, as the handler asked.
_RESTART_AFTER_HANDLER = 512
_OPEN_STATUS_FILES = 64


class ClosedMemoryError(OSError):
    """As the runner's is, whose only writes are to terminals."""


class KernelsError(Exception):
    """The keeper has nothing to add: the kernel refuses the call, and knows best with which error, or may make it."""


class Callers:
    """Every write of every command passes through here, so buffers and arguments are made once."""

    def __init__(self, stage: str) -> None:
        """`stage` is where the keeper finds the sandbox's root, or "" if they share one."""
        self._stage = stage
        # Folders on stalled disks, each with a final slash. A look into one would hold up every command.
        self.closed: tuple[str, ...] = ()
        # The link in /proc by which the last path led to a file that has no name, if it did.
        self.unnamed = ""
        self._statuses: dict[int, int] = {}
        self._buffer = ctypes.create_string_buffer(_PATH_BYTES + 1)
        self._local = _IOVEC.pack(ctypes.addressof(self._buffer), _PATH_BYTES)
        libc = ctypes.PyDLL(None, use_errno=True)
        self._read, self._syscall = libc.process_vm_readv, libc.syscall
        self._openat2 = ctypes.c_long(kernel.number("openat2"))
        self._probes = [struct.pack("QQQ", os.O_PATH | last, 0, _NO_SYMLINKS) for last in (os.O_NOFOLLOW, 0)]
        self._root = os.fsencode(stage)

    def text(self, thread: int, address: int) -> bytes:
        """The C string at `address`. The kernel stops reading at the first page that is not mapped."""
        for wanted in (_USUAL_PATH_BYTES, _PATH_BYTES):
            size = self._read(thread, self._local, _ONE, _IOVEC.pack(address, wanted), _ONE, _ZERO)
            if size < 0:
                code = ctypes.get_errno()
                raise (ClosedMemoryError if code == errno.EPERM else OSError)(code, "its memory cannot be read")
            self._buffer[size] = b"\0"
            if len(text := self._buffer.value) < wanted:
                return text
        raise OSError(errno.ENAMETOOLONG, "the text has no end")

    def resolve(self, thread: int, folder: int, text: bytes, follow: bool) -> str:
        """The real path, in the sandbox, that `text` names from the caller's descriptor `folder`."""
        start, self.unnamed = self._root, ""
        if text[:1] != b"/":
            start, text = _start_of(link_to(thread, folder).encode(), text)
        # Nearly every path has no link on its way, which one call proves.
        if not self.closed and b"/.." not in text:
            place = self._syscall(self._openat2, _CURRENT_FOLDER, start + text, self._probes[follow], _PROBE_BYTES)
            if place >= 0:
                os.close(place)
            if (place >= 0 or ctypes.get_errno() == errno.ENOENT) and start.startswith(self._root):
                path = os.path.normpath((start + text)[len(self._root) :].decode(_ENCODING, "surrogateescape"))
                return path[1:] if path[1:2] == "/" else path
        return self._walk(thread, os.fsdecode(start).removeprefix(self._stage) or "/", os.fsdecode(text), follow)

    def _link(self, path: str) -> str:
        """Where a link in /proc leads. The keeper is shown such a path from its own root."""
        return os.readlink(path).removeprefix(self._stage) or "/"

    def _walk(self, thread: int, real: str, path: str, follow: bool) -> str:
        steps, links = [step for step in path.split("/") if step], 0
        while steps:
            if steps[0] == ".." and not real.startswith("/proc/"):
                # It fails as the call would, if there is no such folder to climb out of.
                os.stat(f"{self._stage}{real}/")
            here = os.path.normpath(os.path.join(real, steps.pop(0)))
            if f"{here}/".startswith(self.closed):
                raise OSError(errno.EIO, "the disk does not answer")
            if (not steps and not follow) or (target := self._target(thread, here)) is None:
                real = here
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, "the links lead in a circle")
            else:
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
                target = self._link(link := f"/proc/{thread}{path.removeprefix('/proc/self')}")
                self.unnamed = link if _is_deleted(os.fsencode(link)) else ""
                return target
            if not path.startswith("/proc/"):
                return os.readlink(self._stage + path)
            # The process may be one outside, whose files are not ours to hand over.
            if _is_deleted(os.fsencode(self._stage + path)):
                raise KernelsError
            return self._link(self._stage + path)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG and len(os.path.basename(path)) < 256:
                raise
            return None

    def umask(self, thread: int) -> int:
        """Opening a status file costs as much as reading it, so those of the last callers stay open."""
        if thread in self._statuses:
            try:
                return _umask_in(self._statuses[thread])
            except ProcessLookupError:
                os.close(self._statuses.pop(thread))
        if len(self._statuses) >= _OPEN_STATUS_FILES:
            os.close(self._statuses.pop(next(iter(self._statuses))))
        self._statuses[thread] = os.open(f"/proc/{thread}/status", os.O_RDONLY)
        return _umask_in(self._statuses[thread])


def _start_of(link: bytes, text: bytes) -> tuple[bytes, bytes]:
    """The folder that a relative path starts from, and the rest of the way with a first slash."""
    try:
        start = os.readlink(link)
    except FileNotFoundError:
        raise OSError(errno.EBADF, "no such descriptor is open") from None
    if not start.endswith(_DELETED) or not _is_deleted(link):
        return start, b"/" + text
    # A removed folder holds nothing, but can be climbed out of, as in `rm -r ../build && mkdir ../build`.
    steps = [step for step in text.split(b"/") if step not in (b"", b".")]
    if steps[:1] != [b".."]:
        raise OSError(errno.ENOENT, "the folder was removed")
    while steps[:1] == [b".."]:
        start, steps = os.path.dirname(start), steps[1:]
    return start, b"/" + b"/".join(steps)


def _is_deleted(link: bytes) -> bool:
    """Whether a link in /proc leads to what has lost its name. A real name may have the same ending."""
    target = os.readlink(link)
    try:
        return target.endswith(_DELETED) and not os.path.samestat(os.stat(link), os.lstat(target))
    except OSError:
        return True


def interruption(thread: int) -> int:
    """The error with which the kernel would end the thread's wait, to run a signal handler. 0 if no signal waits."""
    with open(f"/proc/{thread}/status", "rb") as file:
        status = dict(line.split(b":", 1) for line in file)
    own, shared, blocked = (int(status[field], 16) for field in (b"SigPnd", b"ShdPnd", b"SigBlk"))
    if own & ~blocked or (shared & ~blocked and int(status[b"Threads"]) == 1):
        return _RESTART_AFTER_HANDLER
    # The first thread is offered its process's signals first. Had another taken this one, no restart would follow.
    return errno.EINTR if shared & ~blocked and int(status[b"Tgid"]) == thread else 0


def _umask_in(status: int) -> int:
    # A thread that is ending has none, and nobody waits for its call.
    return int(os.pread(status, 128, 0).partition(b"\nUmask:\t")[2][:4] or b"77", 8)


def link_to(thread: int | str, register: int) -> str:
    """The link in /proc for a call's argument that is a descriptor, which is a C int."""
    descriptor = (register + 2**31) % 2**32 - 2**31
    return f"/proc/{thread}/cwd" if descriptor == CURRENT_FOLDER else f"/proc/{thread}/fd/{descriptor}"


def has_died(server: int) -> bool:
    """A dying process closes its sockets a moment before its children get a new parent."""
    try:
        with open(f"/proc/{server}/stat", "rb") as file:
            return os.getppid() != server or bool(int(file.read().rpartition(b")")[2].split()[6]) & _EXITING)
    except OSError:
        return True
