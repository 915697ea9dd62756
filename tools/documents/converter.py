"""Converts documents and images in worker processes, and remembers the latest results."""

import hashlib
import threading
import time
from collections import OrderedDict
from typing import NamedTuple

from tools.base.blocking import leave_event_loop
from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB, WHOLE_FILE_BYTES
from tools.base.result import Image
from tools.documents.kinds import MediaKind
from tools.documents.pool import Pool
from tools.documents.wire import FAILED, TOO_LARGE, Message, UnreadableError

_SECONDS = 30
_CACHE_BYTES = 64 * MIB

_Key = tuple[MediaKind, bytes]


class Converted(NamedTuple):
    text: str
    notice: str


class TooSlowError(ToolError):
    """The time ran out. Unlike other failures, it says nothing against the file."""


class Converter:
    """Safe to call from several threads. No process starts before the first conversion."""

    def __init__(self, idle_seconds: float = 60, cache_bytes: int = _CACHE_BYTES) -> None:
        self._pool = Pool(idle_seconds)
        self._changed = threading.Condition()
        self._under_way: set[_Key] = set()
        self._cache: OrderedDict[_Key, Message] = OrderedDict()
        self._room = cache_bytes

    def text(self, data: bytes, name: str, kind: MediaKind, seconds: float = _SECONDS) -> Converted:
        """A PDF or Office file as text. `seconds` includes any wait for a free worker."""
        reply = self._convert(data, name, kind, seconds)
        return Converted(reply.body.decode(errors="replace"), reply.note)

    def image(self, data: bytes, name: str) -> tuple[Image, str]:
        """An image that any client accepts, and a line that describes it."""
        reply = self._convert(data, name, "image", _SECONDS)
        return Image(reply.body, reply.label), f"{name}: {reply.note}"

    def close(self) -> None:
        self._pool.close()

    def _convert(self, data: bytes, name: str, kind: MediaKind, seconds: float) -> Message:
        leave_event_loop()
        try:
            if len(data) > WHOLE_FILE_BYTES:
                raise UnreadableError(TOO_LARGE)
            reply = self._reply(data, kind, time.monotonic() + seconds)
        except TimeoutError:
            raise TooSlowError(
                f"Cannot read {name}: converting it took over {seconds:.3g} s. Split it, or extract a part of it."
            ) from None
        except UnreadableError as error:
            reply = Message(FAILED, str(error))
        if reply.label == FAILED:
            raise ToolError(f"Cannot read {name}: {reply.note}.")
        return reply

    def _reply(self, data: bytes, kind: MediaKind, deadline: float) -> Message:
        """A worker's refusal is remembered too. A timeout or a crash is not, since the next try may go better."""
        key = (kind, hashlib.sha256(data).digest())
        with self._changed:
            if not self._changed.wait_for(lambda: key not in self._under_way, deadline - time.monotonic()):
                raise TimeoutError
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
            self._under_way.add(key)
        reply = None
        try:
            reply = self._pool.ask(kind, data, deadline)
            return reply
        finally:
            with self._changed:
                if reply is not None:
                    self._remember(key, reply)
                self._under_way.remove(key)
                self._changed.notify_all()

    def _remember(self, key: _Key, reply: Message) -> None:
        self._cache[key] = reply
        self._room -= _weight(reply)
        # The newest always stays: the larger a text is, the more pages will be asked for.
        while self._room < 0 and len(self._cache) > 1:
            self._room += _weight(self._cache.popitem(last=False)[1])


def _weight(reply: Message) -> int:
    return len(reply.body) + len(reply.note) + KIB
