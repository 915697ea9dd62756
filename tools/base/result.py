"""What a call gives back."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Image(NamedTuple):
    data: bytes
    media_type: str


class Result(NamedTuple):
    text: str
    # The server's remarks about the text, such as what was cut. They are sent as a separate content block.
    notice: str = ""
    image: Image | None = None
    failed: bool = False
    # The text is a program's output even when `failed` is set, and not an error message of ours.
    is_output: bool = False
    # It failed only in that a program which ran to its end gave a status other than 0.
    is_exit_status: bool = False
    # For the audit log only.
    undo_id: str = ""
    alert: str = ""
    is_cut_short: bool = False

    def with_notice(self, sentence: str) -> "Result":
        return self._replace(notice=f"{self.notice} {sentence}".strip()) if sentence else self


# Reports progress to the client. Takes the seconds waited so far and a short message.
Progress = Callable[[float, str], Awaitable[None]]
