"""Judges each change to executable config that was made while commands ran. The first row that fits decides.

| The change                                                           | The guard                            |
|----------------------------------------------------------------------|--------------------------------------|
| is where `write` is granted, or where the kernel kept commands out   | leaves it                            |
| brings content that the user has had before                          | leaves it                            |
| brings a new project in a subfolder, with its editor settings        | leaves it                            |
| adds a hook, a server, a task or a git setting that names a program  | sets it aside, and asks the user     |
| is any other                                                         | leaves it, and tells the user        |
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from tools.base import git_config
from tools.base.protection import is_project_config, role_of
from tools.base.wording import cut_at, readable
from tools.shell.advice.advice import Advice
from tools.shell.guard import held
from tools.shell.guard.programs import can_run, is_config_copy, is_gits, programs_in
from tools.shell.guard.rules import Activity, Author
from tools.shell.guard.store import Store
from tools.shell.guard.versions import Version, read_version, write_version
from tools.shell.runner.paths import parent_of, within_any
from tools.workspace.changes import repositories
from tools.workspace.protection.listing import Entry
from tools.workspace.tree.scan import stamp_of

# A file that has changed within this time may be half written.
QUIET_SECONDS = 0.02
# A job must not keep a planted file live by changing it all the time.
MAX_POSTPONEMENTS = 3
_AGAIN_SECONDS = 2.0
_CHECK_IT = "Programs outside the sandbox obey it: the user should check it."


class _Accepted(NamedTuple):
    entry: Entry
    version: Version
    programs: frozenset[str]
    # It appeared while commands ran, so they may go on changing it. That lets them remove their own clones.
    made_by_command: bool = False


class Review(NamedTuple):
    """What one round of judging depends on."""

    activity: Activity
    author_of: Callable[[str], Author]
    # The places that `write` has granted, and the granted git settings.
    granted: Collection[str]
    git_settings: Collection[str]


class Configs:
    def __init__(self, store: Store, roots: list[str]) -> None:
        self._store, self._roots = store, roots
        self._folders: set[str] = set()
        # Those of the folders that appeared while commands ran.
        self._new_folders: set[str] = set()
        self._accepted: dict[str, _Accepted] = {}
        # What was there before a command emptied or removed the file, which is how most writes begin.
        self._displaced: dict[str, _Accepted] = {}
        # How many rounds in a row have put off each file.
        self.pending: dict[str, int] = {}
        self._set_aside_at: dict[str, float] = {}
        self._told: set[str] = set()
        self.alerts: list[Advice] = []
        # The name of a file that came back straight after it was set aside.
        self.replanted = ""

    def note_folders(self, folders: set[str], *, are_the_users: bool) -> None:
        self._new_folders &= folders
        if not are_the_users:
            self._new_folders |= folders - self._folders
        self._folders = folders

    def written_by_user(self) -> dict[str, Entry]:
        return {path: one.entry for path, one in self._accepted.items() if not one.made_by_command}

    def has_work_for_a_boundary(self) -> bool:
        return any(map(_awaits_boundary, self._accepted.values()))

    def review(self, entries: dict[str, Entry], review: Review, suspects: Collection[str] = ()) -> bool:
        """True if it has changed a file. `suspects` may be the work of a server that was killed."""
        accepted, waited, self.pending = self._accepted, self.pending, {}
        for path in suspects:
            accepted.pop(path, None)
        changed = [path for path, entry in entries.items() if path not in accepted or accepted[path].entry != entry]
        # A project that is moved takes its files along, with their inodes and times.
        gone = {path: one for path, one in accepted.items() if path not in entries}
        moved = {one.entry.stamp: one for path, one in accepted.items() if path in gone or path in changed}
        self._note_removals(gone, {entries[path].stamp for path in changed}, review)
        has_changed_files = False
        # Links come first. What a planted link leads to is an ordinary file again once the link is set aside.
        for path in sorted(changed, key=lambda path: (not entries[path].target, path)):
            entry, tries = entries[path], waited.get(path, 0)
            if entry.alias_of in self.pending or (entry.alias_of and not os.path.islink(entry.alias_of)):
                continue
            try:
                if path in suspects:
                    has_changed_files |= self._judge(path, entry, review, None, MAX_POSTPONEMENTS, is_suspect=True)
                else:
                    has_changed_files |= self._judge(path, entry, review, moved.get(entry.stamp), tries)
            except OSError:
                self._tell(path, f"{entry.name!r} changed while a command ran, and could not be set aside.")
        if review.activity.at_boundary:
            for path in self._displaced.keys() - entries.keys():
                del self._displaced[path]
                self._store.discard(path)
        return (review.activity.at_boundary and self._tidy()) | has_changed_files

    def _note_removals(self, gone: dict[str, _Accepted], arrived: set[object], review: Review) -> None:
        for path, one in gone.items():
            del self._accepted[path]
            if review.activity.ran and one.programs and not one.made_by_command:
                self._displaced[path] = one
            else:
                self._store.discard(path)
            is_lost = not (one.made_by_command or one.entry.is_folder or one.entry.stamp in arrived)
            if is_lost and review.activity.ran and not within_any(path, review.granted):
                # Git's pointers come and go with worktrees and submodules.
                is_notable = one.programs or not is_gits(one.entry)
                if is_notable and review.author_of(path) is Author.UNKNOWN and not os.path.lexists(path):
                    self.alerts.append(Advice(f"{one.entry.name!r} was removed while a command ran."))

    def _judge(
        self, path: str, entry: Entry, review: Review, moved: _Accepted | None, tries: int, is_suspect: bool = False
    ) -> bool:
        """True if the file was set aside."""
        if (version := read_version(path)) is None:
            return False
        old, store = self._displaced.get(path) or self._accepted.get(path), self._store
        new = _Accepted(entry, version, programs_in(path, entry, version, self._roots))
        if within_any(path, review.granted):
            self._accept(path, new)
            return False
        author = review.author_of(path) if review.activity.ran else Author.USER
        if author is Author.USER and not is_suspect:
            self._accept_from_user(path, new, is_kept_out=review.activity.ran)
            return False
        known = {*review.git_settings, *(old.programs if old else ())}
        if moved and role_of(moved.entry.name) == role_of(entry.name) and role_of(entry.name) != entry.name.lower():
            known, old = known | moved.programs, old or moved
        is_shipped = self._is_shipped(path, entry)
        added = [one for one in sorted(new.programs - known) if not (is_shipped or store.is_trusted(entry.name, one))]
        is_changing = entry.stamp != stamp_of(path) or 0 <= time.time() - entry.stamp[1] / 1e9 < QUIET_SECONDS
        # Most writes begin with an empty file, which must not be reported in place of a version that the user has had.
        may_be_unfinished = is_changing and (added or version.data == b"")
        if tries < MAX_POSTPONEMENTS and (author is Author.PENDING or may_be_unfinished):
            self.pending[path] = tries + 1
            return False
        if added:
            return self._set_aside(path, new, added, self._last_accepted(path, is_suspect))
        made_by_command = old.made_by_command if old else not store.has("the user's", path, version.digest)
        self._accept(path, new._replace(made_by_command=made_by_command))
        is_emptied = bool(old and old.version.data and version.data == b"")
        if old and is_emptied:
            self._displaced[path] = old
        is_known = (old and old.version.digest == version.digest) or store.is_trusted(entry.name, version.digest)
        is_routine = (
            entry.is_folder or (is_gits(entry) and not is_emptied) or is_shipped or (old and old.made_by_command)
        )
        if not (is_known or is_routine or is_suspect):
            self._tell(path, f"{entry.name!r} changed while a command ran.")
        return False

    def _is_shipped(self, path: str, entry: Entry) -> bool:
        """By a clone or a scaffold in a new subfolder."""
        steps = entry.name.split("/")[: -len(role_of(entry.name).split("/"))]
        projects = self._new_folders.intersection(os.path.join(root, *steps) for root in self._roots)
        # A link out of the project would make hooks of the user's other files.
        return is_project_config(entry.name) and all(within_any(one, projects) for one in (path, entry.target or path))

    def _accept_from_user(self, path: str, new: _Accepted, *, is_kept_out: bool) -> None:
        store, entry = self._store, new.entry
        if not is_kept_out and store.has("made", path, new.version.digest):
            self._accept(path, new._replace(made_by_command=True))
            return
        # Another guard's commands may have planted it. If that guard has dealt with it already, the stamp differs.
        others = store.others()
        is_certain = not (others.are_unenforced if is_kept_out else others.are_running)
        if is_certain and (entry.is_folder or stamp_of(path) == entry.stamp):
            store.add("the user's", path, new.version.digest)
            store.trust(entry.name, [] if entry.is_folder else [new.version.digest, *new.programs])
            self._remember(path, new)
        self._accept(path, new)

    def _accept(self, path: str, new: _Accepted) -> None:
        self._displaced.pop(path, None)
        if new.made_by_command:
            self._store.add("made", path, new.version.digest)
        # Only what can be planted is ever restored, so no other content is kept in memory.
        self._accepted[path] = new if can_run(new.entry) else new._replace(version=new.version._replace(data=None))

    def _remember(self, path: str, new: _Accepted) -> None:
        """For the next server, should this one be killed."""
        saved = self._store.load(path) if can_run(new.entry) else None
        if can_run(new.entry) and new.version.data is not None and not (saved and saved[0] == new.version):
            with contextlib.suppress(OSError):
                self._store.save(path, new.version)

    def _last_accepted(self, path: str, is_suspect: bool) -> Version | None:
        if is_suspect:
            return saved[0] if (saved := self._store.load(path)) else None
        one = self._displaced.get(path) or self._accepted.get(path)
        # A shell makes the file before the program writes to it. That empty file is no version to go back to.
        return one.version if one and not (one.made_by_command and one.version.data == b"") else None

    def _set_aside(self, path: str, new: _Accepted, added: list[str], old: Version | None) -> bool:
        name = new.entry.name
        try:
            held_name = held.rename_aside(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        self._store.add("set aside", path)
        # It may have been saved again since it was read. What the user is asked about is what was really set aside.
        version = read_version(os.path.join(os.path.dirname(path), held_name)) or new.version
        left = self._with_plain_settings(name, version, old) if git_config.is_config(name) else old
        is_in_git_folder = repositories.git_folder_of(os.path.dirname(path))
        outcome = "Git ignores it under that name" if is_in_git_folder else "Do not commit the rename"
        if old:
            outcome = "The earlier version is back"
        if left and left.data is not None:
            # Other servers' guards must take the earlier version for the user's.
            earlier = self._displaced.get(path) or self._accepted.get(path)
            self._store.trust(name, earlier.programs if earlier else ())
            try:
                write_version(path, left)
            except OSError:
                outcome = "The earlier version could not be written back"
        elif old:
            outcome = "The earlier version was too large to keep"
        settings = f" ({readable(cut_at(', '.join(added), 200))})" if git_config.is_config(name) else ""
        sentence = (
            f"{name!r} changed while a command ran, and would make a program outside the sandbox run something"
            f"{settings if added != [new.version.digest] else ''}. "
            f"The new version was set aside as {os.path.join(os.path.dirname(name), held_name)!r}. {outcome}."
        )
        self.alerts.append(self._ask(sentence, path, new._replace(version=version), added, held_name, left))
        if time.monotonic() - self._set_aside_at.get(path, -_AGAIN_SECONDS) < _AGAIN_SECONDS:
            self.replanted = name
        self._set_aside_at[path] = time.monotonic()
        return True

    def _ask(
        self, sentence: str, path: str, new: _Accepted, added: list[str], held_name: str, left: Version | None
    ) -> Advice:
        entry, version = new.entry, new.version
        if version.data is not None:
            with contextlib.suppress(OSError):
                programs = programs_in(path, entry, version, self._roots)
                value = held.keep(self._store, path, entry.name, version, programs, held_name, left)
                shown = version.text if added == [version.digest] else " ".join(added)
                question = f"Was this change yours? {entry.name} now had: {readable(cut_at(shown, 200))}"
                return Advice(sentence, ("restore", value), question=question)
        return Advice(f"{sentence} If it is the user's, they can rename it back once no command runs.")

    @staticmethod
    def _with_plain_settings(name: str, version: Version, old: Version | None) -> Version | None:
        """Git's earlier config, with the plain settings that came along, such as a new remote."""
        if version.data is None or version.is_link or (old and (old.data is None or old.is_link)):
            return old
        earlier = old or version.with_text("")
        try:
            plain = [setting for setting in git_config.parse(version.text) if git_config.is_plain(setting, name)]
            return earlier.with_text(git_config.merge(earlier.text, [], plain))
        except ValueError:
            return old

    def _tell(self, path: str, sentence: str) -> None:
        """Once for each file, since an editor may save its settings all day."""
        if path not in self._told:
            self._told.add(path)
            self.alerts.append(Advice(f"{sentence} {_CHECK_IT}"))

    def _tidy(self) -> bool:
        """For what commands made, once they are done with it. True if it has changed a file."""
        has_changed_files = False
        for path, one in [item for item in self._accepted.items() if _awaits_boundary(item[1])]:
            if path in self.pending:
                continue
            self._accepted[path] = one._replace(made_by_command=False)
            if is_config_copy(one.entry, one.version):
                with contextlib.suppress(OSError), parent_of(path) as (folder, last):
                    os.rename(one.version.text, last, src_dir_fd=folder, dst_dir_fd=folder)
                    self._accepted[path], has_changed_files = one._replace(version=one.version.with_text("")), True
        recent = time.monotonic() - _AGAIN_SECONDS
        self._set_aside_at = {path: at for path, at in self._set_aside_at.items() if at > recent}
        return has_changed_files


def _awaits_boundary(one: _Accepted) -> bool:
    return one.made_by_command and (_governs_workspace(one.entry) or is_config_copy(one.entry, one.version))


def _governs_workspace(entry: Entry) -> bool:
    """Such a file gets full protection, whoever made it. Git must stay able to remove a worktree or a submodule."""
    name = entry.name.lower()
    return role_of(name) == name and not name.startswith((".git/modules/", ".git/worktrees/"))
