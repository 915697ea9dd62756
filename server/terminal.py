"""Showing results to a person, and asking for their approval."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from tools.base.grant_kinds import CHOICES, Choice
from tools.base.wording import plain

if TYPE_CHECKING:
    from server.agent.questions import Answer

_YES = ("y", "yes", "是")


def show(text: str, *, err: bool = False, exact: bool = False) -> None:
    """Print `text` as whole, plain lines. With `exact`, a file or pipe gets it unchanged."""
    if (stream := sys.stderr if err else sys.stdout) is None:
        return
    at_terminal = stream.isatty()
    if text and (at_terminal or not exact):
        text = plain(text.replace("\r\n", "\n")).removesuffix("\n") + "\n"
    stream.buffer.write(text.encode(stream.encoding if at_terminal else "utf-8", errors="replace"))
    stream.buffer.flush()


async def confirm(question: str, further: Sequence[Choice] = ()) -> "Answer":
    """Only a terminal can approve: the one on stdin or, where stdin is a pipe, the one on stderr."""
    terminal = next(filter(os.isatty, (0, 2)), None)
    if terminal is None:
        return "unanswerable"
    others = "".join(f"Type `{choice}` to {CHOICES[choice].lower()}.\n" for choice in further)
    prompt = f"{question}\n\n{others}Allow? [y/N] "
    try:
        _discard_typed_ahead(terminal)
        if sys.stderr.isatty():
            print(prompt, end="", file=sys.stderr, flush=True)
        else:
            with open(terminal, "w", encoding="locale", errors="replace", closefd=False) as screen:
                screen.write(prompt)
        line = await _read_line(terminal)
    except OSError:
        return "unanswerable"
    if not line:
        return "cancelled"
    typed = line.decode(errors="replace").strip().lower()
    if typed in further:
        return further[further.index(typed)]
    return "accepted" if typed in _YES else "declined"


# A "y" that was typed before the question appeared is no answer to it.
if sys.platform == "win32":

    def _discard_typed_ahead(terminal: int) -> None:
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()

    async def _read_line(terminal: int) -> bytes:
        return await anyio.to_thread.run_sync(os.read, terminal, 4096, abandon_on_cancel=True)

else:

    def _discard_typed_ahead(terminal: int) -> None:
        import termios

        termios.tcflush(terminal, termios.TCIFLUSH)

    async def _read_line(terminal: int) -> bytes:
        """Polls: a thread left reading after Ctrl-C would take the next line, and macOS's kqueue refuses /dev/tty."""
        import select

        while not select.select([terminal], [], [], 0)[0]:
            await anyio.sleep(0.02)
        return os.read(terminal, 4096)
