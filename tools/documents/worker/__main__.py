"""The process in which files are parsed, so that one which crashes or hangs a library harms nothing else."""

import faulthandler
import os
import queue
import threading
from typing import IO

from tools.documents import wire
from tools.documents.wire import FAILED, Message, UnreadableError
from tools.documents.worker.memory import cap_memory

_GRACE_SECONDS = 2


def main() -> None:
    incoming, outgoing = _take_standard_streams()
    cap_memory(wire.MEMORY_BYTES)
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    while True:
        wire.send(outgoing, _answer(requests.get()))


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the pipes off descriptors 0 and 1, where a library might print."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    os.close(nowhere)
    return streams


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Message]) -> None:
    """However the server ends, its pipe closes, and that ends this process even in mid-conversion."""
    try:
        while True:
            requests.put(wire.receive(incoming))
    finally:
        os._exit(0)


def _answer(request: Message) -> Message:
    # The server kills a late worker. This timer needs neither the server nor the interpreter's lock.
    faulthandler.dump_traceback_later(float(request.note) + _GRACE_SECONDS, exit=True)
    try:
        return _convert(request.label, request.body)
    except UnreadableError as error:
        return Message(FAILED, str(error))
    except MemoryError:
        return Message(FAILED, wire.TOO_LARGE)
    except ImportError as error:
        return Message(FAILED, f"a library that converts it did not load ({error}). Reinstall workspace-tools-mcp")
    except Exception:
        # Parsers raise all sorts on broken input.
        return Message(FAILED, wire.DAMAGED)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _convert(kind: str, data: bytes) -> Message:
    if kind == "image":
        from tools.documents.worker.image import fit_image

        return fit_image(data)
    if kind == "pdf":
        from tools.documents.worker.pdf import read_pdf

        text, notices = read_pdf(data)
    else:
        from tools.documents.worker.office import read_office

        text, notices = read_office(data)
    if len(text) > wire.TEXT_CHARACTERS:
        text = text[: wire.TEXT_CHARACTERS]
        notices.append(f"Only its first {wire.TEXT_CHARACTERS:,} characters were converted. Split it to read the rest.")
    return Message("text/plain", " ".join(notices), text.encode(errors="replace"))


if __name__ == "__main__":
    main()
