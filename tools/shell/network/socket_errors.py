"""Finds socket errors in a command's output, for sandboxes in which the kernel refuses without telling the server."""

import re
from typing import NamedTuple

_DENIED = r"(?:EPERM|[Oo]peration not permitted)"
# Python names the call on the line before the error, or on the one before that.
_CANNOT_LISTEN = re.compile(rf"\b(?:listen|[Bb]ind|binding)\b(?:.{{0,200}}\n){{0,2}}.{{0,200}}{_DENIED}")
_CANNOT_CONNECT = re.compile(
    rf"(?i:connect|dial|/dev/tcp/).{{0,200}}(?:{_DENIED}|refused)|ECONNREFUSED|Connect call failed"
    r"|(?i:failed to|can't|cannot|could not) connect to.{0,40}(?:localhost|127\.0\.0\.1|::1)"
)
# As in localhost:80, [::1]:80, /dev/tcp/localhost/80, ('127.0.0.1', 80) and "localhost" (::1), port 80.
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)(?:[\]|]?:|/|', |.{0,20}? port[ =])(\d{1,5})\b")


class SocketErrors(NamedTuple):
    could_not_listen: bool
    could_not_connect: bool
    # The ports on localhost that it probably tried to connect to.
    local_ports: set[int]


def read_socket_errors(command: str, output: str, *, failed: bool) -> SocketErrors:
    """Many errors name no port, and `curl -s` prints none. Then the ports that a failed command names are used."""
    lines = "\n".join(line for line in output.splitlines() if _CANNOT_CONNECT.search(line))
    ports = _LOCAL_PORT.findall(lines)
    if failed and not ports and (lines or not output.strip()):
        ports = _LOCAL_PORT.findall(command)
    valid = {port for port in map(int, ports) if 0 < port < 65536}
    return SocketErrors(bool(_CANNOT_LISTEN.search(output)), bool(lines), valid)
