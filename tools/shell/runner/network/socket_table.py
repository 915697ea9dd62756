"""The kernel's table of TCP sockets, read through sock_diag. /proc/net/tcp gives the same, but takes milliseconds."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

if sys.platform == "win32":
    raise ImportError("not for Windows")

# AF_NETLINK, SOCK_DGRAM and NETLINK_SOCK_DIAG. Such a socket describes the network namespace in which it was made.
DIAG_SOCKET = (16, 2, 4)
ESTABLISHED, LISTENING = 1, 10

# A netlink header, then `inet_diag_req_v2`. Ports are big-endian, so they travel as bytes.
_REQUEST = struct.Struct("=IHHII BBxxI 2s46x")
_HEADER = struct.Struct("=IH10x")
# `inet_diag_msg`, of which we take the local port, the local address and the inode.
_ROW = struct.Struct("=4x 2s2x16s28x 16xI")
_BY_FAMILY, _DUMP = 20, 0x301
_ERROR, _DONE = 2, 3
_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


class Row(NamedTuple):
    address: str
    port: int
    inode: int

    def accepts(self, address: str) -> bool:
        """Whether a connection to `address` may arrive here. A listener on `::` usually takes IPv4 as well."""
        return self.address in (address, "::") or (self.address == "0.0.0.0" and ":" not in address)


def is_loopback(address: str) -> bool:
    return address == "::1" or address.startswith("127.")


def address_text(packed: bytes) -> str:
    """An IPv4 address reads the same whether or not it is mapped into IPv6."""
    if len(packed) == 4 or packed.startswith(_MAPPED_PREFIX):
        return socket.inet_ntop(socket.AF_INET, packed[-4:])
    return socket.inet_ntop(socket.AF_INET6, packed)


def listeners(port: int = 0) -> list[Row]:
    """Those in this process's own network namespace."""
    with socket.socket(*DIAG_SOCKET) as diag:
        return rows(diag, LISTENING, port)


def rows(diag: socket.socket, state: int, port: int = 0) -> list[Row]:
    """The sockets in `state`, on one local port or on all."""
    return [row for family in (socket.AF_INET, socket.AF_INET6) for row in _dump(diag, family, state, port)]


def _dump(diag: socket.socket, family: int, state: int, port: int) -> Iterator[Row]:
    diag.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP, 0, 0, family, 6, 1 << state, port.to_bytes(2, "big")))
    while True:
        data, at = diag.recv(32768), 0
        while at < len(data):
            size, kind = _HEADER.unpack_from(data, at)
            if kind in (_DONE, _ERROR):
                if code := -struct.unpack_from("=i", data, at + _HEADER.size)[0]:
                    raise OSError(code, f"sock_diag: {os.strerror(code)}")
                return
            local_port, packed, inode = _ROW.unpack_from(data, at + _HEADER.size)
            address = address_text(packed[:4] if family == socket.AF_INET else packed)
            yield Row(address, int.from_bytes(local_port, "big"), inode)
            at += (size + 3) & ~3
