"""What the server and a job's relay say to each other, within the job's own input and output."""

import enum
import re

# Tall, so that lists of choices are shown whole and a pager seldom has a second page.
TERMINAL_ROWS, TERMINAL_COLUMNS = 1000, 160

INTERRUPT, END_OF_FILE = b"\x03", b"\x04"
# Ends a line that the agent sent without a newline. No UTF-8 text holds this byte.
IMPLIED_ENTER = b"\xff"

# A job could print one itself, which would only mislead the wait for that job.
REPORT = re.compile(rb"\x1b_job ([0-3]) (\d{1,15}) (\d{1,15})\x1b\\")


class Activity(enum.IntEnum):
    """In order of how sure it is that the job wants input."""

    IDLE = 0
    BUSY = 1
    # An event loop watches the terminal, as a prompt does, but also a dev server with keyboard shortcuts.
    POLLING = 2
    READING = 3


def pack_report(activity: Activity, received: int, untyped: int) -> bytes:
    """The counts are bytes of input: all that the relay has been sent, and what it still holds."""
    return b"\x1b_job %d %d %d\x1b\\" % (activity, received, untyped)
