"""Advice on connections that never reached the proxy. Those that did are reported by `tools.shell.network`."""

import re

from tools.base.switches import option, with_flags_only
from tools.shell.backend import CommandReport
from tools.shell.modes.mode import Mode
from tools.shell.runner.confinement.seccomp import LISTENER_IS_TAKEN, allows_unix_sockets
from tools.shell.runner.wire import Plan

SOCKET = re.compile(r"(?i)socket|listen|connect|urlopen|/dev/tcp")
# What a program says when it looks a name up by itself, or connects straight to an address elsewhere.
_NO_ROUTE = re.compile(
    r"(?i)resolve host|name resolution|name or service not known|nodename nor servname|network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|dns error|failed to lookup|UnknownHostException"
)
_UNIX_SOCKET = re.compile(r"AF_UNIX|multiprocessing")
_NO_FORKSERVER = (
    " Python's forkserver, the default from 3.14, needs one: call multiprocessing.set_start_method('spawn') first."
)


def explain(report: CommandReport, mode: Mode, plan: Plan, *, was_denied: bool) -> str:
    is_socket_denied = was_denied and SOCKET.search(report.output)
    is_brokered = mode.needs_broker and not plan["network"]
    is_about_tcp = SOCKET.search(report.output) and not _UNIX_SOCKET.search(report.output)
    if is_brokered and not plan["has_broker"] and is_about_tcp:
        return (
            f"This sandbox has no TCP, even to granted hosts or to localhost, because {LISTENER_IS_TAKEN}. "
            f"The user can use {with_flags_only('--sandbox namespaces, which needs no listener, or ')}"
            f"{option('--allow-network')}."
        )
    if not plan["network"] and _NO_ROUTE.search(report.output):
        return (
            "The program went around the sandbox's proxy, the only way out, so no grant would help. Point it at "
            "$HTTPS_PROXY (Node 22: NODE_USE_ENV_PROXY=1; git: an https:// remote), or use curl. "
            f"Otherwise the user must use {option('--allow-network')}."
        )
    if is_socket_denied and mode.uses_landlock and not allows_unix_sockets(plan):
        return (
            "This kernel cannot tell Unix sockets inside the sandbox from those outside, so all are refused. "
            f"They work in the namespaces sandbox without {option('--allow-network')}, or on a newer kernel."
        ) + (_NO_FORKSERVER if "multiprocessing" in report.output else "")
    if is_socket_denied and is_brokered and is_about_tcp:
        return (
            f"This sandbox allows only TCP, to granted hosts. For more, the user must use {option('--allow-network')}."
        )
    return ""
