"""Puts requests on the user's screen: on the review page if it is showing, else in a dialog, else on a new page."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from server.agent import answers
from server.agent.questions import Place, question_about
from server.desktop.dialogs import DialogError, system_dialog
from tools.base.errors import ToolError
from tools.base.grant_store import Request
from tools.base.grants import POLL_SECONDS, Grants
from tools.base.locks import BusyError, locked
from tools.base.session import has_screen, session_environment
from tools.base.state import state_home
from tools.base.wording import is_within

if TYPE_CHECKING:
    from server.review.hosted import HostedPage

logger = logging.getLogger(__name__)

DIALOG_SECONDS = 300
# For a browser to start and show the page.
BROWSER_SECONDS = 20.0
# A dialog cannot scroll, so a question with more lines than this, once wrapped, goes to the page.
_DIALOG_LINES, _LINE_CHARACTERS = 22, 60
_QUIET_SECONDS = 600.0


class _Allowance:
    """Lets something happen `most` times in any ten minutes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._times: list[float] = []

    def take(self) -> bool:
        self._times = [then for then in self._times if time.monotonic() - then < _QUIET_SECONDS]
        if is_left := len(self._times) < self._most:
            self._times.append(time.monotonic())
        return is_left

    def renew(self) -> None:
        self._times.clear()


class Desktop:
    """One stdio server's use of the screen. A question outlives its call, since clients give up early."""

    def __init__(self, grants: Callable[[], Grants], roots: Callable[[], tuple[Path, ...]]) -> None:
        """Both are functions, since new settings can replace what they return."""
        self._grants, self._roots = grants, roots
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._places: dict[str, Place] = {}
        self._page: HostedPage | None = None
        self._turn, self._opening = asyncio.Lock(), asyncio.Lock()
        # A yes renews the first two, so only what the user refuses or ignores uses them up.
        self._dialogs, self._pages_for_requests, self._pages_shown = _Allowance(3), _Allowance(1), _Allowance(5)

    @property
    def can_show(self) -> bool:
        # With no screen and no BROWSER, Python would start a text browser that nobody sees.
        return has_screen() or bool(os.environ.get("BROWSER"))

    def ask(self, request: Request) -> None:
        if request.id not in self._tasks and self.can_show:
            self._places[request.id] = "screen"
            self._tasks[request.id] = asyncio.create_task(self._ask_until_answered(request))

    def place_of(self, request: Request) -> Place | None:
        return self._places.get(request.id)

    async def show_page(self) -> str:
        if self._grants().store.user_is_present():
            return "The review page is on the user's screen already, in their browser."
        if not self.can_show:
            raise ToolError("This server has no screen to open it on.")
        if not self._pages_shown.take():
            raise ToolError("It was opened five times in ten minutes. Ask the user to look among their browser's tabs.")
        if not await self._open_page():
            raise ToolError("The user's browser did not show it.")
        return "The review page is now open in the user's browser."

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for task in (tasks := list(self._tasks.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._page:
                await self._page.aclose()

    async def _ask_until_answered(self, request: Request) -> None:
        """An answer from anywhere else takes the question off the screen."""

        async def put() -> None:
            try:
                await self._put(request)
            except (ToolError, OSError) as error:
                logger.warning("A request could not be asked on the screen: %s", error)
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(put)
                while self._grants().is_open(request):
                    await anyio.sleep(POLL_SECONDS)
                tasks.cancel_scope.cancel()
            if not self._grants().store.current(request):
                self._dialogs.renew()
                self._pages_for_requests.renew()
        finally:
            del self._tasks[request.id], self._places[request.id]

    async def _put(self, request: Request) -> None:
        if self._grants().store.user_is_present():
            await self._wait_on_page(request)
        if await self._ask_in_dialog(request):
            return
        if await self._open_page(self._pages_for_requests):
            await self._wait_on_page(request)

    async def _wait_on_page(self, request: Request) -> None:
        self._places[request.id] = "page"
        while self._grants().store.user_is_present():
            await anyio.sleep(POLL_SECONDS)
        self._places[request.id] = "screen"

    async def _ask_in_dialog(self, request: Request) -> bool:
        """Whether a dialog was shown, or is no longer needed."""
        text = question_about(request)
        lines = sum(len(line.expandtabs()) // _LINE_CHARACTERS + 1 for line in text.split("\n"))
        if lines > _DIALOG_LINES or not has_screen() or not (dialog := system_dialog(self._environment())):
            return False
        async with self._turn, _only_dialog():
            if not self._grants().is_open(request):
                return True
            if not self._dialogs.take():
                return False
            self._places[request.id] = "dialog"
            try:
                chosen = await dialog.ask(text, request.choices, DIALOG_SECONDS)
            except DialogError as error:
                logger.warning("The system's dialog could not be shown: %s", error)
                self._places[request.id] = "screen"
                return False
            if chosen is not None and self._grants().is_open(request):
                answers.answer(self._grants().store, request, chosen, via="dialog")
                if chosen:
                    # Before the next request takes its turn.
                    self._dialogs.renew()
        return True

    async def _open_page(self, allowance: _Allowance | None = None) -> bool:
        """Whether the page is on the screen afterwards."""
        from server.review.hosted import HostedPage

        store = self._grants().store
        async with self._opening:
            if store.user_is_present():
                return True
            if allowance and not allowance.take():
                return False
            self._page = self._page or HostedPage(store.folder)
            opener = self._page.open(self._environment())
            with anyio.move_on_after(BROWSER_SECONDS):
                while not store.user_is_present() and not opener.poll():
                    await anyio.sleep(POLL_SECONDS / 4)
            return store.user_is_present()

    def _environment(self) -> dict[str, str]:
        """Its PATH has no folder that the agent can write to, or a `zenity` of its own making could say yes."""
        variables = session_environment()
        writable = [
            os.path.realpath(place) for place in (*map(str, self._roots()), *self._grants().effective().write_paths)
        ]
        folders = [
            folder
            for folder in variables.get("PATH", os.defpath).split(os.pathsep)
            if os.path.isabs(folder)
            and not any(is_within(form, place) for form in (folder, os.path.realpath(folder)) for place in writable)
        ]
        return variables | {"PATH": os.pathsep.join(folders) or os.defpath}


@contextlib.asynccontextmanager
async def _only_dialog() -> AsyncIterator[None]:
    """Waits until none of this user's other servers shows a dialog."""
    with contextlib.ExitStack() as held:
        while True:
            with contextlib.suppress(BusyError):
                held.enter_context(locked(state_home(), "dialog.lock", 0))
                break
            await anyio.sleep(POLL_SECONDS)
        yield
