"""Finds the one thing, if any, by which the sandbox made a command fail. An ordinary failure earns no advice."""

import re

from tools.base.switches import option
from tools.shell.access import git
from tools.shell.advice import network, outside, paths
from tools.shell.advice.advice import Advice
from tools.shell.backend import CommandReport
from tools.shell.modes.mode import Mode
from tools.shell.policy import Access, Policy
from tools.shell.read_only import is_read_only
from tools.shell.runner.wire import MAX_PROCESSES, Plan

_NO_FORK = re.compile(r"fork: (retry: )?Resource temporarily|RuntimeError: can't start new thread|spawn \S* ?EAGAIN")
_NO_TERMINAL = re.compile(r"(?i)out of pty devices|(openpty|pseudo-?terminal).*(permission denied|not permitted)")
_NO_SYSTEM_V = re.compile(r"\b(semget|msgget|shmget)\b.*Operation not permitted|not permitted\n.*\b(sem|shm)get\(")


def explain(report: CommandReport, policy: Policy, mode: Mode, plan: Plan, access: Access) -> Advice | None:
    """It may look at the disk."""
    output = report.output
    if "fatal: not a git repository" in output and (repository := git.enclosing_repository(policy.roots[0])):
        return Advice(
            f"The workspace is a subfolder of the repository {repository}, which the sandbox hides. "
            "For git to work, the user must serve the repository's root."
        )
    # A message that `cat` or `grep` prints is a file's text.
    is_own_output = not is_read_only(report.command)
    if is_own_output and (sentence := network.explain(output, mode, plan)):
        return Advice(f"{sentence} {outside.offer(policy.grants)}")
    if advice := paths.Complaints(report, policy, mode, access).explain():
        return advice
    return _about_a_limit(output, policy, mode) if is_own_output else None


def _about_a_limit(output: str, policy: Policy, mode: Mode) -> Advice | None:
    if "cannot create temp file for here document" in output:
        return Advice("Apple's bash writes a here-document in the working folder. Run `cd $TMPDIR` first.")
    if _NO_FORK.search(output):
        return Advice(f"The sandbox allows {MAX_PROCESSES} processes and threads. Stop a job, or run fewer at once.")
    if mode.needs_broker and _NO_TERMINAL.search(output):
        return Advice("Landlock could not give the command a terminal here.", ("write", "/dev/pts"))
    if mode.needs_broker and _NO_SYSTEM_V.search(output):
        return Advice(f"Landlock cannot confine this kind of System V IPC. {outside.offer(policy.grants)}")
    if "ERR_PNPM_UNEXPECTED_STORE" in output:
        return Advice(
            "This sandbox gives pnpm a store of its own. Run plain `pnpm`, from the project's folder. If that fails "
            "too, ask the user to add the package."
        )
    if policy.safety.read_only and paths.DENIED.search(output) and not network.SOCKET_DENIED.search(output):
        return Advice(f"The workspace is read-only ({option('--read-only')}). Only $TMPDIR can be written.")
    return None
