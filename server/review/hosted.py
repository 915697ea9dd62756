"""The review page inside a stdio server, from when it is first wanted until the server ends."""

import asyncio
import contextlib
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from server.review.serve import opened, review_app
from server.transports.http.serve import QuietServer
from tools.base.state import state_folder


class HostedPage:
    def __init__(self, folder: Path) -> None:
        self._state = state_folder(folder)
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self._app = stack.enter_context(review_app(folder, listener))
            self._stack = stack.pop_all()
        self._server = QuietServer(self._app)
        self._serving = asyncio.create_task(self._server.serve([listener]))

    def open(self, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """Returns the process that starts the browser. It fails if there is none."""
        return self._stack.enter_context(opened(self._app.url, self._state, environment))

    async def aclose(self) -> None:
        self._server.stop()
        await self._server.drop_stragglers()
        await self._serving
        self._stack.close()
