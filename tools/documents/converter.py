"""Converts documents and images in worker processes, and remembers the latest results."""

import hashlib
import io
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from tools.base.blocking import check_cancelled, leave_event_loop
from tools.base.errors import ToolError, cause_of
from tools.base.limits import KIB, MIB, WHOLE_FILE_BYTES
from tools.documents.kinds import kind_of
from tools.documents.pool import UNCONFINED, Pool
from tools.documents.wire import FAILED, Message, Request, UnreadableError

SECONDS = 30
_CACHE_BYTES = 64 * MIB
_CHUNK_BYTES = 256 * KIB

_Key = tuple[Request, bytes]


class Content:
    """Open files with their sizes, read one after the other. A chunk at a time, so that waiting calls hold no more."""

    def __init__(self, *parts: tuple[BinaryIO, int]) -> None:
        self._parts = parts
        self.size = sum(size for _, size in parts)
        # Of the bytes that the last whole pass gave.
        self.digest = b""

    @classmethod
    def of(cls, *parts: bytes) -> "Content":
        return cls(*((io.BytesIO(part), len(part)) for part in parts))

    def __iter__(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        try:
            for file, size in self._parts:
                file.seek(0)
                while size:
                    check_cancelled()
                    if not (chunk := file.read(min(size, _CHUNK_BYTES))):
                        raise UnreadableError("it changed while it was being read. Try again")
                    size -= len(chunk)
                    digest.update(chunk)
                    yield chunk
        except OSError as error:
            raise UnreadableError(cause_of(error)) from error
        self.digest = digest.digest()


class InterruptedConversionError(ToolError):
    """No worker gave an answer, so the next try may go better."""


class TooSlowError(InterruptedConversionError):
    """The time ran out. Unlike other failures, it says nothing against the file."""


class Converter:
    """Safe to call from several threads. No process starts before the first conversion."""

    def __init__(
        self, command: Sequence[str] = UNCONFINED, idle_seconds: float = 60, cache_bytes: int = _CACHE_BYTES
    ) -> None:
        """`command` starts a worker."""
        self._pool = Pool(idle_seconds, command)
        self._changed = threading.Condition()
        self._under_way: set[_Key] = set()
        self._cache: OrderedDict[_Key, Message] = OrderedDict()
        self._room = cache_bytes

    def close(self) -> None:
        self._pool.close()

    def convert(self, request: Request, content: Content, name: str, seconds: float = SECONDS) -> Message:
        """`seconds` includes any wait for a free worker."""
        leave_event_loop()
        verb = request.task if request.task in ("edit", "create") else "read"
        if content.size > WHOLE_FILE_BYTES:
            raise ToolError(
                f"Cannot {verb} {name}: it comes to {content.size:,} bytes, over the limit of "
                f"{WHOLE_FILE_BYTES // MIB} MiB for a file to convert. Use run_command for it."
            )
        try:
            reply = self._reply(request, content, time.monotonic() + seconds)
        except TimeoutError:
            raise TooSlowError(
                f"Cannot {verb} {name}: converting it took over {seconds:.3g} s. Split it, or extract a part of it."
            ) from None
        except UnreadableError as error:
            raise InterruptedConversionError(f"Cannot {verb} {name}: {error}.") from None
        if reply.label == FAILED:
            # A note of several lines ends in a quote from the file, which must stay exact.
            end = "" if "\n" in reply.note or reply.note.endswith(".") else "."
            raise ToolError(f"Cannot {verb} {name}: {reply.note}{end}")
        return reply

    def _reply(self, request: Request, content: Content, deadline: float) -> Message:
        """A worker's refusal is remembered too. A timeout or a crash is not, since the next try may go better."""
        for _ in content:
            pass
        key = (request, content.digest)
        with self._changed:
            if not self._changed.wait_for(lambda: key not in self._under_way, deadline - time.monotonic()):
                raise TimeoutError
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
            self._under_way.add(key)
        reply = None
        try:
            reply = self._pool.ask(request, content.size, content, deadline)
            return reply
        finally:
            with self._changed:
                # The file may have changed between the pass that gave the key and the one that was sent.
                if reply is not None and content.digest == key[1]:
                    self._remember(key, reply)
                self._under_way.remove(key)
                self._changed.notify_all()

    def _remember(self, key: _Key, reply: Message) -> None:
        self._cache[key] = reply
        self._room -= _weight(key, reply)
        # The newest always stays: the larger a text is, the more pages will be asked for.
        while self._room < 0 and len(self._cache) > 1:
            self._room += _weight(*self._cache.popitem(last=False))


def _weight(key: _Key, reply: Message) -> int:
    return len(key[0].argument) + len(reply.body) + len(reply.note) + KIB


def document_text(converter: Converter, name: str, data: bytes) -> str | None:
    """The text of a PDF or Office file, as `read_file` shows it. None for any other file, and for one that is damaged.

    For comparing two versions of a document. It blocks, so call it in a thread.
    """
    kind = kind_of(name, data[:8192])
    if kind not in ("pdf", "office"):
        return None
    try:
        return converter.convert(Request("text", kind), Content.of(data), name).body.decode()
    except ToolError:
        return None
