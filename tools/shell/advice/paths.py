"""Advice on paths outside the workspace.

The kernel does not tell us what it refused. So a path that a command complains of is looked up: the sandbox is to
blame only if it closes that path, and the user's own account could have used it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tools.base.grant_kinds import KindName
from tools.base.outside import is_private
from tools.shell.access import wanted
from tools.shell.advice import outside
from tools.shell.advice.advice import Advice
from tools.shell.backend import CommandReport
from tools.shell.modes.mode import Mode
from tools.shell.policy import Access, Policy
from tools.shell.read_only import is_read_only
from tools.shell.runner.paths import within, within_any

# The C library's own sentences, as programs in most languages pass them on.
_READ_ONLY = re.compile(r"(?i:\bread-only file ?system\b)|\bEROFS\b")
DENIED = re.compile(rf"(?i:\bpermission denied\b|\boperation not permitted\b)|\bE(ACCES|PERM)\b|{_READ_ONLY.pattern}")
_MISSING = re.compile(r"(?i:\bno such file\b|\bdoes not exist\b|\bdoes not appear to be\b)|\bENOENT\b")
# A program may leave the reason out.
_NOT_MADE = re.compile(r"(?i)\b(cannot|can't|could not|couldn't|unable to|failed to) (create|make)\b")
_MAKING_A_FOLDER = re.compile(r"(?i:mkdir|makedirs|creat\w+ (leading |work tree )?dir)")
_WRITING = re.compile(rf"(?i:cannot (create|touch|move|remove)|not install|\bwrit(e|ing)\b)|{_MAKING_A_FOLDER.pattern}")
_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|‘([^’\n]+)’|([^\s'"‘’`:,;=|&()\[\]<>]+)""")
_CD = re.compile(r"""(?:^|[;&|(\n])\s*cd\s+(?:'([^']+)'|"([^"]+)"|([^\s;&|)]+))""")
_HIDES_A_STATUS = re.compile(r"[|;\n]")
# Such a name is new each time, so no grant for it would help.
_TEMPORARY = re.compile(r"sed\w{6}|\.?te?mp.+|.*\.te?mp\b.*")
_REMOVING = re.compile(r"(?i)\b(delete|remove|rmdir)\b")
_RUNNING, _CANNOT_RUN = re.compile(r"\b(spawn|exec)"), 126
# Where in its own code a program failed, as Perl, PHP, bash, Ruby and compilers give it.
_PLACE_IN_SOURCE = re.compile(r"(?<!\S)\S+?( (on )?line \d+|: line \d+|:\d+(?=[:,)]|$))")
# In home. Many programs keep their files in these, so a grant is for a folder inside.
_SHARED = (".local", ".local/share", ".local/state", ".config", ".cache", "Library/Application Support")
_MAX_LINES, _MAX_WORDS, _MAX_CHARACTERS = 100, 40, 1000


def may_have_failed(report: CommandReport) -> bool:
    """A pipe into `tail` gives `exit 0` whatever went wrong."""
    return bool(report.output and (report.failed or _HIDES_A_STATUS.search(report.command)))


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


def _words(text: str) -> Iterator[str]:
    for found in _WORD.finditer(text):
        word = found[found.lastindex or 0]
        yield word if word.endswith("..") else word.rstrip(".")
        # An apostrophe in a sentence looks like the start of a quoted name.
        if " " in word:
            yield from _words(word)


class Complaints:
    """The paths that one result's output names. It looks at the disk."""

    def __init__(self, report: CommandReport, policy: Policy, mode: Mode, access: Access) -> None:
        self._report, self._policy, self._mode, self._access = report, policy, mode, access
        self._roots = [str(root) for root in policy.roots]
        self._home = os.path.realpath(Path.home())
        self._folder = os.path.join(self._roots[0], os.path.expanduser(report.cwd))
        # A `cd` that names a place outside is itself what may have failed.
        for found in _CD.finditer(report.command):
            if within_any(folder := self._absolute(found[found.lastindex or 0]), self._roots):
                self._folder = folder
        self._named = {self._absolute(word) for word in _words(report.command)}

    def explain(self) -> Advice | None:
        report = self._report
        # What `cat` and `grep` print is a file's text, unless it is about a path that they were given.
        only_named = is_read_only(report.command)
        lines = [
            line
            for line in report.output.splitlines()
            if any(sign.search(line) for sign in (DENIED, _MISSING, _NOT_MADE))
        ]
        for line in reversed(lines[-_MAX_LINES:]):
            # The path that was refused comes after the program's own name.
            for word in reversed([*_words(_PLACE_IN_SOURCE.sub("", line[:_MAX_CHARACTERS]))][:_MAX_WORDS]):
                path = self._absolute(word)
                if only_named and not within_any(path, self._named):
                    continue
                is_speaker = line.startswith(word) and line.count(":") > 1 and path not in self._named
                if not (is_speaker or word.startswith("//")) and (advice := self._about(path, word, line)):
                    return advice
        # Programs have many words of their own for a file that they were given and cannot see.
        for word in _words(report.command) if report.failed else ():
            if word.startswith(("/", "../", "~/")) and self._is_closed(path := self._absolute(word)):
                is_mentioned = word in report.output or path in report.output
                if is_mentioned and not within(self._roots[0], path) and os.access(path, os.R_OK):
                    return self._request(f"{path} is outside the sandbox.", "read", path)
        return None

    def _absolute(self, word: str) -> str:
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: self._home, word.replace("\0", ""))
        return os.path.normpath(os.path.join(self._folder, word))

    def _is_closed(self, path: str) -> bool:
        return not (within_any(path, [*self._roots, "/proc", "/dev"]) or self._access.level(os.path.realpath(path)))

    def _about(self, path: str, word: str, line: str) -> Advice | None:
        if within_any(path, [*self._roots, "/proc", "/dev"]) or path == "/":
            return None
        real, is_denial = os.path.realpath(path), bool(DENIED.search(line))
        level = self._access.level(real)
        # Only a command with a root of its own is told that a closed file is missing.
        if is_denial and real in self._access.writable and _REMOVING.search(line):
            return Advice(f"Commands can empty {path}, but not remove a granted place itself. The user can do that.")
        seems_missing = self._mode.has_namespaces and not level and _MISSING.search(line)
        was_not_made = _NOT_MADE.search(line) and not os.path.lexists(path) and os.path.isdir(os.path.dirname(path))
        if level == "write" or not (is_denial or seems_missing or was_not_made):
            return None
        # `is_private` is also true of a folder that only holds such a place, but not of another name in that folder.
        is_private_itself = is_private(os.path.join(real, "any name"), self._access.secrets)
        if not level and (is_private_itself or within_any(real, self._access.hidden)):
            # Whether it exists is not for a command to learn.
            return Advice(f"{path} is outside the sandbox. It is private to the user: do without it.")
        if os.path.dirname(path) == "/tmp" and word.startswith("/") and not os.path.isdir(path):
            if is_denial:
                sentence = f"{path} is outside the sandbox. For temporary files, use $TMPDIR."
                return Advice(sentence if path in self._named else f"{sentence} {outside.offer(self._policy.grants)}")
            return None
        rest = line.replace(word, "")
        is_redirected = re.search(rf""">\s*["']?{re.escape(word)}""", self._report.command) or (
            path in self._named and re.search(rf">\s*\S*{re.escape(os.path.basename(path))}", self._report.command)
        )
        is_missing = not os.path.lexists(path)
        # A file that is no program cannot be run anywhere.
        if level and (self._report.status.code == _CANNOT_RUN or _RUNNING.search(rest)):
            return None
        # Only making a file can be denied where there is none.
        if (
            is_redirected
            or was_not_made
            or _READ_ONLY.search(rest)
            or _WRITING.search(rest)
            or (is_denial and (level or is_missing))
        ):
            return self._about_writing(real, rest, is_denial=is_denial, is_file=bool(is_redirected))
        if not os.access(real, os.R_OK):
            return None
        if within(self._roots[0], real):
            sentence = f"{path} is above the workspace, and the sandbox does not let commands list it."
            return Advice(sentence if path in self._named else f"{sentence} {outside.offer(self._policy.grants)}")
        sentence = f"{path} is outside the sandbox."
        if within(self._roots[0], os.path.dirname(real)) and path not in self._named:
            sentence = f"{path} is outside the sandbox. The program looks for settings in the folders above its own."
        return self._request(sentence, "read", real)

    def _about_writing(self, path: str, line: str, *, is_denial: bool, is_file: bool) -> Advice | None:
        # The first name on the way that does not exist, or the path itself.
        place = path
        while not os.path.lexists(parent := os.path.dirname(place)):
            place = parent
        exists = os.path.lexists(place)
        is_folder = place != path or bool(_MAKING_A_FOLDER.search(line))
        if not os.access(place if exists else parent, os.W_OK):
            return None
        # The folder is missing outside too, so the command would fail there in the same way.
        if not is_denial and place != path and not _MAKING_A_FOLDER.search(line):
            return None
        sentence = f"Commands cannot write to {path}."
        if not exists and not any(within(named, place) for named in self._named):
            # A program that chooses its own names in a folder, as an installer does, will need more than this one.
            if self._is_for_one_purpose(parent):
                return self._request(sentence, "write", parent)
            if _TEMPORARY.fullmatch(os.path.basename(place)):
                return Advice(f"Commands cannot make files in {parent}. Work on a copy in $TMPDIR, and `cat` it back.")
        while place != path and os.path.relpath(place, self._home) in _SHARED:
            place = os.path.join(place, Path(path).relative_to(place).parts[0])
        if "Could not install packages" in line and place == os.path.join(self._home, ".local"):
            place, is_folder = f"{place}/lib", True
        if not exists:
            is_file = not is_folder and (is_file or "touch" in line or bool(os.path.splitext(place)[1]))
            wanted.note(self._policy.folder, place, is_folder=not is_file)
            if self._policy.grants.allows("write", place):
                return Advice(
                    f"{place} is granted, but did not exist. It will be made for the next command: try again."
                )
            if "mkdir" in line and "mkdir -p" not in self._report.command and place in self._named:
                sentence += " Once it is allowed, the folder will be there, so leave out the mkdir."
        return self._request(sentence, "write", place)

    def _is_for_one_purpose(self, folder: str) -> bool:
        """`~/.local/share` and `/usr/local` are not, and nor is a folder that holds the workspace."""
        below = folder.removeprefix(self._home) if within(folder, self._home) else folder
        return below.count("/") >= 3 and not (is_private(folder) or any(within(root, folder) for root in self._roots))

    def _request(self, sentence: str, kind: KindName, path: str) -> Advice | None:
        if is_private(path, self._access.secrets):
            return Advice(f"{sentence} It is private to the user: do without it.")
        if any(within(root, path) for root in self._roots):
            return Advice(sentence)
        if self._policy.grants.allows(kind, path):
            return Advice(f"{sentence} It has been allowed since this command started, so run it again.")
        return Advice(sentence, (kind, path))
