"""Which command made a connection, and what its next result must say of that."""

import contextlib
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from tools.base.grants import Grants, Request
from tools.base.hosts import Host
from tools.shell.hooks import Command
from tools.shell.network.gate import Caller
from tools.shell.network.hosts import as_requested

# Between two results of one command. One that tries a thousand names must not bury the user's other requests.
MAX_REQUESTS = 8
_SHOWN_REQUESTS = 3
_SHOWN_SENTENCES = 2

# Finds the command behind a connection, or returns None.
Finder = Callable[[], Awaitable[object]]


@dataclass
class _Notes:
    # By the request's value, each with the reason why it is needed where that is not plain.
    refused: dict[str, tuple[Request, str]] = field(default_factory=dict)
    has_more: bool = False
    sentences: list[str] = field(default_factory=list)


class Callers:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        # Oldest first.
        self.running: list[Command] = []
        self._notes: weakref.WeakKeyDictionary[Command, _Notes] = weakref.WeakKeyDictionary()

    def unknown(self) -> Caller:
        return _Caller(self, None)

    def found_by(self, find: Finder) -> Caller:
        return _Caller(self, find)

    async def identify(self, find: Finder | None) -> list[Command]:
        """The command, or every one that it may have been. The server's own checks are no command of the agent's."""
        found = await find() if find else None
        return [command for command in self.running if found is None or command is found]

    def refuse(self, commands: list[Command], wanted: Host, reason: str = "") -> Request | None:
        """Make the request, unless those commands have made too many."""
        value = as_requested(wanted)
        all_notes = [self._notes_of(command) for command in commands]
        with_room = [notes for notes in all_notes if value in notes.refused or len(notes.refused) < MAX_REQUESTS]
        if not with_room:
            for notes in all_notes:
                notes.has_more = True
            return None
        tried = commands[0].command if len(commands) == 1 else "One of: " + " | ".join(c.command for c in commands)
        request = self._grants.request("host", value, f"{tried}\n({reason}.)" if reason else tried)
        for notes in with_room:
            notes.refused[value] = request, reason
        return request

    async def ask(self, commands: list[Command], wanted: Host, reason: str) -> None:
        if not (request := self.refuse(commands, wanted, reason)):
            return
        # The time that the user takes is not the command's.
        with contextlib.ExitStack() as held:
            for command in commands:
                held.enter_context(command.hold_deadline())
            is_granted = await self._grants.wait(request)
        if is_granted:
            for command in commands:
                self._notes_of(command).refused.pop(request.value, None)

    def tell(self, commands: list[Command], sentence: str) -> None:
        for notes in map(self._notes_of, commands):
            if sentence not in notes.sentences and len(notes.sentences) < _SHOWN_SENTENCES:
                notes.sentences.append(sentence)

    def _notes_of(self, command: Command) -> _Notes:
        return self._notes.setdefault(command, _Notes())

    def take_sentences(self, command: Command) -> list[str]:
        notes = self._notes.pop(command, _Notes())
        refused = list(notes.refused.values())
        sentences = [self._sentence(*refusal) for refusal in refused[:_SHOWN_REQUESTS]]
        if others := [request.value for request, _ in refused[_SHOWN_REQUESTS:]]:
            sentences.append(f"Also refused: {', '.join(others)}{' and more' if notes.has_more else ''}.")
        return sentences + notes.sentences

    def _sentence(self, request: Request, reason: str) -> str:
        if not request.obstacle and not self._grants.is_open(request):
            if self._grants.is_granted(request):
                return f"A connection to {request.value} was refused. The user has allowed it since, so try again."
            # To learn that the user has said no.
            request = self._grants.request("host", request.value, request.tried)
        return f"{reason or f'The sandbox refused a connection to {request.value}'}. {request.sentence}\n"


@dataclass
class _Caller:
    callers: Callers
    find: Finder | None

    async def ask(self, wanted: Host, reason: str = "") -> None:
        await self.callers.ask(await self.callers.identify(self.find), wanted, reason)

    async def tell(self, sentence: str) -> None:
        self.callers.tell(await self.callers.identify(self.find), sentence)
