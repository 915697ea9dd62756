"""The rules for `deny_paths`. A denied name can never be read or moved, but a new file may be given one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from tools.base.globs import ANY_DEPTH
from tools.base.protection import Rule
from tools.shell.modes.seatbelt.syntax import MAX_LISTED, all_of, any_of, escape, glob_regex, rule, unless, where
from tools.shell.modes.seatbelt.system import READ
from tools.shell.policy import Policy
from tools.shell.runner.paths import within_any


def denial_rules(policy: Policy, private: list[str]) -> Iterator[str]:
    """`private` are the places outside the workspace that commands may write."""
    roots, rules, existing = [str(root) for root in policy.roots], policy.protection.rules, policy.existing
    lines = [
        (line, [later for later in rules[at:] if later.allows]) for at, line in enumerate(rules) if not line.allows
    ]
    named = [_itself(root, *line) for root in roots for line in lines]
    below = [inside for root in roots for line in lines for inside in _below(root, *line)]
    if len(existing.denied) <= MAX_LISTED:
        listed = [where("subpath", path) for path in existing.denied]
        # Moved to the temp folder, a folder would take its denied files out from under the rules.
        above = {str(parent) for path in existing.denied for parent in PurePosixPath(path).parents}
        pinned = [where("literal", folder) for folder in sorted(above) if within_any(folder, roots)]
    else:
        # Too many to list, so their names are closed instead, also wherever a folder could be moved to.
        listed, pinned = named, []
        for place in private:
            for line, _ in lines:
                last = line._replace(steps=(ANY_DEPTH, line.steps[-1]))
                below += [_itself(place, last, []), *_below(place, last, [])]
    # Renaming a folder that a rule names would do the same.
    for root in roots:
        for line, _ in lines:
            folders = (line.steps[:end] for end in range(1, len(line.steps)) if line.steps[end - 1] != ANY_DEPTH)
            pinned += (_path(root, steps, "$") for steps in folders)

    opened = [where("literal", path) for path in existing.open[:MAX_LISTED]]
    used = [where("subpath", os.path.normpath(policy.roots[0] / path)) for path in policy.safety.use_paths]
    yield _deny(READ, [*named, *below, *listed], [*opened, *used])
    yield _deny("file-link file-write-unlink", [*named, *below, *listed], opened)
    yield _deny("file-write*", [*below, *listed], opened)
    yield rule("deny", "file-write-unlink", pinned)


def _deny(operations: str, filters: list[str], exceptions: list[str]) -> str:
    return rule("deny", operations, [unless(any_of(filters), exceptions)] if filters else [])


def _path(root: str, steps: Sequence[str], end: str, *, allows: bool = False) -> str:
    return where("regex", f"^{escape(root)}/{glob_regex(steps, allows=allows)}{end}")


def _itself(root: str, line: Rule, exceptions: list[Rule]) -> str:
    name = _path(root, line.steps, "$", allows=line.allows)
    name = all_of([name, "(vnode-type DIRECTORY)"]) if line.folders_only else name
    return unless(name, (_itself(root, exception, []) for exception in exceptions))


def _below(root: str, line: Rule, exceptions: list[Rule]) -> Iterator[str]:
    # With `.env` and `!.env/`, the rule denies no folder at all.
    if all(exception.steps != line.steps for exception in exceptions):
        opened = (_path(root, steps, "/", allows=True) for steps in _for_the_same_folder(line, exceptions))
        yield unless(_path(root, line.steps, "/"), opened)


def _for_the_same_folder(line: Rule, exceptions: list[Rule]) -> Iterator[Sequence[str]]:
    """The exceptions, held to the depth of the folder that `line` denies.

    One that matched another folder on the way would open what the file tools refuse. So a folder that is denied at
    any depth stays closed, exception or not.
    """
    if ANY_DEPTH not in line.steps:
        for steps in (exception.steps for exception in exceptions):
            if ANY_DEPTH in steps:
                at = steps.index(ANY_DEPTH)
                steps = (*steps[:at], *["*"] * (len(line.steps) - len(steps) + 1), *steps[at + 1 :])
            if len(steps) == len(line.steps) and ANY_DEPTH not in steps:
                yield steps
