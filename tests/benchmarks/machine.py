"""What Linux says of this machine, and of a server's processes."""

import contextlib
import functools
import os
import platform
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import peers


class Memory(NamedTuple):
    """In MB. `resident` is the server's own process. `proportional` adds its helpers, with shared pages split."""

    resident: float
    proportional: float
    processes: int


def describe(folder):
    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gigabytes = _bytes(Path("/proc/meminfo").read_text(), "MemTotal") / 2**30
    file_system = _output("df", "--output=fstype", folder).split()[-1]
    return (
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{gigabytes:.0f} GiB, Linux {platform.release()}, {file_system}, Python {platform.python_version()}, "
        f"Node {node_version()}"
    )


@functools.cache
def node_version():
    return _output(peers.program("node"), "--version").lstrip("v")


def wait_until_idle(pids):
    """Some servers go on loading or indexing after their first answer, which would slow whoever is timed next."""
    deadline, before = time.monotonic() + 180, None
    while time.monotonic() < deadline:
        ticks = sum(int(stat[11]) + int(stat[12]) for pid in pids for stat in _family(pid).values())
        if before is not None and ticks - before <= 1:
            return
        before = ticks
        time.sleep(0.3)


def memory_of(pid):
    rollups = {member: Path(f"/proc/{member}/smaps_rollup").read_text() for member in _family(pid)}
    proportional = sum(_bytes(rollup, "Pss") for rollup in rollups.values())
    return Memory(_bytes(rollups[pid], "Rss") / 1e6, proportional / 1e6, len(rollups))


def _family(pid):
    """A live process and its descendants, each with the fields of its `stat` from the state on."""
    stats = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if (stat := file.read_bytes().rpartition(b")")[2].split())[0] != b"Z":
                stats[int(file.parent.name)] = stat
    family = [pid] if pid in stats else []
    for parent in family:
        family += [child for child, stat in stats.items() if int(stat[1]) == parent]
    return {member: stats[member] for member in family}


def _bytes(table, key):
    return int(re.search(rf"^{key}:\s+(\d+) kB", table, re.MULTILINE)[1]) * 1024


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
