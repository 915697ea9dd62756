"""Tells a model when the sandbox is the likely cause of a failure, and which grant would allow it."""

import os
import re
from pathlib import Path

from tools.base.grant_kinds import KindName
from tools.base.outside import is_private
from tools.base.switches import option
from tools.shell.access import git
from tools.shell.advice import network
from tools.shell.advice.advice import Advice
from tools.shell.backend import CommandReport
from tools.shell.modes.mode import Mode
from tools.shell.policy import Access, Policy
from tools.shell.runner.paths import within, within_any
from tools.shell.runner.wire import MAX_PROCESSES, Plan

_DENIAL = re.compile(
    r"(?i)permission denied|not permitted|read-only file system|resource busy|EACCES|EPERM|EROFS|EBUSY"
)
_MISSING = re.compile(r"(?i)no such file|ENOENT|cannot find|not found")
_WRITING = re.compile(r"(?i)read-only file system|EROFS|mkdir|cannot (create|touch|move|remove)|writ(e|ing)")
_NO_FORK = re.compile(r"(?i)fork: (retry: )?resource temporarily|can't start new thread|spawn \S* ?EAGAIN")
_NO_TERMINAL = re.compile(r"(?i)out of pty|openpty|pseudo-?terminal")
_WORD = re.compile(r"""[^\s'"‘’`:,()\[\]<>]+""")
# These count even after `exit 0`, which a pipe into `tail` gives whatever went wrong.
_SURE_SIGNS = re.compile(
    "Could not resolve host|failure in name resolution|getaddrinfo EAI_AGAIN|from versions: none"
    "|: Read-only file system|unable to unlink"
)


def may_explain(report: CommandReport) -> bool:
    return bool(report.output and (report.failed or _SURE_SIGNS.search(report.output)))


def explain(report: CommandReport, policy: Policy, mode: Mode, plan: Plan, access: Access) -> Advice | None:
    """It may look at the disk."""
    output = report.output
    if "not a git repository" in output and (repository := git.enclosing_repository(policy.roots[0])):
        return Advice(
            f"The workspace is a subfolder of the repository {repository}, which the sandbox hides. "
            "For git to work, the user must serve the repository's root."
        )
    for line in reversed(output.splitlines()):
        # Without a root of its own, a command is told the truth about a missing file.
        if _DENIAL.search(line) or (mode.has_namespaces and _MISSING.search(line)):
            for word in _WORD.findall(line)[:40]:
                if advice := _about_path(word.rstrip("."), line, report.command, policy, mode, plan, access):
                    return advice
    if "temp file for here document" in output:
        return Advice("Apple's bash writes a here-document in the working folder. Run `cd $TMPDIR` first.")
    if _NO_FORK.search(output):
        return Advice(f"The sandbox allows {MAX_PROCESSES} processes and threads. Stop a job, or run fewer at once.")
    if mode.uses_landlock and not mode.has_namespaces and _NO_TERMINAL.search(output):
        return Advice("Landlock could not give the command a terminal here.", ("write", "/dev/pts"))
    if "ERR_PNPM_UNEXPECTED_STORE" in output:
        return Advice(
            "This sandbox gives pnpm a store of its own. Run plain `pnpm`, from the project's folder. If that fails "
            "too, ask the user to add the package."
        )
    if policy.safety.read_only and _DENIAL.search(output) and not network.SOCKET.search(output):
        return Advice(f"The workspace is read-only ({option('--read-only')}). Only $TMPDIR can be written.")
    sentence = network.explain(report, mode, plan, was_denied=bool(_DENIAL.search(output)))
    return Advice(sentence) if sentence else None


def about_closed_disks(report: CommandReport, closed: dict[str, bool]) -> list[Advice]:
    """`closed` holds the mount points that commands are kept from, each with whether its disk has stalled."""
    return [
        Advice(
            f"{name} is on a disk that does not answer. Try again later."
            if is_stalled
            else f"The disk at {name} was mounted or removed after this sandbox started. Stop all jobs to reach it."
        )
        for name, is_stalled in closed.items()
        if os.path.basename(name) in f"{report.command}\n{report.output}"
    ][:1]


def _about_path(
    word: str, line: str, command: str, policy: Policy, mode: Mode, plan: Plan, access: Access
) -> Advice | None:
    """Judges by the name alone: whether something exists outside is not for a command to learn."""
    root = str(policy.roots[0])
    path = os.path.normpath(os.path.join(root, word))
    is_denial = not _MISSING.search(line)
    if within_any(path, map(str, policy.roots)):
        return None
    is_in_own_tmp = mode.has_namespaces and os.path.dirname(path) == "/tmp" and word.startswith("/")
    # A line may start with the name of the program that complains.
    is_speaker = line.startswith(word) and line.count(":") > 1
    if is_in_own_tmp or is_speaker or word.startswith("//") or path.startswith(("/proc/", "/dev/")):
        return None
    level = access.level(path)
    if level == "read" and is_denial:
        return _with_request(f"{path} is read-only in the sandbox.", "write", path, policy, access)
    if level or (not is_denial and _is_in_temp(path, plan, root)):
        return None
    if os.path.dirname(path) == "/tmp":
        return Advice(f"{path} is outside the sandbox. For temporary files, use $TMPDIR.")
    if is_denial and _is_setting_above(path, root) and os.path.basename(path) not in command:
        sentence = (
            f"{path} is outside the sandbox, and the program came to it by searching the folders above the workspace. "
            "Give it settings in the workspace, where the search then ends: for pytest, an empty pytest.ini."
        )
        return _with_request(sentence, "read", path, policy, access)
    is_write = _WRITING.search(line.replace(word, "")) or re.search(rf""">\s*["']?{re.escape(word)}""", command)
    return _with_request(f"{path} is outside the sandbox.", "write" if is_write else "read", path, policy, access)


def _is_setting_above(path: str, root: str) -> bool:
    return within(root, os.path.dirname(path)) and path.endswith((".toml", ".ini", ".cfg", ".json", ".yaml", "config"))


def _with_request(sentence: str, kind: KindName, path: str, policy: Policy, access: Access) -> Advice:
    home = Path.home()
    if policy.grants.allows(kind, path) and not os.path.lexists(path):
        if kind == "read":
            return Advice(f"{path} does not exist.")
        # Only what exists can be granted.
        if (path := os.path.dirname(path)) == str(home):
            return Advice(f"{sentence} It is granted, but does not exist: ask the user to create it.")
    if is_private(path, access.secrets):
        return Advice(f"{sentence} It is private to the user: do without it.")
    return Advice(sentence, (kind, path))


def _is_in_temp(path: str, plan: Plan, root: str) -> bool:
    temp = plan["environment"]["TMPDIR"] + "/"
    return path.startswith(temp) and path.split("/")[:3] != root.split("/")[:3]
