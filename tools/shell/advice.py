"""Tells a model when the sandbox is the likely cause of a failure, and which setting would allow it."""

import os
import re

from tools.shell import git
from tools.shell.access import Access
from tools.shell.backend import Policy
from tools.shell.runner.paths import within_any
from tools.shell.runner.seccomp import allows_unix_sockets
from tools.shell.runner.wire import MAX_PROCESSES, Plan

_NO_ROUTE = re.compile(
    r"(?i)resolve host|name resolution|name or service not known|nodename nor servname|network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|getaddrinfo|dns error|failed to lookup|establish a new connection"
    r"|could(n't| not) connect|failed to connect|unable to resolve|dial (tcp|udp)|from versions: none"
)
_REFUSED_CONNECTION = re.compile(r"(?i)connection refused|ECONNREFUSED")
_SOCKET = re.compile(r"(?i)socket|listen|connect|urlopen|/dev/tcp")
_DENIAL = re.compile(
    r"(?i)permission denied|not permitted|read-only file system|resource busy|EACCES|EPERM|EROFS|EBUSY"
)
_MISSING = re.compile(r"(?i)no such file|ENOENT|cannot find|not found")
_UNREADABLE_TO_GIT = re.compile(r"can only add regular files|unsupported file type|cannot hash|unable to index")
_NO_FORK = re.compile(r"(?i)fork: (retry: )?resource temporarily|can't start new thread|spawn \S* ?EAGAIN")
_NO_TERMINAL = re.compile(r"(?i)out of pty|openpty|pseudo-?terminal")
_WORD = re.compile(r"""[^\s'"‘’`:,()\[\]<>]+""")
# These count even after `exit 0`, which a pipe into `tail` gives whatever went wrong.
_SURE_SIGNS = re.compile(
    "Could not resolve host|failure in name resolution|getaddrinfo EAI_AGAIN|from versions: none"
    "|: Read-only file system|could not write config file|unable to unlink"
)
_NETWORK_SETTING = "The user can allow it with --allow-network (allow_network)."


def explain(output: str, failed: bool, policy: Policy, plan: Plan, access: Access) -> str:
    if not (failed or _SURE_SIGNS.search(output)):
        return ""
    if "not a git repository" in output and (repository := git.enclosing_repository(policy.roots[0])):
        return (
            f"The workspace is a subfolder of the repository {repository}, which the sandbox hides. "
            "For git to work, the user must serve the repository's root."
        )
    for line in reversed(output.splitlines()):
        if _DENIAL.search(line) or _UNREADABLE_TO_GIT.search(line) or _MISSING.search(line):
            for word in _WORD.findall(line)[:40]:
                if sentence := _about_path(word.rstrip("."), line, policy, plan, access):
                    return sentence
    if _NO_FORK.search(output):
        return f"The sandbox allows {MAX_PROCESSES} processes and threads. Stop a job, or run fewer at once."
    if plan["mode"] == "landlock" and _NO_TERMINAL.search(output):
        return "Landlock could not give the command a terminal here. The user can add /dev/pts to write_paths."
    if policy.safety.read_only and _DENIAL.search(output) and not _SOCKET.search(output):
        return "The workspace is read-only (--read-only). Only $TMPDIR can be written."
    return _about_network(output, plan)


def _about_network(output: str, plan: Plan) -> str:
    is_denied = _DENIAL.search(output) and _SOCKET.search(output)
    if not plan["network"]:
        if plan["mode"] == "namespaces":
            if _NO_ROUTE.search(output) or _REFUSED_CONNECTION.search(output):
                return f"The sandbox has no network, and a localhost of its own. {_NETWORK_SETTING}"
        elif _NO_ROUTE.search(output) or (is_denied and "AF_UNIX" not in output):
            return f"The sandbox has no network, not even localhost. {_NETWORK_SETTING}"
    has_unix_sockets = allows_unix_sockets(plan["mode"], plan["network"], plan["landlock_abi"])
    if is_denied and plan["mode"] != "seatbelt" and not has_unix_sockets:
        return (
            "This kernel cannot tell Unix sockets inside the sandbox from those outside, so all are refused. "
            "They work with --sandbox namespaces and no network, or on a newer kernel."
        )
    return ""


def _about_path(word: str, line: str, policy: Policy, plan: Plan, access: Access) -> str:
    """Judges by the name alone: whether something exists outside is not for a command to learn."""
    root = str(policy.roots[0])
    path = os.path.normpath(os.path.join(root, word))
    is_denial = not _MISSING.search(line)
    holder = next((str(folder) for folder in policy.roots if path.startswith(f"{folder}/")), None)
    if is_denial and plan["mode"] != "landlock" and within_any(path, map(str, policy.protection.own_files)):
        return f"{path} belongs to this server's program or settings, which commands cannot change."
    if holder:
        return (
            _about_protected(path[len(holder) + 1 :], line, policy) if is_denial and plan["mode"] != "landlock" else ""
        )
    is_private = plan["mode"] == "namespaces" and os.path.dirname(path) == "/tmp" and word.startswith("/")
    # A line may start with the name of the program that complains.
    is_speaker = line.startswith(word) and line.count(":") > 1
    if is_private or is_speaker or path.startswith(("/proc/", "/dev/")):
        return ""
    level = access.level(path)
    if not level and (is_denial or not _is_in_temp(path, plan, root)):
        sentence = f"{path} is outside the sandbox. The user can add it to read_paths or write_paths."
        return f"{sentence} For temporary files, use $TMPDIR." if os.path.dirname(path) == "/tmp" else sentence
    if level == "read" and is_denial and path != root:
        return f"{path} is read-only in the sandbox. The user can add it to write_paths."
    return ""


def _is_in_temp(path: str, plan: Plan, root: str) -> bool:
    temp = plan["environment"]["TMPDIR"] + "/"
    return path.startswith(temp) and path.split("/")[:3] != root.split("/")[:3]


def _about_protected(name: str, line: str, policy: Policy) -> str:
    if rule := policy.protection.denying_rule(name):
        sentence = f"{name} is kept from commands by {rule!r} in deny_paths, which only the user can change."
        if _UNREADABLE_TO_GIT.search(line):
            sentence += f" Leave it out: name the other files, or add ':!{name}' to the command."
        return sentence
    if policy.protection.runs_later(name.removesuffix(".lock")):
        if "unable to unlink" in line:
            return (
                f"{name} is read-only in the sandbox, since programs outside obey it, so git left it as it was. "
                "Do not commit it: ask the user to bring it into line with the branch."
            )
        return (
            f"{name} is read-only in the sandbox, since programs outside obey it. Ask the user to make this change; "
            "for one git command, `git -c name=value` works."
        )
    return ""
