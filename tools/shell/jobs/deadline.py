"""A command's timeout, which does not count time that the command could not use."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

# A timer this late means that the server was suspended or starved.
_LATE_SECONDS = 0.5
# Long enough for the event loop to read what has arrived meanwhile, such as the command's exit.
_LAST_LOOK_SECONDS = 0.02


class Deadline:
    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._expire = expire
        self._extension_left = seconds
        self._holds, self._left = 0, 0.0
        self._is_cancelled = False
        self._set(seconds)

    def _set(self, seconds: float) -> None:
        self._due = self._loop.time() + seconds
        self._timer = self._loop.call_later(seconds, self._fire)

    def _fire(self) -> None:
        late = self._loop.time() - self._due
        if late > _LATE_SECONDS and self._extension_left > 0:
            # While nobody read its output, the command may have been blocked on a full pipe.
            extension = min(late, self._extension_left)
            self._extension_left -= extension
            self._set(extension)
        else:
            self._timer = self._loop.call_later(_LAST_LOOK_SECONDS, self._expire)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._timer.cancel()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if not self._holds:
            self._timer.cancel()
            self._left = max(0.0, self._due - self._loop.time())
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds and not self._is_cancelled:
                self._set(self._left)
