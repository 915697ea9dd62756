"""Refuses commands that would run a banned program. A guard against accidents: the sandbox is the boundary."""

import re
from collections.abc import Iterable

from tools.base.errors import RefusedError
from tools.shell.blocklist.bash.budget import LimitError
from tools.shell.blocklist.judge import Judge, ViolationError
from tools.shell.blocklist.powershell import powershell_as_bash
from tools.shell.blocklist.rules import Rule, parse_rule

__all__ = ["Blocklist"]

# A terminal takes Return, Ctrl-C, Ctrl-D and Ctrl-U as the start of a fresh line.
_LINE_ENDS = re.compile(r"\r\n?|[\x03\x04\x15]")


class Blocklist:
    """Holds no state between checks, so threads may share one. Raises ValueError for a malformed rule."""

    def __init__(self, rules: Iterable[str], *, is_bash: bool = True) -> None:
        """Unless `is_bash`, commands are in PowerShell."""
        self._is_bash = is_bash
        self._rules = tuple(map(parse_rule, rules))
        whole = [rule.program for rule in self._rules if rule.bans_whole_program and "*" not in rule.program]
        self.whole_programs: tuple[str, ...] = tuple(dict.fromkeys(whole))
        # Group N of the pattern matches the program of rule N, which `_rule_mentioned_in` relies on.
        names = "|".join(f"({re.escape(max(rule.program.split('*'), key=len))})" for rule in self._rules)
        self._banned_names = re.compile(rf"(?<![\w-])(?:{names})(?![\w-])", re.IGNORECASE)

    def check(self, command: str) -> None:
        """Raises RefusedError if any branch of `command` would break a rule."""
        try:
            unparsed = self._judge(command, typed=False)
        except LimitError as limit:
            raise _too_complex("command", limit) from None
        for script in unparsed:
            if rule := self._rule_mentioned_in(script):
                raise RefusedError(
                    f'Blocked by the rule "{rule.text}": this command mentions {rule.program} and is not valid shell, '
                    "so what it would run cannot be told. Close its quotes and brackets, and try again."
                )

    def check_input(self, text: str) -> None:
        """Like `check`, for text typed into a job. The job may not be a shell, so bad syntax is not refused."""
        try:
            self._judge(_LINE_ENDS.sub("\n", text), typed=True)
        except LimitError as limit:
            if self._rule_mentioned_in(text):
                raise _too_complex("input", limit) from None

    def _judge(self, text: str, *, typed: bool) -> list[str]:
        """Returns the scripts in `text` that did not parse."""
        if not self._rules:
            return []
        if not self._is_bash:
            text = powershell_as_bash(text)
        judge = Judge(self._rules, self._banned_names, typed=typed)
        try:
            # Check both readings of a NUL: a shell that reads one drops it, but one in an argument ends the text.
            judge.script(text.replace("\0", ""))
            if "\0" in text:
                judge.script(text.partition("\0")[0])
        except ViolationError as violation:
            raise _refusal(violation, self._rules) from None
        return judge.unparsed

    def _rule_mentioned_in(self, text: str) -> Rule | None:
        found = self._banned_names.search(text)
        return self._rules[found.lastindex - 1] if found and found.lastindex else None


def _refusal(violation: ViolationError, rules: Iterable[Rule]) -> RefusedError:
    rule = violation.rule
    if not violation.is_name_known:
        advice = "The program's name is computed and may be that one. If it is another, write its name out"
    elif rule.bans_whole_program:
        advice = f"Do the work without {rule.program}, or ask the user to run it"
    elif rule.program == "rm" and "-f" in rule.flags and not any(one.is_broken_by("rm", ["-r", "x"]) for one in rules):
        advice = "`rm -r` without -f works, and can be undone unless its result says otherwise"
    elif rule.program == "rm":
        advice = "Name the files to remove, or ask the user to run it"
    else:
        advice = f"Other uses of {rule.program} are allowed. If only this one will do, ask the user to run it"
    return RefusedError(f'Blocked by the rule "{rule.text}" in blocked_commands, so nothing was run. {advice}.')


def _too_complex(what: str, limit: LimitError) -> RefusedError:
    return RefusedError(
        f"Blocked: this {what} {limit}, which is past the limit of what blocked_commands can check. "
        "Split it into simpler commands."
    )
