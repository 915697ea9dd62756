"""What the server, the keeper and the runner say to each other."""

import marshal
import os
import socket
import struct
import sys
from typing import Any, Literal, TypedDict

if sys.platform == "win32":
    raise ImportError("not for Windows")

LENGTH = struct.Struct("=I")
# Answers never travel as marshal data, which is not safe to take from inside a sandbox.
EVENT = struct.Struct("=Bqi")  # kind, command number, value
EXITED, GONE, NOT_STARTED, STOPPING, OUT_OF_MEMORY, PORT_OPENED, PORT_CLOSED = range(7)
READY = b"ready\n"
# What the server asks of the keeper: to take a `Protected`, or to take a new `Plan`. It answers READY.
Verb = Literal["protect", "grant"]

# Threads count too.
MAX_PROCESSES = 2048


class Plan(TypedDict):
    """One sandbox. Paths are absolute and real."""

    # See the attributes of the same names in `modes.mode.Mode`.
    has_namespaces: bool
    uses_landlock: bool
    control_fd: int
    # The keeper's channel for `network_wire`, or -1 where the network is open.
    network_fd: int
    # The workspace's folders.
    roots: list[str]
    cwd: str
    bash: str
    environment: dict[str, str]
    network: bool
    landlock_abi: int
    # Whether the keeper answers seccomp notifications, for TCP, terminals and signals. See `broker`.
    has_broker: bool
    readable: list[str]
    writable: list[str]
    # Folders in which sockets of outside programs may be reached.
    socket_folders: list[str]
    # Cut out of the places above. The names of `secrets` may be listed, but nothing in `hidden`.
    hidden: list[str]
    secrets: list[str]
    # Links on the way to those places, each with its text.
    links: dict[str, str]
    # Under namespaces: places in home, each with the agent's own folder that is mounted there.
    stand_ins: dict[str, str]
    # The user's caches within those, each with the folder that takes commands' changes to it.
    overlays: dict[str, str]
    banned_programs: list[str]
    # For all commands together; 0 for no limit.
    memory_limit_mb: int
    temp: str
    # An empty folder, on which the keeper mounts the commands' root.
    new_root: str


class Protected(TypedDict):
    """The mounts with which the keeper protects files inside the workspace."""

    # Each with the content that commands find in its place, or None if they cannot open it.
    masked: dict[str, bytes | None]
    read_only: list[str]
    # Each with the text of the symbolic link that commands find in its place.
    linked: dict[str, bytes | None]
    # Folders that cannot be renamed or removed.
    pinned: list[str]
    # Mount points that commands must be kept from, and that the keeper must not look into.
    closed: list[str]


def pack(message: Any) -> bytes:
    body = marshal.dumps(message)
    return LENGTH.pack(len(body)) + body


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The server's next message, and the descriptors sent with it."""
    start, descriptors, _, _ = socket.recv_fds(channel, LENGTH.size, 2)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    (size,) = LENGTH.unpack(start + _read(channel, LENGTH.size - len(start)))
    return marshal.loads(_read(channel, size)), descriptors


def _read(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data))):
            raise EOFError
        data += more
    return data
