"""Advice on masked files, where the program that met one does not say that it was denied."""

import os
import re
import shlex

from tools.base.protection import Protection
from tools.shell.backend import CommandReport

_GIT = re.compile(r"\bgit\b")
# These name no file.
_UNCLEAN_TREE = re.compile(
    "You have unstaged changes|Cannot save the current worktree|Cannot autostash|Git working directory not clean"
)
_GIT_GAVE_UP = re.compile(
    "can only add regular files|unsupported file type|cannot hash|unable to (index|unlink)|would be overwritten"
    "|not uptodate"
)
_WORD = re.compile(r"""[^\s'"‘’`:,;=|&()\[\]<>]+""")
_LEADING_DOTS = re.compile(r"^(\.\.?/)+")
_ASKED_ABOUT = 30
_NAMES_SHOWN = 3


def kept(name: str, rule: str | None) -> str:
    return f"{name} is kept from commands by {rule!r} in deny_paths, which only the user can change."


def about_named(report: CommandReport, masked: dict[str, str], protection: Protection) -> str:
    for path in _named(f"{report.command}\n{report.output}", masked):
        name = masked[path]
        return kept(name, protection.denying_rule(name) or protection.denying_rule(name, is_folder=True))
    return ""


def _named(text: str, masked: dict[str, str]) -> list[str]:
    """A command may have changed folder, so the end of a path is enough."""
    if not masked:
        return []
    words = {_LEADING_DOTS.sub("", word.rstrip(".")).lstrip("/") for word in _WORD.findall(text)}

    def is_named(path: str) -> bool:
        steps = path.split("/")
        return any("/".join(steps[start:]) in words for start in range(1, len(steps)))

    return sorted(filter(is_named, masked), key=len)


def may_concern_git(report: CommandReport) -> bool:
    return bool(_GIT.search(report.command)) or (report.failed and stopped_git(report))


def stopped_git(report: CommandReport) -> bool:
    return bool(_UNCLEAN_TREE.search(report.output) or _GIT_GAVE_UP.search(report.output))


def git_suspects(report: CommandReport, masked: dict[str, str]) -> list[str]:
    """The masked files that would explain this output, if git tracks them."""
    if _UNCLEAN_TREE.search(report.output):
        return sorted(masked, key=len)[:_ASKED_ABOUT]
    return _named(report.output, masked)[:_ASKED_ABOUT]


def tracking_question(paths: list[str]) -> str:
    """A script that prints the number of each path that git compares. `H` leaves out those it was told to skip."""
    return "\n".join(
        f"[[ $(git -C {shlex.quote(folder)} --literal-pathspecs ls-files -v -- {shlex.quote(name)} 2>&-) == H* ]] "
        f"&& echo {number}"
        for number, (folder, name) in enumerate(map(os.path.split, paths))
    )


def about_tracked(answer: str, names: list[str]) -> str:
    numbers = answer.splitlines()
    if not (tracked := [name for number, name in enumerate(names) if str(number) in numbers][:_NAMES_SHOWN]):
        return ""
    return (
        f"Git tracks {', '.join(tracked)}, which deny_paths hides, so git wrongly sees a change. "
        f"If no secret is in it, the user can add {', '.join(repr(f'!{name}') for name in tracked)} to deny_paths. "
        f"Until then merge, rebase, stash and reset --hard can fail; for add and diff, append ':!{tracked[0]}'."
    )
