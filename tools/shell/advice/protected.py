"""Advice on the denied files and the executable config that the kernel kept from a command."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from tools.base.protection import AGENT_FOLDERS, DEFAULT_DENY_PATHS
from tools.shell.advice import git
from tools.shell.advice.advice import Advice
from tools.shell.backend import CommandReport
from tools.shell.policy import Policy
from tools.shell.read_only import is_read_only
from tools.shell.runner.paths import within_any
from tools.workspace.protection.listing import Entry

# Each denied path's name, and whether commands find other content there.
Masked = Mapping[str, tuple[str, bool]]

_WORD = re.compile(r"""[^\s'"‘’`:,;=|&()\[\]<>]+""")
_LEADING_DOTS = re.compile(r"^(\.\.?/)+")
# These count even after `exit 0`, as when `grep -r` or a loader of settings goes on without the file.
_COMPLAINT = re.compile(
    r"(?i)permission denied|not permitted|unable to unlink|resource busy|read-only file system|EACCES|EPERM|EROFS|EBUSY"
)
# What a program says of a file or a variable that it needs and does not have.
_LACK = re.compile(
    r"(?i)\b(missing|unset|undefined|unbound|required|empty|must|cannot|can't|couldn't|unable|failed|no such|not"
    r"|isn't)\b|error\b|\bno \S+ (file|found|set|provided)|\bplease (set|provide)"
)
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_DEFINITION = re.compile(rb"(?m)^[ \t]*(?:export[ \t]+)?([A-Z][A-Z0-9_]{2,})[ \t]*=")
# What these print is the project's own text, which may well hold its error messages.
_PRINTS_FILES = re.compile(r"(^|[;&\n])\s*(git|sed|awk|diff|grep|rg|cat|head|tail)\s[^;&\n]*[;\s]*$")
_MAX_WORDS, _COMMAND_END = 200, 1000


def explain(
    report: CommandReport, policy: Policy, masked: Masked, config: Mapping[str, Entry], records: Collection[str]
) -> list[Advice]:
    """`config` is what commands may only read, and `records` are git's on the user's worktrees outside."""
    complaints = "\n".join(filter(_COMPLAINT.search, report.output.splitlines()))
    if not (complaints or report.failed):
        return []
    words = _words(complaints)
    named = _named(words, masked)
    if not named and report.failed:
        closed = [path for path, (_, has_content) in masked.items() if not has_content]
        named = _named(_words(f"{report.command}\n{_lacks(report)}"), closed)
    if named:
        return [_about_denied(named[0], *masked[named[0]])]
    if _named(words, {*records, *map(os.path.dirname, records)}):
        return [Advice("Git's records of a worktree of the user's outside the sandbox were kept.")]
    advice = next(filter(None, (_about_word(word, policy, config) for word in words[:_MAX_WORDS])), None)
    is_left_behind = advice and "unable to unlink" in complaints
    return list(filter(None, [Advice(git.LEFT_BEHIND) if is_left_behind else None, advice]))


def _about_denied(path: str, name: str, has_content: bool) -> Advice:
    if has_content:
        sentence = f"{name} has content that deny_paths keeps from commands, so they cannot replace it."
        return Advice(f"{sentence} Ask the user to make that change.")
    return Advice(f"{name} is kept from commands by deny_paths.", ("use", path), otherwise=("empty", path))


def _about_word(word: str, policy: Policy, config: Mapping[str, Entry]) -> Advice | None:
    root, protection = str(policy.roots[0]), policy.protection
    word = word.removesuffix(".lock")
    path = os.path.normpath(os.path.join(root, word))
    if not within_any(path, config):
        # The command may have changed folder. The word may also go on below a protected folder.
        steps = _LEADING_DOTS.sub("", word).split("/")
        starts = (("/".join(steps[:end]), steps[end:]) for end in range(len(steps), 0, -1))
        found = (os.path.join(place, *rest) for start, rest in starts for place in _named([start], config))
        path = next(found, path) if word.startswith(".") or "/" in word else path
    name = next((os.path.relpath(path, one) for one in policy.roots if within_any(path, [str(one)])), path)
    if within_any(path, map(str, protection.own_files)):
        return Advice(f"{name} belongs to this server's program or settings, which commands cannot change.")
    if name != path and protection.denying_rule(name):
        return Advice(f"{name} is in deny_paths, so commands cannot change or remove it.")
    is_by_name = name != path and (protection.is_executable_config(name) or name.split("/")[0] in AGENT_FOLDERS)
    if within_any(path, config) or is_by_name:
        return Advice(f"{name} is read-only in the sandbox, since programs outside obey it.", ("write", path))
    return None


def about_missing_variable(
    report: CommandReport, policy: Policy, masked: Masked, content_of: Callable[[str], bytes]
) -> list[Advice]:
    """A program that cannot open its env file may go on without it, and then miss a variable that the file sets."""
    files = [
        path
        for path, (name, has_content) in masked.items()
        if not has_content and policy.protection.denying_rule(name) in DEFAULT_DENY_PATHS
    ]
    missed = _VARIABLE.findall(_lacks(report)) if files else []
    for path in sorted(files, key=lambda path: (path.count("/"), path)) if missed else ():
        defined = set(map(bytes.decode, _DEFINITION.findall(content_of(path))))
        if variable := next(filter(defined.__contains__, missed), None):
            sentence = f"{variable} is set in {masked[path][0]}, which deny_paths keeps from commands."
            return [Advice(sentence, ("use", path))]
    return []


def _lacks(report: CommandReport) -> str:
    """The lines in which a program says that it lacks something. A listing that merely has a name is no sign."""
    if is_read_only(report.command) or _PRINTS_FILES.search(report.command[-_COMMAND_END:]):
        return ""
    return "\n".join(filter(_LACK.search, report.output.splitlines()))


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(word.rstrip(".") for word in _WORD.findall(text)))


def _named(words: Iterable[str], paths: Iterable[str]) -> list[str]:
    """A command may have changed folder, so the end of a path is enough."""
    ends = {_LEADING_DOTS.sub("", word).lstrip("/") for word in words}

    def is_named(path: str) -> bool:
        steps = path.split("/")
        return any("/".join(steps[start:]) in ends for start in range(1, len(steps)))

    return sorted(filter(is_named, paths), key=len) if ends else []
