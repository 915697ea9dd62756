"""Reads a git config as git does, and tells the settings that cannot name a program from all others.

We do not ask git itself, since it obeys the workspace's settings and so must not run outside the sandbox.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

_PLAIN_NAMES = {
    "core": "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf"
    "|safecrlf|eol|quotepath|sparsecheckout|sparsecheckoutcone|longpaths|abbrev|whitespace|untrackedcache|commentchar",
    "extensions": "objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone",
    r"remote\..+": "url|pushurl|fetch|push|tagopt|mirror|prune|promisor|partialclonefilter|gh-resolved"
    "|followremotehead",
    "remote": "pushdefault",
    # Editors keep notes on branches, which git carries along when it renames or deletes one.
    r"branch(\..+)?": r"(?!mergeoptions)[\w-]+",
    r"submodule(\..+)?": "url|active|branch|ignore|shallow|recurse|fetchrecursesubmodules",
    "user|author|committer": "name|email",
    "init": "defaultbranch",
    "pull": "rebase|ff",
    "push": "default|autosetupremote|followtags",
    "fetch": "prune|prunetags|recursesubmodules",
    "merge": "ff|conflictstyle|renames",
    "rebase": "autostash|autosquash|updaterefs",
    "diff": "algorithm|renames|colormoved",
    "commit|tag": "gpgsign|verbose|sort",
    "rerere": "enabled|autoupdate",
    "gc|maintenance": "auto",
    "index": "sparse|version",
    r"advice|status|log|color(\..+)?": r"[\w-]+",
    "lfs": "repositoryformatversion|fetchinclude|fetchexclude",
    r"lfs\.https?://.+": "access|locksverify",
}
# The longer patterns are compiled on first use, since every start waits for this module.
_PLAIN_KEY = "|".join(rf"(?:{section})\.(?:{names})" for section, names in _PLAIN_NAMES.items())
# Settings that are plain only with these values. `git lfs install` writes the filter.
_PLAIN_PAIR = (
    r"submodule\.[^=]+\.update=(checkout|rebase|merge|none)|filter\.lfs\.required=true"
    r"|filter\.lfs\.(clean|smudge|process)=git-lfs (clean -- %f|smudge( --skip)? -- %f|filter-process( --skip)?)"
)
# `ext::command`, for one.
_REMOTE_HELPER = re.compile(r"[\w+.-]+::")

_CONFIG_NAME = re.compile(r"(^|/)\.git/(modules/.+/|worktrees/[^/]+/)?(?<!/hooks/)config(\.worktree)?\Z", re.IGNORECASE)
_TOKEN = re.compile(
    r"""[ \t\r\n]+ | [#;][^\n]*
    | \[ (?P<section>[A-Za-z0-9.-]+) (?: [ \t\r]+ "(?P<subsection>(?>[^"\\\n]|\\.)*+)" )? \]
    | (?P<name>[A-Za-z][A-Za-z0-9-]*) [ \t]*
      (?: \n | = (?P<value>(?> [^"\\\n#;] | \\[\ntbn"\\] | "(?>[^"\\\n]|\\[\ntbn"\\])*+" )*+) (?=[\n#;]) )""",
    re.VERBOSE,
)
_ESCAPES = {"\n": "", "t": "\t", "b": "\b", "n": "\n", '"': '"', "\\": "\\"}


class Setting(NamedTuple):
    # As `git config --list` prints it.
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


def is_config(name: str) -> bool:
    """Whether a protected file is one of git's configs."""
    return _CONFIG_NAME.search(name) is not None


def parse(text: str) -> list[Setting]:
    """Raises ValueError if git would not read it."""
    return [setting for setting, _ in _settings_in(_normalised(text))]


def _normalised(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL in a git config")
    return text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n\n"


def _settings_in(text: str) -> Iterator[tuple[Setting, tuple[int, int]]]:
    """Each with where its text starts and ends."""
    section, at = "", 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError("not a git config")
        at = token.end()
        if token["section"]:
            section = token["section"].lower()
            if token["subsection"] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", token["subsection"])
        elif token["name"]:
            value = "true" if token["value"] is None else token["value"].strip(" \t\r")
            value = re.sub(r'"|\\(.)', lambda found: _ESCAPES.get(found[1], ""), value, flags=re.DOTALL)
            yield Setting(f"{section}.{token['name'].lower()}", value), token.span()


def merge(text: str, old: list[Setting], new: list[Setting]) -> str:
    """`text`, changed as `old` was changed into `new`. Its other settings and its comments stay."""
    removed, added = set(old) - set(new), set(new) - set(old)
    if not (removed or added):
        return text
    text, pieces, at = _normalised(text), [], 0
    for setting, (start, end) in _settings_in(text):
        if setting in removed:
            before = text[at:start].rstrip(" \t")
            # A setting that has a line to itself takes that line along.
            starts_line = text[:start].rstrip(" \t").endswith("\n")
            pieces.append(before if starts_line else f"{before}\n")
            at = end + (starts_line and text[end - 1] != "\n" and text[end] == "\n")
        else:
            added.discard(setting)
    kept = "".join([*pieces, text[at:]]).rstrip("\n")
    # A final backslash would join the next line to the last value.
    kept += "\n\n" if kept.endswith("\\") else "\n"
    return kept + render(setting for setting in dict.fromkeys(new) if setting in added)


def render(settings: Iterable[Setting]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    lines = []
    for header, group in itertools.groupby(settings, lambda setting: setting.key.rpartition(".")[0]):
        section, dot, subsection = header.partition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        lines += (f"\t{setting.key.rpartition('.')[2]} = {quoted(setting.value)}" for setting in group)
    return "".join(f"{line}\n" for line in lines)


def is_plain(setting: Setting, name: str) -> bool:
    """`name` is the config's path from the top of the workspace."""
    if setting.key == "core.worktree":
        return _is_submodule_folder(setting.value, name)
    if re.fullmatch(_PLAIN_KEY, setting.key):
        return not _REMOTE_HELPER.match(setting.value.strip())
    return re.fullmatch(_PLAIN_PAIR, str(setting)) is not None


def _is_submodule_folder(value: str, name: str) -> bool:
    """Git writes files wherever `core.worktree` says, so it must lead straight back into the workspace."""
    climb = re.fullmatch(r"((?:\.\./)+)(?!\.git(/|$))((?!\.\.(/|$))[^/]+/?)+", value, re.IGNORECASE)
    return climb is not None and ".git/modules/" in name and len(climb[1]) // 3 <= name.count("/")


def needing_grants(old: list[Setting], new: list[Setting], name: str, granted: Collection[str]) -> list[Setting]:
    """What a change of a config adds or takes away that is not plain, and is not granted. A removal has no value."""
    before, after = ([setting for setting in side if not is_plain(setting, name)] for side in (old, new))
    added = [setting for setting in after if setting not in before]
    replaced = {setting.key for setting in added}
    removed = [Setting(setting.key, "") for setting in before if setting not in after and setting.key not in replaced]
    return [setting for setting in dict.fromkeys([*added, *removed]) if str(setting) not in granted]


def pointer_target(path: str, text: str) -> str:
    """The real path of the repository that the `.git` file at `path` names, or "" if git would not follow it."""
    if not text.startswith("gitdir: ") or "\0" in text:
        return ""
    return os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix("gitdir: ").rstrip("\r\n")))
