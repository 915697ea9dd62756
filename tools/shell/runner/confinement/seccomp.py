"""A small system call filter for what Landlock and namespaces leave open."""

import contextlib
import ctypes
import errno
import functools
import os
import socket
import struct
import sys
import threading

from tools.shell.runner import kernel
from tools.shell.runner.confinement.landlock import SCOPES_ABI, SOCKET_PATHS_ABI
from tools.shell.runner.wire import Plan

if sys.platform == "win32":
    raise ImportError("not for Windows")

SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
SOCKET_CALLS = ("socket", "bind", "listen", "connect")
SHARED_MEMORY_CALLS = ("shmget", "shmat", "shmctl")
TIOCGPTPEER = 0x5441
# The kernel allows a process one listener, among all the filters that it has inherited.
LISTENER_IS_TAKEN = (
    "another program holds the kernel's one seccomp listener, as WSL does with networkingMode=mirrored in .wslconfig"
)

_SYSTEM_V_CALLS = (
    *SHARED_MEMORY_CALLS,
    *("semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl"),
)
_TIOCSTI, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x8901, 0x8902
_F_SETOWN, _F_SETOWN_EX = 8, 15
_MSG_FASTOPEN, _TCP_FASTOPEN_CONNECT = 0x20000000, 30
_X32_CALLS = 0x40000000

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ASK_BROKER, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32

# Classic BPF: an operation, the steps to skip if true and if false, and a constant.
_Code = list[tuple[int, int, int, int]]


def _answer(verdict: int) -> _Code:
    return [(_RETURN, 0, 0, verdict)]


def _fail(code: int) -> _Code:
    return _answer(_FAIL | code)


def _switch(load: _Code, cases: dict[int, _Code], otherwise: _Code) -> _Code:
    code = list(load)
    for value, block in cases.items():
        code += [(_IF_EQUAL, 0, len(block), value), *block]
    return code + otherwise


def _argument(index: int, *, high_half: bool = False) -> _Code:
    return [(_LOAD, 0, 0, 16 + 8 * index + 4 * high_half)]


def allows_unix_sockets(plan: Plan) -> bool:
    """A filter cannot see a socket's address. If nothing else blocks the outside ones, all are refused."""
    if plan["has_namespaces"]:
        return not plan["network"] or plan["landlock_abi"] >= SCOPES_ABI
    return plan["landlock_abi"] >= SOCKET_PATHS_ABI


def _socket_rules(plan: Plan) -> dict[str, _Code]:
    if sys.platform != "linux":
        raise NotImplementedError("only for Linux")
    allow, deny = _answer(_ALLOW), _fail(errno.EACCES)
    unix, broker = allows_unix_sockets(plan), plan["has_broker"]
    is_open = plan["network"] or plan["has_namespaces"]
    internet = allow if is_open else _answer(_ASK_BROKER) if broker else deny
    families: dict[int, _Code] = {
        socket.AF_UNIX: allow if unix else deny,
        socket.AF_INET: internet,
        socket.AF_INET6: internet,
        socket.AF_NETLINK: _switch(_argument(2), {socket.NETLINK_ROUTE: allow}, deny),
    }
    # One of a datagram pair can still send to any address.
    connected = _switch(
        [*_argument(1), (_AND, 0, 0, 0xF)], {socket.SOCK_STREAM: allow, socket.SOCK_SEQPACKET: allow}, deny
    )
    unknown = _fail(errno.EAFNOSUPPORT)
    rules = {
        "socket": _switch(_argument(0), families, unknown),
        "socketpair": _switch(_argument(0), {socket.AF_UNIX: allow if unix else connected}, unknown),
    }
    return rules | _brokered_tcp_rules() if broker and not is_open else rules


def _brokered_tcp_rules() -> dict[str, _Code]:
    allow, unsupported = _answer(_ALLOW), _fail(errno.EOPNOTSUPP)
    rules = dict.fromkeys(("bind", "listen", "connect"), _answer(_ASK_BROKER))
    # TCP Fast Open connects without `connect`.
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules[name] = _switch([*_argument(flags), (_AND, 0, 0, _MSG_FASTOPEN)], {0: allow}, unsupported)
    tcp_options = _switch(_argument(2), {_TCP_FASTOPEN_CONNECT: unsupported}, allow)
    return rules | {"setsockopt": _switch(_argument(1), {socket.IPPROTO_TCP: tcp_options}, allow)}


def _rules(plan: Plan) -> dict[str, _Code]:
    allow, deny, ask = _answer(_ALLOW), _fail(errno.EPERM), _answer(_ASK_BROKER)
    # io_uring makes sockets without socket(), and the user's key rings belong to no namespace.
    rules = dict.fromkeys(("io_uring_setup", "keyctl", "add_key", "request_key"), _fail(errno.ENOSYS))
    rules |= _socket_rules(plan)
    requests = {_TIOCSTI: deny}
    if not plan["has_namespaces"]:
        rules |= dict.fromkeys(_SYSTEM_V_CALLS, deny)
        # A limit set on another process can end it.
        only_reads = _switch(_argument(2), {0: _switch(_argument(2, high_half=True), {0: allow}, deny)}, deny)
        rules["prlimit64"] = _switch(_argument(0), {0: allow}, only_reads)
        if plan["has_broker"]:
            requests[TIOCGPTPEER] = ask
            rules |= dict.fromkeys(SHARED_MEMORY_CALLS, ask)
        if plan["landlock_abi"] < SCOPES_ABI:
            rules |= dict.fromkeys(SIGNAL_CALLS, ask)
            rules["pidfd_send_signal"] = _fail(errno.ENOSYS)
            # A file's owner is sent SIGIO.
            rules["fcntl"] = _switch(_argument(1), {_F_SETOWN: ask, _F_SETOWN_EX: deny}, allow)
            requests |= {_FIOSETOWN: deny, _SIOCSPGRP: deny}
    rules["ioctl"] = _switch(_argument(1), requests, allow)
    return rules


def _install(rules: dict[str, _Code], flags: int) -> int:
    unknown = _fail(errno.ENOSYS)
    native = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, kernel.architecture()), *unknown]
    native += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), *unknown]
    code = _switch(native, {kernel.number(name): block for name, block in rules.items()}, _answer(_ALLOW))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    return kernel.call("seccomp", _SET_FILTER, flags, struct.pack("HP", len(code), ctypes.addressof(program)))


@functools.cache
def is_listener_taken() -> bool:
    """Finds out by installing a filter with a listener on a thread that then ends, taking the filter with it."""
    failures = []

    def attempt() -> None:
        try:
            kernel.forbid_new_privileges()
            os.close(_install({}, _NEW_LISTENER))
        except OSError as error:
            failures.append(error.errno)

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return failures == [errno.EBUSY]


def confine(plan: Plan) -> list[int]:
    """Install the filter. Returns the descriptor on which the broker must answer, if there is one."""
    rules = _rules(plan)
    if plan["has_broker"]:
        # With this flag, no signal interrupts a call once the broker has received it. Older kernels refuse the flag.
        with contextlib.suppress(OSError):
            return [_install(rules, _NEW_LISTENER | _WAIT_KILLABLE)]
        return [_install(rules, _NEW_LISTENER)]
    if not plan["has_namespaces"] and plan["landlock_abi"] < SCOPES_ABI:
        raise OSError(errno.EBUSY, f"{LISTENER_IS_TAKEN}, and this kernel has no other way to confine signals")
    _install(rules, 0)
    return []


def isolate() -> None:
    """For a process that only parses: no sockets, and no way to reach another process."""
    calls = (*SIGNAL_CALLS, *_SYSTEM_V_CALLS, "socket", "socketpair", "io_uring_setup", "keyctl", "add_key")
    rules = dict.fromkeys((*calls, "request_key", "pidfd_open", "unshare"), _fail(errno.EPERM))
    _install(rules | {"prlimit64": _switch(_argument(0), {0: _answer(_ALLOW)}, _fail(errno.EPERM))}, 0)
