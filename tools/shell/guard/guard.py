"""One agent's guard. Each review reads the list of protected files, judges what changed, and renews the rules."""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tools.base.protection import DEFAULT_DENY_PATHS, Protection, unprotected_places
from tools.base.safety import Safety
from tools.shell.access.places import named_paths, outside_repositories, own_files
from tools.shell.advice.advice import Advice
from tools.shell.guard import held, journal1
from tools.shell.guard.configs import MAX_POSTPONEMENTS, QUIET_SECONDS, Configs, Review
from tools.shell.guard.denied import DeniedFiles, is_named_in
from tools.shell.guard.public_values import find_public
from tools.shell.guard.rules import NO_RULES, Activity, Author, Enforcer, Rules
from tools.shell.guard.secret_values import SecretValues
from tools.shell.guard.store import Store
from tools.shell.guard.versions import read_version, write_version
from tools.shell.guard.worktrees import OutsideWorktrees
from tools.shell.policy import Policy
from tools.shell.runner.paths import within, within_any
from tools.workspace.protection.files import Listener, ProtectedFiles
from tools.workspace.protection.listing import Entry

# A killed server's commands end with it, and its mark is renewed every second.
_DYING_SECONDS = 3
_PAUSES = 4
_DEFAULT_RULES = Protection(DEFAULT_DENY_PATHS)


class Findings(NamedTuple):
    # For the result and the log.
    alerts: list[Advice]
    # For the result.
    refusals: list[Advice]
    # Why the agent's commands must be ended, if so.
    reason_to_stop: str = ""


class Guard:
    """`review` blocks, and runs in one thread at a time. The guard outlives each sandbox."""

    def __init__(self, policy: Policy, listener: Listener) -> None:
        self._policy, self._listener = policy, listener
        self.store = Store(policy.grants.store.state)
        self.secrets = SecretValues()
        self.denied = DeniedFiles(policy, self.store)
        self.workspace = ProtectedFiles.share(map(str, policy.roots), policy.protection)
        self.workspace.listeners.append(listener)
        # The workspace's, and those of the repositories outside it that it is a checkout of.
        self._lists = [self.workspace]
        self._configs: Configs | None = None
        self._worktrees = OutsideWorktrees()
        self._seen: tuple[list[object], Safety | None] = ([], None)
        self._disks: dict[str, int | None] = {}
        self._unreadable: set[str] = set()
        self._unreadable_at_start: set[str] | None = None
        self._has_work_for_a_boundary = False
        self.rules = NO_RULES

    @property
    def is_polled(self) -> bool:
        return any(files.is_polled for files in self._lists)

    def is_stale(self, safety: Safety, activity: Activity) -> bool:
        """For the event loop, while no review runs."""
        listings, reviewed_with = self._seen
        if safety is not reviewed_with or (self._configs and self._configs.pending):
            return True
        if activity.at_boundary and (self.denied.has_deferred or self._has_work_for_a_boundary):
            return True
        is_behind = any(files.listing is not seen for files, seen in zip(self._lists, listings, strict=True))
        return is_behind or any(files.is_stale() for files in self._lists) or self.denied.is_stale()

    def review(self, safety: Safety, activity: Activity, enforcers: Sequence[Enforcer], *, judges: bool) -> Findings:
        """Catch up with every change that was made before this call. Without `judges`, no file is set aside."""
        suspects = set() if self._configs else self._start()
        assert self._configs
        configs, alerts = self._configs, list[Advice]()
        granted = unprotected_places(safety.write_paths, self._policy.roots)
        judged = activity._replace(ran=activity.ran and judges and not safety.read_only)
        # Commands cannot mount, so what comes and goes with a disk is not their doing.
        changed_disks: set[str] = set()

        def author_of(path: str) -> Author:
            # A long review must not leave a file that the user has just saved without its mount.
            for enforcer in enforcers:
                enforcer.renew()
            return Author.USER if within_any(path, changed_disks) else _author_of(path, enforcers)

        review = Review(judged, author_of, granted, safety.git_settings)
        abandoned = self.store.abandoned_marks() if judges and not safety.read_only else {}
        # What was changing when the review began is judged within so many rounds.
        for rounds_left in reversed(range(MAX_POSTPONEMENTS + 2)):
            for enforcer in enforcers:
                enforcer.renew()
            entries = self._entries(safety)
            disks, self._disks = self._disks, self.workspace.submounts.devices
            changed_disks.update(point for point, _ in disks.items() ^ self._disks.items())
            config = {path: one for path, entry in entries.items() if (one := _to_judge(entry))}
            configs.note_folders(self.workspace.folders(), are_the_users=not activity.ran)
            suspects |= _changed_until(config, max(abandoned.values(), default=0))
            looks_again = configs.review(config, review, suspects)
            self.store.remove_marks(abandoned)
            suspects, abandoned = set(), {}
            if restored := self._restore_used_files(entries, review):
                entries = self._entries(safety)
            alerts += restored + self._note_unreadable(entries, judged)
            alerts += self._worktrees.review(entries, self._writable(safety), restores=judged.ran)
            self.denied.review({path: one for path, one in entries.items() if one.kind == "denied"}, safety, activity)
            self.rules = self._rules(entries, granted, safety)
            for enforcer in enforcers:
                looks_again |= enforcer.apply(self.rules, activity, configs.pending.keys())
            if not (rounds_left and (looks_again or configs.pending)):
                break
            for _ in range(_PAUSES if configs.pending else 0):
                time.sleep(QUIET_SECONDS / _PAUSES)
                for enforcer in enforcers:
                    enforcer.renew()
        self.secrets.follow(self.denied.secret)
        self.drop_public_values()
        self._has_work_for_a_boundary = configs.has_work_for_a_boundary()
        alerts, configs.alerts = [*configs.alerts, *alerts], []
        replanted, configs.replanted = configs.replanted, ""
        reason = replanted and f"{replanted!r} was written again straight after it was set aside."
        return Findings(alerts, [one for enforcer in enforcers for one in enforcer.take_refusals()], reason)

    def drop_public_values(self, *, again: bool = False) -> None:
        """Stop blanking what the agent can read in the workspace anyway. Any thread may call it."""
        entries, protection = self.workspace.listing.entries, self._policy.protection
        readable = set(self.denied.open) - self.denied.secret.keys()
        hidden = set(map(str, self._policy.hidden))

        def is_closed(path: str, is_folder: bool) -> bool:
            if path in hidden or path in self.denied.secret or (path in entries and entries[path].alias_of):
                return True
            may_deny = path not in readable and protection.may_deny(os.path.basename(path))
            return bool(may_deny and protection.denying_rule(self.workspace.name_of(path), is_folder))

        self.secrets.drop_public(lambda values: find_public(values, self.workspace.roots, is_closed), again=again)

    def _start(self) -> set[str]:
        """Returns the files that an earlier release's commands wrote, and that it had not reviewed."""
        policy = self._policy
        self.store.prune()
        self.workspace.include(own_files(policy))
        for repository in outside_repositories(policy.roots):
            self._lists.append(ProtectedFiles.share([repository], policy.protection, ".git/"))
            self._lists[-1].listeners.append(self._listener)
        self._configs = Configs(self.store, [root for files in self._lists for root in files.roots])
        return journal1.take_in(policy.folder, self.store)

    def _entries(self, safety: Safety) -> dict[str, Entry]:
        listings = [files.refresh() for files in self._lists]
        self._seen = [*listings], safety
        # Another agent's workspace may lie inside this one's. Commands cannot reach it, so it is not ours to judge.
        roots = self.workspace.roots
        hidden = [str(path) for path in self._policy.hidden if within_any(str(path), roots) and str(path) not in roots]
        return {path: entry for one in listings for path, entry in one.entries.items() if not within_any(path, hidden)}

    def _writable(self, safety: Safety) -> list[str]:
        granted = map(os.path.realpath, named_paths(safety.write_paths, self._policy.roots[0]))
        return [*self.workspace.roots, *granted, os.path.realpath(self._policy.folder)]

    def _restore_used_files(self, entries: dict[str, Entry], review: Review) -> list[Advice]:
        """Undo never holds a denied file, so one that commands may only read must not be lost to `git clean`."""
        alerts, activity = [], review.activity
        present = {entry.stamp[0] for entry in entries.values() if entry.kind == "denied"}
        for path in self.denied.used if activity.ran and activity.commands else ():
            old = self.denied.version_of(path)
            if not old or old.data is None or review.author_of(path) is not Author.UNKNOWN:
                continue
            with contextlib.suppress(OSError):
                new, name = read_version(path), self.denied.name_of(path)
                is_overwritten = new and new.digest != old.digest and is_named_in(activity.commands, path)
                is_removed = not new and self.denied.inode_of(path) not in present
                if is_overwritten or is_removed:
                    sentence = f"{name} is in deny_paths, and changed while a command ran. The earlier version is back."
                    value = held.keep(self.store, path, name, new, (), "", old) if new and new.data else ""
                    if new and new.data is None:
                        sentence += f" The new one was set aside as {held.rename_aside(path)!r}."
                    write_version(path, old)
                    question = f"Was this change to {name} yours?"
                    alerts.append(Advice(sentence, ("restore", value) if value else None, question=question))
        return alerts

    def _note_unreadable(self, entries: dict[str, Entry], activity: Activity) -> list[Advice]:
        unreadable = {path for path, entry in entries.items() if entry.kind == "unreadable"}
        new, self._unreadable = unreadable - self._unreadable, unreadable
        if self._unreadable_at_start is None:
            self._unreadable_at_start = unreadable
        sentence = "{!r} became unreadable, so it cannot be checked for hooks."
        return [Advice(sentence.format(entries[path].name)) for path in sorted(new) if activity.ran]

    def _rules(self, entries: dict[str, Entry], granted: Collection[str], safety: Safety) -> Rules:
        assert self._configs
        masked = dict(self.denied.masked)
        # Its owner could open such a folder up again, and nobody has seen what it holds.
        for folder in (path.rstrip("/") for path in self._unreadable & (self._unreadable_at_start or set())):
            if folder in self.workspace.roots:
                raise PermissionError(f"{folder} cannot be listed")
            masked[folder] = None
        # Only a rule with a folder in it can be escaped by renaming that folder.
        is_anchored = any(rule.steps[:-1] != ("**",) for rule in self._policy.protection.rules)
        anchored = (
            path for path in self.denied.masked if is_anchored or entries[path].target or entries[path].alias_of
        )
        # A folder that holds a granted file cannot be read-only. Its other files stay protected one by one.
        config = {
            path: entry
            for path, entry in self._configs.written_by_user().items()
            if entry.kind == "own" or not any(within(path, place) or within(place, path) for place in granted)
            if not within_any(path, masked)
        }
        return Rules(
            config={} if safety.read_only else config,
            masked=masked,
            used=tuple(self.denied.used),
            open=tuple(self.denied.open),
            anchored=tuple(anchored),
            worktree_records=() if safety.read_only else self._worktrees.records,
            worktree_markers=self._worktrees.markers,
            granted=tuple(granted),
            stamps=tuple(entry.stamp for entry in entries.values() if entry.kind in ("denied", "worktree")),
        )

    def close(self) -> None:
        for files in self._lists:
            files.listeners.remove(self._listener)
            files.release()
        self._lists = []
        self._worktrees.close()
        self.store.close()


def _to_judge(entry: Entry) -> Entry | None:
    """An env file beside a client's hooks is for `DeniedFiles` alone."""
    is_env_file = entry.kind == "denied" and not entry.alias_of and _DEFAULT_RULES.denying_rule(entry.name)
    return None if is_env_file else entry.as_config


def _author_of(path: str, enforcers: Sequence[Enforcer]) -> Author:
    authors = {enforcer.author_of(path) for enforcer in enforcers} or {Author.UNKNOWN}
    return next(author for author in (Author.UNKNOWN, Author.PENDING, Author.USER) if author in authors)


def _changed_until(entries: dict[str, Entry], died_at: float) -> set[str]:
    """What a killed server's commands may have written. The user's later changes have a later time."""
    until = (died_at + _DYING_SECONDS) * 1e9
    return {path for path, entry in entries.items() if died_at and not entry.is_folder and entry.stamp[1] < until}
