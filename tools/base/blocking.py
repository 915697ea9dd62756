"""The two signals that blocking code exchanges with the scheduler.

Outside a scheduled tool call both do nothing, so workspace code can be called from any thread or event loop.
"""

import threading
from contextvars import ContextVar

# Set by the scheduler for the length of one call.
on_event_loop = ContextVar("on_event_loop", default=False)
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class NeedsThread(BaseException):
    """Not an Exception, so that no handler on the way up mistakes it for a failure."""


class Cancelled(BaseException):
    """Likewise."""


def leave_event_loop() -> None:
    """Restart the current call in a thread if it began on the event loop. Call this before any slow step or effect."""
    if on_event_loop.get():
        raise NeedsThread


def check_cancelled() -> None:
    """Stop the current call if nobody is waiting for its result any more."""
    if (event := cancellation.get()) and event.is_set():
        raise Cancelled
