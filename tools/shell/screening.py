"""Refuses a command, an input or a folder's name by its text, before any of it reaches a shell."""

import asyncio
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from tools.base.errors import ToolError
from tools.shell.backends import shell_name
from tools.shell.policy import Policy

if TYPE_CHECKING:
    from tools.shell.blocklist import Blocklist

COMMAND_BYTES = 100_000

# Longer text is parsed in a thread.
_INLINE_CHARACTERS = 500
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")
_PATH_CHARACTERS = 4096


class Screening:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @cached_property
    def blocklist(self) -> "Blocklist":
        from tools.shell.blocklist import Blocklist

        return Blocklist(self._policy.safety.blocked_commands, is_bash=shell_name(self._policy.roots) == "bash")

    async def check_command(self, command: str) -> None:
        if "\0" in command:
            raise ToolError("The command holds a NUL character, which a shell cannot take. Use printf '\\0'.")
        await _screen("command", command, self.blocklist.check)

    async def check_input(self, line: str) -> None:
        await _screen("input", line, self.blocklist.check_input)

    async def check_continuation(self, recent_input: Iterable[str], line: str) -> None:
        """A command can span lines, with a backslash or an open quote. `recent_input` may grow while this waits."""
        checked = ""
        while checked != (earlier := "".join(recent_input)[-COMMAND_BYTES:]):
            await asyncio.to_thread(self.blocklist.check_input, earlier + line)
            checked = earlier


def check_cwd(cwd: str) -> None:
    if "\0" in cwd or _NOT_TEXT.search(cwd) or len(cwd) > _PATH_CHARACTERS:
        raise ToolError("cwd is not the name of a folder.")


async def _screen(what: str, text: str, check: Callable[[str], None]) -> None:
    if len(text) > COMMAND_BYTES or len(text.encode(errors="replace")) > COMMAND_BYTES:
        raise ToolError(
            f"The {what} is over the limit of 100 KB. Put the text in a file with write_file, and use that."
        )
    if _NOT_TEXT.search(text):
        raise ToolError(f"The {what} holds bytes that are not UTF-8. Write each as bash does: $'\\xe9'.")
    if len(text) > _INLINE_CHARACTERS:
        await asyncio.to_thread(check, text)
    else:
        check(text)
