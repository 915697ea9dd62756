"""Advice on connections that never reached the proxy. Those that did are reported by `tools.shell.network`.

The sandbox does not see these, so each is known by the exact message of a program that met it.
"""

import re

from tools.base.switches import option, with_flags_only
from tools.shell.modes.mode import Mode
from tools.shell.runner.confinement.seccomp import LISTENER_IS_TAKEN, allows_unix_sockets
from tools.shell.runner.wire import Plan

# The filter answers `socket` with EACCES. In order: C and Go, curl, Python, Node, Java, Ruby, PostgreSQL.
SOCKET_DENIED = re.compile(
    r"\b(?i:socket)(\(\d?\))?( failed)?: [Pp]ermission denied|(open|create) socket\b.*Permission denied"
    r"|_socket\.socket\.__init__.*\n(.*\^+\n)?PermissionError: \[Errno 13\]|<urlopen error \[Errno 13\]"
    r"|\b(listen|connect|bind) EACCES\b|SocketException: Permission denied|Permission denied - socket\(2\)"
    r"|could not create \w+ socket\b.*Permission denied"
)
# What a program says when it looks a name up by itself, or connects straight to an address elsewhere.
_NO_ROUTE = re.compile(
    r"Could not resolve host(name)?:? \S|Temporary failure in name resolution|nodename nor servname provided"
    r"|(\]|:) [Nn]etwork is unreachable|getaddrinfo (EAI_AGAIN|ENOTFOUND) \S|connect ENETUNREACH \S"
    r"|java\.net\.UnknownHostException: \S"
)
_UNIX_SOCKET = re.compile(r"AF_UNIX|forkserver|multiprocessing|(?i:\bunix\b)|EACCES:? (permission denied )?/")
# How a program can do without, by a word in its message.
_WITHOUT_UNIX_SOCKETS = {
    "multiprocessing": " Python's forkserver, the default from 3.14, needs one: call "
    "multiprocessing.set_start_method('spawn') first.",
    "could not create Unix socket": " Start PostgreSQL with -k '', and connect with -h localhost.",
}


def explain(output: str, mode: Mode, plan: Plan) -> str:
    is_denied, is_unix = SOCKET_DENIED.search(output), _UNIX_SOCKET.search(output)
    is_brokered = mode.needs_broker and not plan["network"]
    if is_brokered and not plan["has_broker"] and not is_unix and (is_denied or "Couldn't connect to server" in output):
        return (
            f"This sandbox has no TCP, even to granted hosts or to localhost, because {LISTENER_IS_TAKEN}. "
            f"The user can use {with_flags_only('--sandbox namespaces, which needs no listener, or ')}"
            f"{option('--allow-network')}."
        )
    if not plan["network"] and _NO_ROUTE.search(output):
        return (
            "The program went around the sandbox's proxy, the only way out, so no grant would help. Point it at "
            "$HTTPS_PROXY (Node 22: NODE_USE_ENV_PROXY=1; git: an https:// remote), or use curl. "
            f"Otherwise the user must use {option('--allow-network')}."
        )
    if is_denied and is_unix and mode.uses_landlock and not allows_unix_sockets(plan):
        return (
            "This kernel cannot tell Unix sockets inside the sandbox from those outside, so all are refused. "
            f"They work in the namespaces sandbox without {option('--allow-network')}, or on a newer kernel."
        ) + "".join(way for sign, way in _WITHOUT_UNIX_SOCKETS.items() if sign in output)
    if is_denied and is_brokered and not is_unix and not re.search("(listen|bind) EACCES", output):
        return (
            f"This sandbox allows only TCP, to granted hosts. For more, the user must use {option('--allow-network')}."
        )
    return ""
