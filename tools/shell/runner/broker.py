"""The keeper's answers to the system calls that the filter cannot judge."""

import contextlib
import errno
import fcntl
import os
import struct
import sys

from tools.shell.runner import kernel
from tools.shell.runner.confinement.seccomp import SHARED_MEMORY_CALLS, SOCKET_CALLS, TIOCGPTPEER
from tools.shell.runner.network.socket_broker import SocketBroker
from tools.shell.runner.processes import tracking
from tools.shell.runner.shared_memory import SharedMemory

if sys.platform != "linux":
    raise ImportError("only for Linux")

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_QUESTION = struct.Struct("=QIIiIQ" + "i4x" * 6)
_HEADER = struct.Struct("=QI4xi")
_WHOLE_ARGUMENTS = struct.Struct("=32x6Q")
_GO_AHEAD = 1
_AS_THE_RESULT = 2
_PTMX = os.makedev(5, 2)


def answer(listener: int, sockets: object, memory: SharedMemory) -> None:
    question = bytearray(_QUESTION.size)
    # The caller may die at any point, and its question with it.
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _RECEIVE, question)
        ticket, caller, call = _HEADER.unpack_from(question)
        first, _, third, *_ = _QUESTION.unpack(question)[6:]
        if isinstance(sockets, SocketBroker) and call in map(kernel.number, SOCKET_CALLS):
            sockets.answer(listener, ticket, caller, call, _WHOLE_ARGUMENTS.unpack(question))
            return
        if call == kernel.number("shmget"):
            try:
                segment, error = memory.get(first, _WHOLE_ARGUMENTS.unpack(question)[1], third), 0
            except OSError as refusal:
                segment, error = 0, refusal.errno or errno.EACCES
            kernel.call("ioctl", listener, _SEND, struct.pack("=QqiI", ticket, segment, -error, 0))
            return
        if call in map(kernel.number, SHARED_MEMORY_CALLS):
            # As in an IPC namespace, where no other segment exists.
            error = 0 if memory.owns(first) else errno.EINVAL
        elif call == kernel.number("ioctl"):
            with contextlib.suppress(OSError):
                _hand_over_terminal(listener, ticket, caller, first, third)
                return
            error = 0
        else:
            error = _judge_signal(third if call == kernel.number("fcntl") else first)
        kernel.call("ioctl", listener, _SEND, struct.pack("=QqiI", ticket, 0, -error, 0 if error else _GO_AHEAD))


def _judge_signal(target: int) -> int:
    """0 if the process, or the group when negative, is inside the sandbox. Otherwise an errno."""
    if target == 0:
        return 0
    if target == -1:
        return errno.EPERM
    # A group never spans sessions, and the runner began a new one: any member speaks for all.
    members = [target] if target > 0 else tracking.in_group(-target)
    if not members or tracking.status(members[0]) is None:
        return errno.ESRCH
    return 0 if tracking.is_descendant(members[0]) else errno.EPERM


def _hand_over_terminal(listener: int, ticket: int, caller: int, descriptor: int, flags: int) -> None:
    """Open the far end of a pseudo-terminal that the caller holds."""
    with contextlib.ExitStack() as opened:

        def keep(new: int) -> int:
            opened.callback(os.close, new)
            return new

        process = keep(kernel.call("pidfd_open", tracking.thread_group(caller), 0))
        master = keep(kernel.call("pidfd_getfd", process, descriptor, 0))
        if os.fstat(master).st_rdev != _PTMX:
            raise OSError(errno.ENOTTY, "not a pseudo-terminal")
        peer = keep(kernel.call("ioctl", master, TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY))
        request = struct.pack("=QIIII", ticket, _AS_THE_RESULT, peer, 0, flags & os.O_CLOEXEC)
        kernel.call("ioctl", listener, _ADD_DESCRIPTOR, request)
