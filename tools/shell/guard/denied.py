"""What commands find at each denied path. The first row that fits decides.

| The file                                           | Commands find                        |
|----------------------------------------------------|--------------------------------------|
| was last written by a command                      | the file, as they know its content   |
| is granted with `use`                              | the file, read-only                  |
| is granted with `empty`                            | an empty file                        |
| is as git has it, under the default rules          | the file, as git shows it anyway     |
| has changed since then                             | git's version, read-only             |
| is any other                                       | a file that they cannot open         |
"""

import os
import sys
from collections.abc import Collection
from typing import NamedTuple

from tools.base.safety import Safety
from tools.shell.guard import journal
from tools.shell.guard.index import MAX_INLINE_STATS, Item
from tools.shell.guard.journal import Version
from tools.shell.policy import Policy
from tools.shell.runner.paths import read_small, within_any
from tools.workspace.tree.scan import Stamp, stamp_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

_DEFAULT_RULES = frozenset(Safety().deny_paths)


class _Answer(NamedTuple):
    """What git has for one path, or None if it does not track it."""

    content: bytes | None
    # Git's index, and its stamp when we asked.
    index_path: str
    stamp: Stamp


class DeniedFiles:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._roots = [str(root) for root in policy.roots]
        self._answers: dict[str, _Answer] = {}
        self._versions: dict[str, tuple[Stamp, Version | None]] = {}
        # The indexes whose change could make a hidden file one that git shows.
        self._indexes: dict[str, Stamp] = {}
        # Each denied path, the targets of denied links and other hard links among them, with the denied name.
        self.names: dict[str, str] = {}
        self.masked: dict[str, bytes | None] = {}
        self.read_only: list[str] = []
        self.committed: list[Version] = []
        # The files whose values are secret, each with the part that git shows anyway.
        self.secret: dict[str, bytes] = {}
        # What git should be asked about. These stay masked meanwhile.
        self.questions: dict[str, _Answer] = {}

    def is_stale(self) -> bool:
        if len(self._indexes) > MAX_INLINE_STATS:
            return True
        return any(stamp_of(index) != stamp for index, stamp in self._indexes.items())

    def answer(self, contents: dict[str, bytes]) -> None:
        self._answers |= {path: asked._replace(content=contents.get(path)) for path, asked in self.questions.items()}

    def review(self, items: dict[str, Item], written: Collection[str], safety: Safety) -> bool:
        """True if what commands find has changed."""
        before = self.masked, self.read_only, self.committed
        used, emptied = (self._absolute(paths) for paths in (safety.use_paths, safety.empty_paths))
        denied = {path: item for path, item in items.items() if item.kind == "denied" and path not in written}
        # Each path, with the denied ones through whose grants it can be reached.
        paths = {path: [path, item.twin or path] for path, item in denied.items()}
        for path, item in denied.items():
            if within_any(item.target, self._roots) and item.target not in (*self._roots, *written):
                paths.setdefault(item.target, [item.target]).append(path)
        names = {path: denied[next(way for way in ways if way in denied)].name for path, ways in paths.items()}
        masked: dict[str, bytes | None] = {}
        read_only, committed, secret = [], [], {}
        self.questions, indexes = {}, {}
        for path, ways in paths.items():
            if any(within_any(way, used) for way in ways):
                read_only.append(path)
                secret[path] = b""
            elif any(within_any(way, emptied) for way in ways):
                masked[path] = secret[path] = b""
            elif version := self._version_if_committed(path):
                committed.append(version)
            else:
                answer = self._fresh_answer(path, names[path])
                # A file in a link's place would look like a change of type to git.
                masked[path] = answer.content if answer and not os.path.islink(path) else None
                # Until git has answered, we do not know which values it shows anyway.
                if path in self._answers or path not in self.questions:
                    secret[path] = masked[path] or b""
                if answer:
                    indexes[answer.index_path] = answer.stamp
        self._answers = {path: answer for path, answer in self._answers.items() if path in items or path in paths}
        self._versions = {path: version for path, version in self._versions.items() if path in paths}
        self.names, self.masked, self.secret, self._indexes = names, masked, secret, indexes
        self.read_only, self.committed = read_only, committed
        return before != (masked, read_only, committed)

    def _absolute(self, paths: tuple[str, ...]) -> list[str]:
        return [os.path.normpath(os.path.join(self._roots[0], path)) for path in paths]

    def _version_if_committed(self, path: str) -> Version | None:
        if not (answer := self._answers.get(path)) or answer.content is None:
            return None
        stamp = stamp_of(path)
        if self._versions.get(path, (None,))[0] != stamp:
            self._versions[path] = stamp, journal.version_at(path)
        version, content = self._versions[path][1], answer.content
        digests = (journal.digest_of(content, len(content)), f"link:{journal.digest_of(content, 0)}")
        return version if version and version.digest in digests else None

    def _fresh_answer(self, path: str, name: str) -> _Answer | None:
        """The last answer. If git's index has changed since, the path joins `questions`."""
        if self._policy.protection.denying_rule(name) not in _DEFAULT_RULES or not (index := self._index_of(path)):
            return None
        answer, stamp = self._answers.get(path), stamp_of(index)
        if not answer or (answer.index_path, answer.stamp) != (index, stamp):
            answer = self.questions[path] = _Answer(answer.content if answer else None, index, stamp)
        return answer

    def _index_of(self, path: str) -> str:
        while within_any(path := os.path.dirname(path), self._roots) and path != "/":
            if os.path.isdir(marker := f"{path}/.git"):
                return f"{marker}/index"
            try:
                return os.path.join(path, read_small(marker).removeprefix("gitdir:").strip().replace("\0", ""), "index")
            except OSError:
                continue
        return ""
