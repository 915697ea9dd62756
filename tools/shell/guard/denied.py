"""What commands find at each denied path. The first row that fits decides.

| The file                                                  | Commands find                     |
|-----------------------------------------------------------|-----------------------------------|
| is granted with `use`                                     | the file, read-only               |
| is granted with `empty`                                   | an empty file                     |
| is as git has it, under the default rules                 | the file, as git shows it anyway  |
| is a copy of a template beside it, such as `.env.example` | the file                          |
| was made or changed during a command that names it        | the file, until the user saves it |
| was written by a file tool                                | the file, until the user saves it |
| lies in a folder that is granted with `use`               | the file, read-only               |
| is tracked by git, and has changed                        | git's version, read-only          |
| is any other                                              | a file that they cannot open      |

A file that appears during a foreground command is left open until that command ends, since it may be its own.
"""

import contextlib
import os
import re
from collections.abc import Collection
from typing import NamedTuple

from tools.base.git_config import pointer_target
from tools.base.protection import DEFAULT_DENY_PATHS
from tools.base.safety import Safety
from tools.base.secret_values import secret_values
from tools.shell.guard.rules import Activity
from tools.shell.guard.store import Store
from tools.shell.guard.versions import Version, read_version
from tools.shell.policy import Policy
from tools.shell.runner.paths import read_small, within_any
from tools.workspace.protection.env_files import EnvFiles
from tools.workspace.protection.listing import Entry
from tools.workspace.tree.scan import Stamp, stamp_of

# The most paths that we stat on the event loop.
_MAX_INLINE_STATS = 16
_PUBLIC_BYTES = 64 * 1024


class _Answer(NamedTuple):
    """What git has for one path, or None if it does not track it."""

    content: bytes | None
    # Git's index, and its stamp when we asked.
    index_path: str
    stamp: Stamp


class _File(NamedTuple):
    entry: Entry
    version: Version | None
    made_by_command: bool
    # The text that commands have seen anyway, whose values are therefore no secrets.
    public: bytes
    # It was deleted between the listing and our reading it.
    is_gone: bool = False


def is_named_in(commands: Collection[str], path: str) -> bool:
    word = re.compile(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w.-])")
    return any(map(word.search, commands))


def _may_be_made_by_command(file: _File, activity: Activity) -> bool:
    """An empty or deleted file holds no secret, and a job may be about to copy the template there."""
    is_empty = file.version is not None and file.version.data == b""
    return activity.in_foreground or file.is_gone or (is_empty and activity.running and not activity.at_boundary)


class DeniedFiles:
    def __init__(self, policy: Policy, store: Store) -> None:
        self._policy, self._store = policy, store
        self._roots = [str(root) for root in policy.roots]
        self._env_files = EnvFiles(policy.roots, policy.protection, policy.grants.store.state)
        self._answers: dict[str, _Answer] = {}
        self._files: dict[str, _File] = {}
        # The indexes whose change could make a hidden file one that git shows.
        self._indexes: dict[str, Stamp] = {}
        self.masked: dict[str, bytes | None] = {}
        self.used: list[str] = []
        self.open: list[str] = []
        # Whether any file is open only until the foreground commands end.
        self.has_deferred = False
        # The files whose values are secret, each with the text whose values are not.
        self.secret: dict[str, bytes] = {}
        # What git should be asked about. These stay masked meanwhile.
        self.questions: dict[str, _Answer] = {}

    def is_stale(self) -> bool:
        if self.questions or len(self._indexes) > _MAX_INLINE_STATS:
            return True
        return any(stamp_of(index) != stamp for index, stamp in self._indexes.items())

    def name_of(self, path: str) -> str:
        return file.entry.name if (file := self._files.get(path)) else path

    def version_of(self, path: str) -> Version | None:
        return file.version if (file := self._files.get(path)) else None

    def content_of(self, path: str) -> bytes:
        """Empty if it could not be read."""
        return (version.data or b"") if (version := self.version_of(path)) else b""

    def inode_of(self, path: str) -> int:
        return self._files[path].entry.stamp[0]

    def answer(self, contents: dict[str, bytes]) -> None:
        self._answers |= {path: asked._replace(content=contents.get(path)) for path, asked in self.questions.items()}

    def review(self, entries: dict[str, Entry], safety: Safety, activity: Activity) -> None:
        granted, emptied = (self._absolute(paths) for paths in (safety.use_paths, safety.empty_paths))
        files = {path: self._file(path, entry, activity) for path, entry in entries.items()}
        closed_before = {*self.masked, *self.used}
        masked: dict[str, bytes | None] = {}
        used, opened, secret, indexes, questions = [], [], {}, {}, dict[str, _Answer]()
        has_deferred = False
        for path, file in files.items():
            ways = (path, file.entry.alias_of or path)
            if any(way in granted for way in ways):
                used.append(path)
                secret[path] = b""
            elif any(within_any(way, emptied) for way in ways):
                masked[path] = secret[path] = b""
            elif self._is_committed(path, file):
                opened.append(path)
            elif all(way in files and files[way].made_by_command for way in ways):
                opened.append(path)
                secret[path] = file.public
            elif _may_be_made_by_command(file, activity) and path not in closed_before and not file.entry.alias_of:
                has_deferred = True
                opened.append(path)
                secret[path] = file.public
            elif any(within_any(way, granted) for way in ways):
                used.append(path)
                self._last_answer(path, file.entry.name, questions)
                if path in self._answers or path not in questions:
                    secret[path] = file.public
            else:
                answer = self._last_answer(path, file.entry.name, questions)
                # A file in a link's place would look like a change of type to git.
                masked[path] = answer.content if answer and not file.entry.target else None
                # Until git has answered, we do not know which values it shows anyway.
                if path in self._answers or path not in questions:
                    secret[path] = masked[path] or b""
                if answer:
                    indexes[answer.index_path] = answer.stamp
        self._answers = {path: answer for path, answer in self._answers.items() if path in entries}
        self._files, self._indexes, self.questions, self.has_deferred = files, indexes, questions, has_deferred
        self.masked, self.used, self.open, self.secret = masked, used, opened, secret

    def _absolute(self, paths: tuple[str, ...]) -> list[str]:
        return [os.path.normpath(os.path.join(self._roots[0], path)) for path in paths]

    def _file(self, path: str, entry: Entry, activity: Activity) -> _File:
        if (old := self._files.get(path)) and old.entry == entry and not old.is_gone:
            return old
        version = None
        with contextlib.suppress(OSError):
            if not entry.is_folder and (version := read_version(path)) is None:
                return _File(entry, None, False, b"", is_gone=True)
        if version is None or version.data is None:
            return _File(entry, version, False, b"")
        # A file that was kept from commands is the user's, whatever a command says.
        is_new = activity.ran and path not in self.masked and path not in self.used
        earlier = old.public[-_PUBLIC_BYTES:] if old else b""
        public = b"\n".join([self.public_text(path), *map(os.fsencode, activity.commands), earlier])
        if is_new and (is_named_in(activity.commands, path) or version.data in self._templates_beside(path)):
            self._store.add("made", path, version.digest)
            # The command may have fetched real keys, or the user saved some meanwhile. File tools cannot blank them.
            if all(value in os.fsdecode(public) for value in secret_values(version.data)):
                self._env_files.note_written(path, version.data)
        if self._env_files.was_written_by_agent(path, version.data):
            return _File(entry, version, True, b"\n".join([public, version.data]))
        made_by_command = self._store.has("made", path, version.digest)
        return _File(entry, version, made_by_command, public)

    def public_text(self, path: str) -> bytes:
        """What commands have seen anyway of a file that has just been saved."""
        committed = self._answers[path].content if path in self._answers else None
        return b"\n".join([*self._templates_beside(path), committed or b""])

    def _templates_beside(self, path: str) -> list[bytes]:
        """The contents of the files in its folder that a rule such as `!.env.example` exempts."""
        found = []
        for rule in self._policy.protection.rules:
            if rule.allows and not rule.folders_only:
                with contextlib.suppress(OSError, ValueError):
                    found.append(os.fsencode(read_small(os.path.join(os.path.dirname(path), rule.steps[-1]))))
        return found

    def _is_committed(self, path: str, file: _File) -> bool:
        answer = self._answers.get(path)
        return bool(answer and answer.content is not None and file.version and file.version.data == answer.content)

    def _last_answer(self, path: str, name: str, questions: dict[str, _Answer]) -> _Answer | None:
        """If git's index has changed since, the path joins `questions`."""
        is_default = self._policy.protection.denying_rule(name) in DEFAULT_DENY_PATHS
        if not is_default or not (index := self._index_of(path)):
            return None
        answer, stamp = self._answers.get(path), stamp_of(index)
        if not answer or (answer.index_path, answer.stamp) != (index, stamp):
            answer = questions[path] = _Answer(answer.content if answer else None, index, stamp)
        return answer

    def _index_of(self, path: str) -> str:
        while within_any(path := os.path.dirname(path), self._roots) and path != "/":
            if os.path.isdir(marker := f"{path}/.git"):
                return f"{marker}/index"
            try:
                return (repository := pointer_target(marker, read_small(marker))) and f"{repository}/index"
            except OSError:
                continue
        return ""
