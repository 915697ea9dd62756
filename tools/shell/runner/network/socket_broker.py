"""TCP for commands that share the machine's network, as they do under Landlock.

Landlock's own rules name ports but not addresses, so the keeper makes each socket itself, tied to the loopback device,
and keeps a copy. It binds and connects that copy, to an address that it has read once, so a command gains nothing by
changing its memory after the check. It cannot borrow the command's socket instead: Docker denies `pidfd_getfd`.

A command reaches the sandbox's own listeners directly. The server decides about every other connection.
"""

import contextlib
import ctypes
import errno
import os
import resource
import select
import socket
import struct
import sys
from collections.abc import Sequence
from typing import NamedTuple

from tools.shell.runner import kernel
from tools.shell.runner.confinement.landlock import TCP_ABI
from tools.shell.runner.network import network_wire
from tools.shell.runner.network.socket_table import address_text, is_loopback, listeners
from tools.shell.runner.processes import tracking

if sys.platform != "linux":
    raise ImportError("only for Linux")

_SEND, _ADD_DESCRIPTOR = 0xC0182101, 0x40182103
_GO_AHEAD, _AS_THE_RESULT = 1, 2
# For each family: where the address lies in a `sockaddr`, the loopback address, and the wildcard.
_FAMILIES = {socket.AF_INET: (slice(4, 8), "127.0.0.1", "0.0.0.0"), socket.AF_INET6: (slice(8, 24), "::1", "::")}
# No TCP socket can be bound or connected with a shorter `sockaddr`. Netlink's is shorter.
_SHORTEST_ADDRESS = 16
# Records of closed sockets are looked for once there are this many more than last time.
_SPARE_RECORDS = 64


class _Call(NamedTuple):
    """A system call that waits for its answer."""

    listener: int
    ticket: int

    def finish(self, code: int = 0, flags: int = 0) -> None:
        # The caller may have been killed meanwhile.
        with contextlib.suppress(OSError):
            kernel.call("ioctl", self.listener, _SEND, struct.pack("=QqiI", self.ticket, 0, -code, flags))

    def let_through(self) -> None:
        self.finish(flags=_GO_AHEAD)


class _Copy:
    """Our copy of a socket that is not yet connected or listening. While we hold it, it holds its port."""

    def __init__(self, made: socket.socket, inode: int, process: int, descriptor: int) -> None:
        self.socket, self.inode = made, inode
        # Where the command last had it.
        self.process, self.descriptor = process, descriptor
        self.is_bound = False

    def is_abandoned(self) -> bool:
        return _inode(self.process, self.descriptor) != self.inode

    def spell(self, address: str) -> str:
        return f"::ffff:{address}" if self.socket.family == socket.AF_INET6 and ":" not in address else address

    def connect(self, address: str, port: int) -> tuple[int, bool]:
        """An errno, and whether the command expects to wait. The keeper itself must never wait."""
        blocks = os.get_blocking(self.socket.fileno())
        os.set_blocking(self.socket.fileno(), False)
        code = self.socket.connect_ex((self.spell(address), port))
        os.set_blocking(self.socket.fileno(), blocks)
        return code, blocks


class SocketBroker:
    def __init__(self, server: socket.socket, landlock_abi: int) -> None:
        self._server = server
        self._landlock_denies_tcp = landlock_abi >= TCP_ABI
        self._events = select.epoll()
        self._events.register(server, select.EPOLLIN)
        self._copies: dict[int, _Copy] = {}
        self._own_listeners: set[int] = set()
        self._sweep_at = _SPARE_RECORDS
        # Calls to `connect` that wait: for the server, by ticket, and for the handshake, by our descriptor.
        self._asked: dict[int, tuple[_Call, _Copy, str]] = {}
        self._connecting: dict[int, tuple[_Call, _Copy, str, int]] = {}
        # The runner has been started, so commands keep the limit that they had.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def fileno(self) -> int:
        return self._events.fileno()

    def serve(self) -> None:
        for descriptor, _ in self._events.poll(0):
            if descriptor in self._connecting:
                self._events.unregister(descriptor)
                # Connecting again gives the outcome of the first try.
                self._connect(*self._connecting.pop(descriptor))
            elif not (message := self._server.recv(network_wire.VERDICT.size)):
                raise EOFError
            elif message == network_wire.SWEEP:
                self._drop_abandoned()
            else:
                ticket, code, port = network_wire.VERDICT.unpack(message)
                call, copy, address = self._asked.pop(ticket)
                if code:
                    self._copies[copy.inode] = copy
                    call.finish(code)
                else:
                    self._connect(call, copy, address, port)

    def answer(self, listener: int, ticket: int, caller: int, number: int, arguments: Sequence[int]) -> None:
        """Take over a call to `socket`, `bind`, `listen` or `connect`, given its registers."""
        call = _Call(listener, ticket)
        first, second, third = (value & 0xFFFFFFFF for value in arguments[:3])
        try:
            if number == kernel.number("socket"):
                self._create(call, caller, first, second, third)
            elif number == kernel.number("listen"):
                self._listen(call, _inode(caller, first), second)
            elif third < _SHORTEST_ADDRESS:
                call.let_through()
            elif not (copy := self._copies.get(_inode(caller, first))):
                self._answer_without_copy(call, caller, first, number)
            else:
                copy.process, copy.descriptor = tracking.thread_group(caller), first
                address, port = _read_address(caller, arguments[1], third, copy.socket.family)
                if number == kernel.number("bind"):
                    self._bind(call, copy, address, port)
                else:
                    self._route(call, copy, address, port)
        except OSError as error:
            call.finish(error.errno or errno.EACCES)

    def _create(self, call: _Call, caller: int, family: int, kind: int, protocol: int) -> None:
        if kind & ~(socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC) != socket.SOCK_STREAM:
            raise _error(errno.EACCES)
        if protocol not in (0, socket.IPPROTO_TCP):
            raise _error(errno.EPROTONOSUPPORT)
        if len(self._copies) + len(self._own_listeners) >= self._sweep_at:
            self._sweep()
        process = tracking.thread_group(caller)
        with contextlib.ExitStack() as on_failure:
            made = on_failure.enter_context(socket.socket(family))
            # Only a privileged process can undo this, so even a listener on the wildcard hears only this machine.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            os.set_blocking(made.fileno(), not kind & socket.SOCK_NONBLOCK)
            request = struct.pack("=QIIII", call.ticket, _AS_THE_RESULT, made.fileno(), 0, kind & socket.SOCK_CLOEXEC)
            descriptor = kernel.call("ioctl", call.listener, _ADD_DESCRIPTOR, request)
            on_failure.pop_all()
        inode = os.fstat(made.fileno()).st_ino
        self._copies[inode] = _Copy(made, inode, process, descriptor)

    def _answer_without_copy(self, call: _Call, caller: int, descriptor: int, number: int) -> None:
        if _is_tcp(caller, descriptor):
            # What the kernel says of a socket that is connected or listening already.
            call.finish(errno.EINVAL if number == kernel.number("bind") else errno.EISCONN)
        elif self._landlock_denies_tcp:
            # A Unix socket. If the command now swaps a TCP socket in, Landlock refuses the call.
            call.let_through()
        else:
            call.finish(errno.EACCES)

    def _bind(self, call: _Call, copy: _Copy, address: str, port: int) -> None:
        if not (is_loopback(address) or address in ("0.0.0.0", "::")):
            raise _error(errno.EADDRNOTAVAIL)
        # The keeper may be root, and must not lend its rights.
        if 0 < port < 1024 and port < _first_unprivileged_port():
            raise _error(errno.EACCES)
        # Beside a service of the user's, on another address or with SO_REUSEPORT, it would take that service's clients.
        if port and any(row.inode not in self._own_listeners for row in listeners(port)):
            raise _error(errno.EADDRINUSE)
        # Programs find a free port by binding it and closing the socket.
        self._drop_abandoned(only_bound=True)
        copy.socket.bind((copy.spell(address), port))
        copy.is_bound = True
        call.finish()

    def _listen(self, call: _Call, inode: int, backlog: int) -> None:
        if copy := self._copies.get(inode):
            copy.socket.listen(min(backlog, 0x7FFFFFFF))
            self._copies.pop(inode).socket.close()
            self._own_listeners.add(inode)
            call.finish()
        else:
            self._own_listeners.add(inode)
            call.let_through()

    def _route(self, call: _Call, copy: _Copy, address: str, port: int) -> None:
        address = next((loopback for _, loopback, wildcard in _FAMILIES.values() if address == wildcard), address)
        found = [row for row in listeners(port) if row.accepts(address)] if port and is_loopback(address) else []
        if found and all(row.inode in self._own_listeners for row in found):
            self._connect(call, self._copies.pop(copy.inode), address, port)
        else:
            question = network_wire.QUESTION.pack(call.ticket, copy.process, port, address.encode())
            self._server.send(question)
            self._asked[call.ticket] = call, self._copies.pop(copy.inode), address

    def _connect(self, call: _Call, copy: _Copy, address: str, port: int) -> None:
        code, blocks = copy.connect(address, port)
        if blocks and code in (errno.EINPROGRESS, errno.EALREADY):
            self._connecting[copy.socket.fileno()] = call, copy, address, port
            self._events.register(copy.socket, select.EPOLLOUT)
            return
        if code in (0, errno.EINPROGRESS):
            copy.socket.close()
        else:
            self._copies[copy.inode] = copy
        call.finish(code)

    def _drop_abandoned(self, *, only_bound: bool = False) -> None:
        for copy in list(self._copies.values()):
            if (copy.is_bound or not only_bound) and copy.is_abandoned():
                self._copies.pop(copy.inode).socket.close()

    def _sweep(self) -> None:
        self._drop_abandoned()
        self._own_listeners &= {row.inode for row in listeners(0)}
        self._sweep_at = 2 * (len(self._copies) + len(self._own_listeners)) + _SPARE_RECORDS


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _first_unprivileged_port() -> int:
    with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "rb") as file:
        return int(file.read())


def _inode(process: int, descriptor: int) -> int:
    """0 if it is not a socket."""
    try:
        kind, _, number = os.readlink(f"/proc/{process}/fd/{descriptor}").partition(":[")
    except OSError:
        return 0
    return int(number[:-1]) if kind == "socket" else 0


def _is_tcp(process: int, descriptor: int) -> bool:
    if not _inode(process, descriptor):
        return False
    # Older Pythons on musl have no `os.getxattr`.
    name = ctypes.create_string_buffer(64)
    kernel.call("getxattr", f"/proc/{process}/fd/{descriptor}", "system.sockprotoname", name, len(name))
    return name.value.startswith(b"TCP")


def _read_address(process: int, pointer: int, size: int, family: socket.AddressFamily) -> tuple[str, int]:
    place = _FAMILIES[family][0]
    if size < place.stop:
        raise _error(errno.EINVAL)
    with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
        try:
            data = os.pread(memory.fileno(), place.stop, pointer)
        except (OSError, OverflowError):
            data = b""
    if len(data) < place.stop:
        raise _error(errno.EFAULT)
    if int.from_bytes(data[:2], sys.byteorder) != family:
        raise _error(errno.EAFNOSUPPORT)
    return address_text(data[place]), int.from_bytes(data[2:4], "big")
