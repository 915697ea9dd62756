"""The signals that blocking code exchanges with the scheduler.

Outside a scheduled tool call they do nothing, so workspace code can be called from any thread or event loop.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

PROGRESS_SECONDS = 3.0

# Set by the scheduler for the length of one call.
on_event_loop = ContextVar("on_event_loop", default=False)
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
on_progress: ContextVar[Callable[[str], None] | None] = ContextVar("on_progress", default=None)

# About the length of a small read. Background work pauses for this long, and for at most a third of its time.
_PAUSE_SECONDS = 0.001
_quick_call_at = 0.0
_background = threading.local()


class NeedsThread(BaseException):
    """The call must restart in a thread. This is no Exception, so that no handler mistakes it for a failure."""


class Cancelled(BaseException):
    """Nobody waits for the call any more. Like `NeedsThread`, it must pass every handler of failures."""


def leave_event_loop() -> None:
    """Restart the current call in a thread if it began on the event loop. Call this before any slow step or effect."""
    if on_event_loop.get():
        raise NeedsThread


def check_cancelled() -> None:
    """Stop the current call if nobody is waiting for its result any more."""
    if (event := cancellation.get()) and event.is_set():
        raise Cancelled


def with_progress(items: Collection[T], what: str) -> Iterator[T]:
    """Go through `items`, and say now and then how far that is. A call that does so is not taken for a stalled one."""
    report, due = on_progress.get(), time.monotonic() + PROGRESS_SECONDS
    for done, item in enumerate(items):
        if report and time.monotonic() >= due:
            report(f"{what}: {done:,} of {len(items):,}")
            due = time.monotonic() + PROGRESS_SECONDS
        yield item


def note_quick_call() -> None:
    global _quick_call_at
    _quick_call_at = time.monotonic()


def give_way() -> None:
    """Sleep briefly, so that foreground reads get the GIL. Background threads should call this often."""
    now = time.monotonic()
    if now < _quick_call_at + _PAUSE_SECONDS and now > getattr(_background, "next_pause", 0.0):
        time.sleep(_PAUSE_SECONDS)
        _background.next_pause = time.monotonic() + 2 * _PAUSE_SECONDS
