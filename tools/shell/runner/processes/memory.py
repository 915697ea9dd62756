"""The cap on the memory that one agent's commands use together. Linux only.

It is kept by measuring, since the kernel's own limits do not fit: an unprivileged process seldom gets a cgroup, and
RLIMIT_AS counts address space, of which V8, the JVM and sanitizers reserve far more than they use.
"""

import contextlib
import os
import re
import sys

if sys.platform == "win32":
    raise ImportError("not for Windows")

_MIB = 1024 * 1024
_ENOUGH_FOR_A_BUILD_MB = 6 * 1024
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


def default_limit_mb() -> int:
    """Half of the memory, or on a small machine 6 GiB, but never over three quarters."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # A container's own limit, under either version of cgroups. "max" means that it has none.
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            total = min(total, int(file.read()))
    total //= _MIB
    return min(max(total // 2, _ENOUGH_FOR_A_BUILD_MB), total * 3 // 4)


def greediest(members: dict[int, list[int]], limit_mb: int) -> int | None:
    """The command that uses the most, if all together are over the limit."""
    resident = {pid: _kibibytes(pid, "status", _RESIDENT) for pids in members.values() for pid in pids}
    if sum(resident.values()) <= limit_mb * 1024:
        return None
    # Forked workers share pages, which the quick figure counts for each of them. This one is slow, but counts once.
    used = {
        command: sum(_kibibytes(pid, "smaps_rollup", _PROPORTIONAL, resident[pid]) for pid in pids)
        for command, pids in members.items()
    }
    return max(used, key=used.__getitem__) if sum(used.values()) > limit_mb * 1024 else None


def _kibibytes(pid: int, name: str, figures: re.Pattern[bytes], if_forbidden: int = 0) -> int:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return sum(map(int, figures.findall(file.read())))
    except PermissionError:
        return if_forbidden
    except OSError:
        return 0
