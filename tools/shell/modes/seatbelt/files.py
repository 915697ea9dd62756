"""The rules for files: the places that commands may reach, and the names in a workspace that they may not."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from tools.base.globs import ANY_DEPTH
from tools.base.protection import CONFIG_FOLDERS, EXECUTABLE_CONFIGS, GIT_CONFIGS, PACKAGE_FOLDERS, Rule
from tools.shell.modes.seatbelt.syntax import escape, folders_only, glob_regex, rule, unless, where
from tools.shell.modes.seatbelt.system import READ
from tools.shell.policy import Access, Policy
from tools.shell.runner.paths import within_any


def file_rules(policy: Policy, access: Access, own: list[str]) -> Iterator[str]:
    roots = [str(root) for root in policy.roots]
    # Sorted, a place comes after the one that holds it, and so overrules it.
    for path in sorted({*access.readable, *access.writable, *access.hidden, *access.secrets}):
        level, place = access.level(path), [where("subpath", path)]
        yield rule("allow" if level else "deny", f"{READ} file-map-executable", place)
        yield rule("allow" if level == "write" else "deny", "file-write*", place)
    # A socket in the workspace may be an outside program's.
    private = (where("subpath", path) for path in access.writable if not within_any(path, roots))
    yield rule("allow", "network-bind network-inbound network-outbound", private)
    for root in roots:
        yield from _denials(root, policy.protection.rules)
        yield _executable_config(root)
    for folder in access.git_folders:
        configs = (f"^{escape(folder)}/{_regex(name.removeprefix('.git/'))}(/|$)" for name in GIT_CONFIGS)
        yield rule("deny", "file-write*", (where("regex", config) for config in configs))
    for path in (path for path in own if access.level(path) == "write"):
        yield rule("deny", "file-write*", [where("subpath", path)])
        yield rule("deny", "file-write-unlink", (where("literal", str(up)) for up in PurePosixPath(path).parents))


def _denials(root: str, rules: tuple[Rule, ...]) -> Iterator[str]:
    def path(steps: Sequence[str], end: str, *, allows: bool = False) -> str:
        return where("regex", f"^{escape(root)}/{glob_regex(steps, allows=allows)}{end}")

    def itself(line: Rule) -> str:
        name = path(line.steps, "$", allows=line.allows)
        return folders_only(name) if line.folders_only else name

    for at, line in enumerate(rules):
        if line.allows:
            continue
        exceptions = [later for later in rules[at:] if later.allows]
        denied = [unless(itself(line), map(itself, exceptions))]
        # With `.env` and `!.env/`, the rule denies no folder at all.
        if all(exception.steps != line.steps for exception in exceptions):
            opened = (path(steps, "/", allows=True) for steps in _for_the_same_folder(line, exceptions))
            denied.append(unless(path(line.steps, "/"), opened))
        yield rule("deny", f"{READ} file-link file-write*", denied)
        # Renaming a folder that the rule names would carry its files out from under the rule.
        folders = (line.steps[:end] for end in range(1, len(line.steps)) if line.steps[end - 1] != ANY_DEPTH)
        yield rule("deny", "file-write-unlink", (path(steps, "$") for steps in folders))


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


def _executable_config(root: str) -> str:
    start = f"^{escape(root)}/(.*/)?"
    places = [
        *(where("regex", f"{start}{_regex(name)}(/|$)") for name in EXECUTABLE_CONFIGS),
        *(where("regex", f"{start}{_regex(name)}$") for name in sorted(CONFIG_FOLDERS)),
    ]
    packages = where("regex", f"{start}({'|'.join(PACKAGE_FOLDERS)})/")
    return rule("deny", "file-write*", (unless(place, [packages]) for place in places))


def _regex(glob: str) -> str:
    return glob_regex(glob.split("/"))
