"""Learns which ports refuse connections on a sandbox's own loopback, by watching for the kernel's resets."""

import ctypes
import socket
import struct
from collections.abc import Iterator

# AF_PACKET, SOCK_DGRAM, and no protocol yet, so that nothing arrives before the filter is in place.
PACKET_SOCKET = (17, 2, 0)

_EVERY_PROTOCOL = 3
_SO_ATTACH_FILTER = 26
_HEADER_BYTES = 60
_IPV4_HEADER, _IPV6_HEADER = 20, 40
_LOAD_WORD, _LOAD_BYTE, _SHIFT_RIGHT, _IF_EQUAL, _RETURN = 0x20, 0x30, 0x74, 0x15, 0x06
_RESET_AND_ACK = 0x14


def _keep_refusals(protocol_at: int, tcp_at: int) -> list[tuple[int, int, int, int]]:
    """Classic BPF. A refusal is a TCP reset whose sequence number is zero."""
    return [
        (_LOAD_BYTE, 0, 0, protocol_at),
        (_IF_EQUAL, 0, 5, socket.IPPROTO_TCP),
        (_LOAD_BYTE, 0, 0, tcp_at + 13),
        (_IF_EQUAL, 0, 3, _RESET_AND_ACK),
        (_LOAD_WORD, 0, 0, tcp_at + 4),
        (_IF_EQUAL, 0, 1, 0),
        (_RETURN, 0, 0, _HEADER_BYTES),
        (_RETURN, 0, 0, 0),
    ]


def watch(packets: socket.socket) -> None:
    ipv4, ipv6 = _keep_refusals(9, _IPV4_HEADER), _keep_refusals(6, _IPV6_HEADER)
    code = [(_LOAD_BYTE, 0, 0, 0), (_SHIFT_RIGHT, 0, 0, 4), (_IF_EQUAL, 0, len(ipv4), 4), *ipv4, *ipv6]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    packets.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(code), ctypes.addressof(program)))
    packets.bind(("lo", _EVERY_PROTOCOL))
    packets.setblocking(False)


def take(packets: socket.socket) -> Iterator[tuple[str, int]]:
    """The address and port of each refusal since the last call."""
    # A command that scans ports could keep this going for ever.
    for _ in range(1000):
        try:
            packet = packets.recv(_HEADER_BYTES)
        except BlockingIOError:
            return
        if packet[0] >> 4 == 4:
            address, tcp_at = socket.inet_ntop(socket.AF_INET, packet[12:16]), _IPV4_HEADER
        else:
            address, tcp_at = socket.inet_ntop(socket.AF_INET6, packet[8:24]), _IPV6_HEADER
        yield address, int.from_bytes(packet[tcp_at : tcp_at + 2], "big")
