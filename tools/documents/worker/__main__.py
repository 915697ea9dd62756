"""The process in which files are parsed, so that one which crashes or hangs a library harms nothing else."""

import faulthandler
import json
import os
import queue
import threading
from collections.abc import Callable
from typing import IO

from tools.documents import wire
from tools.documents.wire import FAILED, Message, Request, UnreadableError
from tools.documents.worker.memory import cap_memory
from tools.documents.worker.tasks import perform

_GRACE_SECONDS = 2


def main(confine: Callable[[], None] = lambda: None) -> None:
    incoming, outgoing = _take_standard_streams()
    cap_memory(wire.MEMORY_BYTES)
    # On Linux, a sandbox holds for the thread that enters it and for those that it starts later.
    confine()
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
        return perform(Request(*json.loads(request.label)), request.body)
    except UnreadableError as error:
        return Message(FAILED, str(error))
    except MemoryError:
        return Message(FAILED, wire.TOO_LARGE)
    except ImportError as error:
        remedy = "Windows on ARM has none. Elsewhere, reinstall workspace-tools-mcp"
        return Message(FAILED, f"a library that converts it did not load ({error}). {remedy}")
    except Exception:
        # Parsers raise all sorts on broken input.
        return Message(FAILED, wire.DAMAGED)
    finally:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
