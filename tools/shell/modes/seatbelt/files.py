"""The rules for files: the places that commands may reach, and what in a workspace they may not read or change.

| Executable config                                                 | Commands                             |
|-------------------------------------------------------------------|--------------------------------------|
| in a place that `write` has granted, or in a package              | may change it                        |
| `CLIENT_CONFIGS` and git's hooks, at any depth, existing or not   | cannot write it                      |
| `PROJECT_CONFIGS` of a root, or of a project that is listed       | cannot write it                      |
| in a `.git`, `.vscode` or the like that is listed                 | cannot write it, or move that folder |
| any other, as `git init`, a clone or a scaffold makes             | may write it; the guard judges it    |

sandbox-runtime closes names by pattern in the same way (`macGetMandatoryDenyPatterns`). No rule can stop a folder that
was filled elsewhere from being renamed into place, since Seatbelt sees that as one `rmdir` and one `mkdir`.
"""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from tools.base.protection import (
    AGENT_FOLDERS,
    CLIENT_CONFIGS,
    CONFIG_FOLDERS,
    EXECUTABLE_CONFIGS,
    GIT_CONFIGS,
    PACKAGE_FOLDERS,
    PROJECT_CONFIGS,
    unprotected_places,
)
from tools.shell.modes.seatbelt.denied import denial_rules
from tools.shell.modes.seatbelt.syntax import MAX_LISTED, all_of, any_of, escape, glob_regex, rule, unless, where
from tools.shell.modes.seatbelt.system import READ
from tools.shell.policy import Access, Existing, Policy
from tools.shell.runner.paths import within_any

_CHANGE = "file-write* file-link"


def file_rules(policy: Policy, access: Access, own: list[str]) -> Iterator[str]:
    roots = [str(root) for root in policy.roots]
    # Sorted, a place comes after the one that holds it, and so overrules it.
    for path in sorted({*access.readable, *access.writable, *access.hidden, *access.secrets}):
        level, place = access.level(path), [where("subpath", path)]
        yield rule("allow" if level else "deny", f"{READ} file-map-executable", place)
        yield rule("allow" if level == "write" else "deny", "file-write*", place)
    # A socket in the workspace may be an outside program's.
    private = [path for path in access.writable if not within_any(path, roots)]
    yield rule("allow", "network-bind network-inbound network-outbound", (where("subpath", path) for path in private))
    yield from denial_rules(policy, private)
    for root in roots:
        yield from _config_rules(root, policy.existing, unprotected_places(policy.safety.write_paths, policy.roots))
    for folder in access.git_folders:
        yield rule("deny", _CHANGE, _named(f"^{escape(folder)}/", (name[len(".git/") :] for name in GIT_CONFIGS)))
    yield from _worktree_rules(policy.existing.worktree_records)
    for path in (path for path in own if access.level(path) == "write"):
        yield rule("deny", _CHANGE, [where("subpath", path)])
        yield rule("deny", "file-write-unlink", (where("literal", str(up)) for up in PurePosixPath(path).parents))


def _worktree_rules(records: Iterable[str]) -> Iterator[str]:
    """Git keeps the index of each of the user's other worktrees here, and may still lock their HEAD and logs."""
    vital = {str(path) for record in map(PurePosixPath, records) for path in (record, *record.parents[:2])}
    yield rule("deny", _CHANGE, (where("literal", path) for path in sorted(vital)[: 5 * MAX_LISTED]))


def _config_rules(root: str, existing: Existing, granted: list[str]) -> Iterator[str]:
    top, anywhere = f"^{escape(root)}/", f"^{escape(root)}/(.*/)?"
    exempt = [where("regex", f"{anywhere}({'|'.join(PACKAGE_FOLDERS)})/"), *(where("subpath", p) for p in granted)]
    hook_folders = [name for name in GIT_CONFIGS if name.endswith("/hooks")]
    folders = _named(anywhere, sorted(CONFIG_FOLDERS), "$")
    # A granted file may need its folder made.
    needed = {PurePosixPath(path).parent.name for path in granted}
    closed = [
        # Git itself writes a `commondir` only for a linked worktree.
        *_named(anywhere, (*CLIENT_CONFIGS, ".git/commondir")),
        unless(any_of(_named(anywhere, hook_folders, "/")), [where("regex", r"\.sample$")]),
        *_named(top, PROJECT_CONFIGS),
        # These need a grant, since Seatbelt cannot tell making a folder from renaming a full one into its place.
        *_named(top, sorted(AGENT_FOLDERS - needed), "$"),
        # A link in a folder's place, or a `.git` that is a file, would lead programs to config under another name.
        all_of([any_of([*folders, *_named(anywhere, hook_folders, "$")]), "(vnode-type SYMLINK)"]),
        all_of([*_named(top, [".git"], "$"), "(vnode-type REGULAR-FILE)"]),
        *(where("subpath", path) for path in existing.linked[:MAX_LISTED]),
    ]
    names = any_of(_named(anywhere, EXECUTABLE_CONFIGS))
    listed = [path for path in existing.config if path.startswith(f"{root}/")]
    if len(listed) > MAX_LISTED:
        closed += [names, *folders]
    elif listed:
        closed.append(all_of([names, any_of([where("subpath", path) for path in listed])]))
        closed += (where("literal", path) for path in listed)
        projects = sorted({str(PurePosixPath(path).parent) for path in listed})
        dot_names = any_of([where("regex", rf"^{escape(project)}/\.") for project in projects])
        closed.append(all_of([dot_names, any_of(_named(anywhere, PROJECT_CONFIGS))]))
    yield rule("deny", _CHANGE, [unless(any_of(closed), exempt)])


def _named(start: str, globs: Iterable[str], end: str = "(/|$)") -> list[str]:
    return [where("regex", f"{start}{glob_regex(glob.split('/'))}{end}") for glob in globs]
