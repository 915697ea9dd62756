"""Advice on denied files, where the program that met one does not say why it failed."""

import re

from tools.shell.advice.advice import Advice
from tools.shell.backend import CommandReport
from tools.shell.read_only import is_read_only

_WORD = re.compile(r"""[^\s'"‘’`:,;=|&()\[\]<>]+""")
_LEADING_DOTS = re.compile(r"^(\.\.?/)+")
# These count even after `exit 0`, as when `grep -r` or a loader of settings goes on without the file.
_COMPLAINT = re.compile(r"(?i)permission denied|EACCES|unable to unlink|resource busy|read-only file system")
# These look at files that they do not load, and are loud about any that they cannot open.
_HANDLES_FILES = re.compile(r"\s*(git|touch|mkdir|mv|cp|rm|ln|chmod|sed|tar|tree)\s[^;&|\n`(]*")
_MAX_WATCHED = 8


def may_load_settings(command: str) -> bool:
    return not (_HANDLES_FILES.fullmatch(command) or is_read_only(command))


def worth_watching(masked: dict[str, tuple[str, bool]], named: set[str]) -> list[str]:
    """The files that commands cannot open and that no result has `named` yet, from the top of the workspace down."""
    closed = [path for path, (_, has_content) in masked.items() if not has_content and path not in named]
    return sorted(closed, key=lambda path: (path.count("/"), path))[:_MAX_WATCHED]


def about_silent_refusal(path: str, name: str) -> Advice:
    sentence = f"A program looked for {name}, which deny_paths keeps from commands, and may have run without it."
    return Advice(sentence, ("use", path), otherwise=("empty", path))


def explain(report: CommandReport, masked: dict[str, tuple[str, bool]]) -> list[Advice]:
    """`masked` holds each path's denied name, and whether commands find other content there."""
    complaints = "\n".join(filter(_COMPLAINT.search, report.output.splitlines()))
    closed = [path for path, (_, has_content) in masked.items() if not has_content]
    named = _named(complaints, list(masked))
    if not named and report.failed:
        named = _named(f"{report.command}\n{report.output}", closed)
    if not named:
        return []
    path = named[0]
    name, has_content = masked[path]
    if has_content:
        sentence = f"{name} has content that deny_paths keeps from commands, so they cannot replace it."
        return [Advice(f"{sentence} Ask the user to make that change.")]
    return [Advice(f"{name} is kept from commands by deny_paths.", ("use", path), otherwise=("empty", path))]


def _named(text: str, paths: list[str]) -> list[str]:
    """A command may have changed folder, so the end of a path is enough."""
    if not paths:
        return []
    words = {_LEADING_DOTS.sub("", word.rstrip(".")).lstrip("/") for word in _WORD.findall(text)}

    def is_named(path: str) -> bool:
        steps = path.split("/")
        return any("/".join(steps[start:]) in words for start in range(1, len(steps)))

    return sorted(filter(is_named, paths), key=len)
