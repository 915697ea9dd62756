"""The system's own dialogs. Each is a process of its own, and gets its text as an argument, never inside a script."""

import shutil
import subprocess
import sys
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import anyio

from tools.base.grant_kinds import CHOICES, Choice

TITLE = "Workspace tools"
DENY = "Deny"
_MORE = "Other choices"
_COLUMNS = 72


class DialogError(Exception):
    """The dialog could not be shown."""


class Dialog(ABC):
    """A question with a Deny button, which is the default, and a button for each way of saying yes."""

    # How many buttons that say yes it can show at once.
    room: int

    def __init__(self, program: str, environment: Mapping[str, str]) -> None:
        self._program, self._environment = program, dict(environment)

    async def ask(self, text: str, choices: Sequence[Choice], seconds: int) -> Choice | Literal[False] | None:
        """What was chosen: False for Deny, and None if it closed with no answer. Cancelling it closes it."""
        labels = {CHOICES[choice] if len(choices) > 1 else "Allow": choice for choice in choices}
        left = list(labels)
        while True:
            shown = left if len(left) <= self.room else [left.pop(0), _MORE]
            pressed = await self._show(text, shown, seconds)
            if pressed == DENY:
                return False
            if pressed not in shown:
                return None
            if pressed != _MORE:
                return labels[pressed]

    @abstractmethod
    async def _show(self, text: str, labels: list[str], seconds: int) -> str:
        """The label of the button that was pressed, or ""."""

    async def _run(self, *arguments: str) -> tuple[int, str, str]:
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW
        try:
            done = await anyio.run_process(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                check=False,
                cwd=Path(self._program).anchor,
                env=self._environment,
                creationflags=flags,
            )
        except OSError as error:
            raise DialogError(str(error)) from None
        return done.returncode, done.stdout.decode(errors="replace").strip(), done.stderr.decode(errors="replace")


class Zenity(Dialog):
    room = len(CHOICES)
    _TIMED_OUT = 5

    async def _show(self, text: str, labels: list[str], seconds: int) -> str:
        # Under the C locale it refuses an argument that is not ASCII.
        self._environment["LC_ALL"] = "C.UTF-8"
        code, printed, errors = await self._run(
            *("--question", "--no-markup", "--default-cancel", "--no-wrap", f"--timeout={seconds}"),
            *(f"--title={TITLE}", f"--text={_wrapped(text)}", f"--cancel-label={DENY}", f"--ok-label={labels[0]}"),
            *(f"--extra-button={label}" for label in labels[1:]),
        )
        # Status 1 stands for Deny, for an extra button, which prints its label, and for a display that is not there.
        if code == 1 and "open display" not in errors:
            return printed.rpartition("\n")[2] or DENY
        if code not in (0, self._TIMED_OUT):
            raise DialogError(errors.strip() or f"status {code}")
        return "" if code else labels[0]


class AppleScript(Dialog):
    # `display dialog` takes three buttons.
    room = 2
    _SCRIPT = (
        "on run argv",
        "set reply to display dialog (item 2 of argv) with title (item 1 of argv) buttons (items 4 thru -1 of argv) "
        "default button 1 with icon caution giving up after ((item 3 of argv) as integer)",
        'if gave up of reply then return ""',
        "return button returned of reply",
        "end run",
    )

    async def _show(self, text: str, labels: list[str], seconds: int) -> str:
        script = [word for line in self._SCRIPT for word in ("-e", line)]
        # The title comes first, so that nothing after it can be taken for an option.
        code, printed, errors = await self._run(*script, TITLE, text, str(seconds), DENY, *labels)
        if code:
            raise DialogError(errors.strip() or f"status {code}")
        return printed


class MessageBox(Dialog):
    # Its buttons are Yes, No and Cancel. Closing it counts as Cancel, which therefore must allow nothing.
    room = 1
    _SCRIPT = (
        "import ctypes, sys; _, title, text, style, milliseconds = sys.argv; "
        "sys.exit(ctypes.windll.user32.MessageBoxTimeoutW(None, text, title, int(style), 0, int(milliseconds)))"
    )
    # MB_YESNOCANCEL, MB_ICONWARNING, MB_DEFBUTTON2, MB_SETFOREGROUND and MB_TOPMOST.
    _STYLE = 0x3 | 0x30 | 0x100 | 0x10000 | 0x40000
    _CANCEL, _YES, _NO, _TIMED_OUT = 2, 6, 7, 32000

    async def _show(self, text: str, labels: list[str], seconds: int) -> str:
        cancel = _MORE if _MORE in labels else ""
        legend = f"Yes: {labels[0]}\nNo: {DENY}\nCancel: {cancel or 'Decide later'}"
        code, _, errors = await self._run(
            *("-I", "-S", "-c", self._SCRIPT, TITLE, f"{text}\n\n{legend}", str(self._STYLE), str(seconds * 1000))
        )
        pressed = {self._YES: labels[0], self._NO: DENY, self._CANCEL: cancel, self._TIMED_OUT: ""}
        if code not in pressed:
            raise DialogError(errors.strip() or f"status {code}")
        return pressed[code]


def _wrapped(text: str) -> str:
    """Zenity would grow as wide as the screen, and wider for a long word. An indented line stays indented."""
    lines = []
    for line in text.split("\n"):
        indent = "    " if line.startswith(" ") else ""
        lines += textwrap.wrap(line, _COLUMNS, subsequent_indent=indent, break_on_hyphens=False) or [""]
    return "\n".join(lines)


def system_dialog(environment: Mapping[str, str]) -> Dialog | None:
    if sys.platform == "win32":
        return MessageBox(sys.executable, environment)
    kind, name = (AppleScript, "osascript") if sys.platform == "darwin" else (Zenity, "zenity")
    program = shutil.which(name, path=environment["PATH"])
    return kind(program, environment) if program else None
