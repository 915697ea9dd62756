"""What Linux tells of who holds a socket."""

import contextlib
import os
from collections.abc import Collection, Iterable

from tools.shell.runner.network import socket_table
from tools.shell.runner.processes import tracking


def user_listens_on(addresses: Iterable[str], port: int) -> bool:
    """True too where the kernel lacks sock_diag, so that a granted service is still tried."""
    try:
        rows = socket_table.listeners(port)
    except OSError:
        return True
    return any(row.accepts(address) for address in addresses for row in rows)


def holder_of(inodes: Collection[int], numbers: Collection[int]) -> int:
    """Which of these commands holds one of these sockets, or 0. It blocks."""
    wanted = {f"socket:[{inode}]" for inode in inodes}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if (number := tracking.tag_of(int(pid))) in numbers:
            with contextlib.suppress(OSError):
                for name in os.listdir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        if os.readlink(f"/proc/{pid}/fd/{name}") in wanted:
                            return number
    return 0
