"""Tells a model when the sandbox is the likely cause of a failure, and which setting would allow it."""

import os
import re

from tools.shell.access import git
from tools.shell.advice import denied, network
from tools.shell.backend import CommandReport
from tools.shell.modes.mode import Mode
from tools.shell.policy import Access, Policy
from tools.shell.runner.paths import within_any
from tools.shell.runner.wire import MAX_PROCESSES, Plan

_DENIAL = re.compile(
    r"(?i)permission denied|not permitted|read-only file system|resource busy|EACCES|EPERM|EROFS|EBUSY"
)
_MISSING = re.compile(r"(?i)no such file|ENOENT|cannot find|not found")
_UNREADABLE_TO_GIT = re.compile(r"can only add regular files|unsupported file type|cannot hash|unable to index")
_GIT_CONFIG = re.compile(r"\.git/(.*/)?config[^/]*$")
_NO_FORK = re.compile(r"(?i)fork: (retry: )?resource temporarily|can't start new thread|spawn \S* ?EAGAIN")
_NO_TERMINAL = re.compile(r"(?i)out of pty|openpty|pseudo-?terminal")
_WORD = re.compile(r"""[^\s'"‘’`:,()\[\]<>]+""")
# These count even after `exit 0`, which a pipe into `tail` gives whatever went wrong.
_SURE_SIGNS = re.compile(
    "Could not resolve host|failure in name resolution|getaddrinfo EAI_AGAIN|from versions: none"
    "|: Read-only file system|could not write config file|unable to unlink"
)


def explain(report: CommandReport, policy: Policy, mode: Mode, plan: Plan, access: Access) -> str:
    output = report.output
    if not (report.failed or _SURE_SIGNS.search(output)):
        return ""
    if "not a git repository" in output and (repository := git.enclosing_repository(policy.roots[0])):
        return (
            f"The workspace is a subfolder of the repository {repository}, which the sandbox hides. "
            "For git to work, the user must serve the repository's root."
        )
    for line in reversed(output.splitlines()):
        if _DENIAL.search(line) or _UNREADABLE_TO_GIT.search(line) or _MISSING.search(line):
            for word in _WORD.findall(line)[:40]:
                if sentence := _about_path(word.rstrip("."), line, policy, mode, plan, access):
                    return sentence
    if _NO_FORK.search(output):
        return f"The sandbox allows {MAX_PROCESSES} processes and threads. Stop a job, or run fewer at once."
    if mode.uses_landlock and not mode.has_namespaces and _NO_TERMINAL.search(output):
        return "Landlock could not give the command a terminal here. The user can add /dev/pts to write_paths."
    if policy.safety.read_only and _DENIAL.search(output) and not network.SOCKET.search(output):
        return "The workspace is read-only (--read-only). Only $TMPDIR can be written."
    return network.explain(report, mode, plan, was_denied=bool(_DENIAL.search(output)))


def _about_path(word: str, line: str, policy: Policy, mode: Mode, plan: Plan, access: Access) -> str:
    """Judges by the name alone: whether something exists outside is not for a command to learn."""
    root = str(policy.roots[0])
    path = os.path.normpath(os.path.join(root, word))
    is_denial = not _MISSING.search(line)
    holder = next((str(folder) for folder in policy.roots if path.startswith(f"{folder}/")), None)
    if is_denial and mode.protects_files and within_any(path, map(str, policy.protection.own_files)):
        return f"{path} belongs to this server's program or settings, which commands cannot change."
    if holder:
        return _about_protected(path[len(holder) + 1 :], line, policy) if is_denial and mode.protects_files else ""
    is_private = mode.has_namespaces and os.path.dirname(path) == "/tmp" and word.startswith("/")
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
        sentence = denied.kept(name, rule)
        if _UNREADABLE_TO_GIT.search(line):
            sentence += f" Leave it out: name the other files, or add ':!{name}' to the command."
        return sentence
    if policy.protection.is_executable_config(name.removesuffix(".lock")):
        if "unable to unlink" in line:
            return (
                f"{name} is read-only in the sandbox, since programs outside obey it, so git left it as it was. "
                "Do not commit it: ask the user to bring it into line with the branch."
            )
        sentence = f"{name} is read-only in the sandbox, since programs outside obey it. Ask the user to change it."
        is_git_config = _GIT_CONFIG.search(name)
        return f"{sentence} For one git command, `git -c name=value` works." if is_git_config else sentence
    return ""
