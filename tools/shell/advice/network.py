"""Advice on the sandbox's network, and on its private localhost."""

import re

from tools.shell.backend import CommandReport, State
from tools.shell.modes.mode import Mode
from tools.shell.runner.seccomp import allows_unix_sockets
from tools.shell.runner.wire import Plan

_NO_ROUTE = re.compile(
    r"(?i)resolve host|name resolution|name or service not known|nodename nor servname|network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|getaddrinfo|dns error|failed to lookup|establish a new connection"
    r"|could(n't| not) connect|failed to connect|unable to resolve|dial (tcp|udp)|from versions: none"
)
_REFUSED_CONNECTION = re.compile(r"(?i)connection refused|ECONNREFUSED")
SOCKET = re.compile(r"(?i)socket|listen|connect|urlopen|/dev/tcp")
_LOCAL_HOST = r"(?<![\w.-])(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]|::1)"
_LOCAL_PORT = re.compile(rf"""{_LOCAL_HOST}(?:[:/]| port |['"], port=)(\d{{1,5}})\b""")
_LOCAL_FAILURE = re.compile(rf"(?i)connect to {_LOCAL_HOST}")
_LOCAL_URL = re.compile(rf"https?://{_LOCAL_HOST}:\d")
_DOWNLOAD = re.compile(
    r"\b(?:npx|pnpx|bunx|uvx|pipx|curl|wget|mvn|gradlew?|git (?:clone|fetch|pull|push)"
    r"|(?:npm|pnpm|yarn|bun|pip3?|uv|poetry|cargo|go|gem|bundle|composer|conda|apt|apt-get|dotnet|playwright)"
    r"(?: +-\S+){0,5} +(?:install|i|ci|add|create|dlx|update|upgrade|sync|lock|get|fetch|download|restore|mod))\b"
)
# All that `curl -s` says when it cannot connect.
_CURL_CANNOT_CONNECT = 7
_SETTING = "The user can allow it with --allow-network (allow_network)."


def explain(report: CommandReport, mode: Mode, plan: Plan, *, was_denied: bool) -> str:
    output = report.output
    is_socket_denied = was_denied and SOCKET.search(output)
    if not plan["network"]:
        if mode.has_namespaces:
            if sentence := _about_closed_port(report):
                return sentence
            if _NO_ROUTE.search(output):
                return f"The sandbox has no network, and a localhost of its own. {_SETTING}"
        elif _NO_ROUTE.search(output) or (is_socket_denied and "AF_UNIX" not in output):
            return f"The sandbox has no network, not even localhost. {_SETTING}"
        if report.status.state is State.TIMED_OUT and (not report.has_printed or _DOWNLOAD.search(report.command)):
            return f"If it was waiting for a download, more time will not help: the sandbox has no network. {_SETTING}"
    has_unix_sockets = allows_unix_sockets(plan)
    if is_socket_denied and mode.uses_landlock and not has_unix_sockets:
        return (
            "This kernel cannot tell Unix sockets inside the sandbox from those outside, so all are refused. "
            "They work with --sandbox namespaces and no network, or on a newer kernel."
        )
    return ""


def _about_closed_port(report: CommandReport) -> str:
    """In a private network only localhost can refuse a connection: no other address is ever reached."""
    lines = [
        line for line in report.output.splitlines() if _REFUSED_CONNECTION.search(line) or _LOCAL_FAILURE.search(line)
    ]
    ports = _LOCAL_PORT.findall("\n".join(lines)) or _LOCAL_PORT.findall(report.command)
    is_silent_curl = report.status.code == _CURL_CANNOT_CONNECT and "curl" in report.command and not report.output
    if not (lines or (is_silent_curl and ports)):
        return ""
    return (
        f"Nothing in the sandbox listens on {f'port {ports[-1]}' if ports else 'that port'}. "
        "Start the server as a job, or check that its job is still running and ready. "
        "Only a server outside the sandbox needs --allow-network."
    )


def about_private_url(report: CommandReport, mode: Mode, plan: Plan) -> str:
    if (
        report.status.state is State.RUNNING
        and mode.has_namespaces
        and not plan["network"]
        and _LOCAL_URL.search(report.output)
    ):
        return "Only commands can reach the sandbox's localhost. The user's browser needs --allow-network."
    return ""
