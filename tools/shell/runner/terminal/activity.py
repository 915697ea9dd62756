"""What a job's processes are doing, from Linux's /proc: working, sleeping, or waiting to read their terminal."""

import contextlib
import os
import re
import select
import struct
import sys
from collections.abc import Iterator

from tools.shell.runner.terminal.relay_wire import Activity

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The calls in which a thread can wait for input, by number: on x86-64, and in the table that arm64 and RISC-V share.
_X86_64_CALLS = {"read": (0, 19), "select": (23, 270), "poll": (7, 271), "epoll": (232, 281, 441)}
_GENERIC_CALLS = {"read": (63, 65), "select": (72,), "poll": (73,), "epoll": (22, 441)}
_MACHINES = {"x86_64": _X86_64_CALLS, "aarch64": _GENERIC_CALLS, "riscv64": _GENERIC_CALLS}
_CALLS = {number: name for name, numbers in _MACHINES.get(os.uname().machine, {}).items() for number in numbers}
_POLL_ENTRY = struct.Struct("=ihh")
_EPOLL_ENTRY = re.compile(rb"tfd: +(\d+) events: +([0-9a-f]+)")
# Standard input and its copies have low numbers.
_DESCRIPTORS_CHECKED = 256


def is_available() -> bool:
    pid = os.getpid()
    return bool(_CALLS) and all(os.path.exists(f"/proc/{pid}/task/{pid}/{name}") for name in ("children", "syscall"))


def sample(terminal: int) -> tuple[Activity, bool]:
    """What the descendants of this process do, given their end of the terminal, and whether any of them is working."""
    devices = {os.fstat(terminal).st_rdev, os.makedev(5, 0)}  # The second is /dev/tty.
    waits, is_working = set(), False
    for thread in _threads_below(os.getpid()):
        # A thread may end at any moment, and a process may forbid being inspected.
        with contextlib.suppress(OSError, ValueError, IndexError):
            state = _read(f"{thread}/stat").rpartition(b")")[2].split()[0]
            is_working = is_working or state in (b"R", b"D")
            if state == b"S":
                number, first, second = (int(word, 0) for word in _read(f"{thread}/syscall").split()[:3])
                call = _CALLS.get(number, "")
                if any(_is_device(thread, fd, devices) for fd in _awaited(thread, call, first, second)):
                    waits.add(Activity.POLLING if call == "epoll" else Activity.READING)
    return max(waits, default=Activity.BUSY if is_working else Activity.IDLE), is_working


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _threads_below(top: int) -> Iterator[str]:
    pids = [top]
    for pid in pids:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/task"):
                thread = f"/proc/{pid}/task/{name}"
                pids += map(int, _read(f"{thread}/children").split())
                if pid != top:
                    yield thread


def _awaited(thread: str, call: str, first: int, second: int) -> list[int]:
    """The descriptors that a blocked call waits to read, given its first two arguments."""
    if call == "read":
        return [first]
    if call == "select" and second:
        count = min(first & 0xFFFFFFFF, _DESCRIPTORS_CHECKED)
        bits = int.from_bytes(_memory(thread, second, (count + 7) // 8), "little")
        return [fd for fd in range(count) if bits >> fd & 1]
    if call == "poll" and first:
        entries = _memory(thread, first, min(second, _DESCRIPTORS_CHECKED) * _POLL_ENTRY.size)
        return [fd for fd, events, _ in _POLL_ENTRY.iter_unpack(entries) if events & select.POLLIN]
    if call == "epoll":
        watched = _EPOLL_ENTRY.findall(_read(f"{thread}/fdinfo/{first}"))
        return [int(fd) for fd, events in watched if int(fd) < _DESCRIPTORS_CHECKED and int(events, 16) & select.POLLIN]
    return []


def _memory(thread: str, address: int, size: int) -> bytes:
    with open(f"{thread}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, address).ljust(size, b"\0")


def _is_device(thread: str, descriptor: int, devices: set[int]) -> bool:
    try:
        return os.stat(f"{thread}/fd/{descriptor}").st_rdev in devices
    except OSError:
        return False
