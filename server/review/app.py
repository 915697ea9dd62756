"""The review page's web application, and the checks that keep everybody but the user out of it.

The secret travels in the URL's fragment and then in a header. A cookie would also be sent to every other port of this
machine, an agent's dev server included.
"""

import json
import re
import secrets
from importlib import resources

import anyio.to_thread
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from server.review.desk import Desk
from server.review.query import Query
from tools.base.errors import ToolError, cause_of
from tools.base.limits import KIB
from tools.base.wording import plain

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# On any port, since a forwarded one, as with `ssh -L`, need not have the number that we listen on.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_QUERY_BYTES = 64 * KIB
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # The browser then refuses to turn any string into markup.
    "require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class ReviewApp:
    def __init__(self, desk: Desk, port: int) -> None:
        self._desk = desk
        self._secret = secrets.token_urlsafe(32)
        self.url = f"http://127.0.0.1:{port}/#{self._secret}"
        # Read once, since an agent may be working in the folder that holds them. They hold no data.
        self._files = {
            f"/{file.name}".removesuffix("index.html"): (file.read_bytes(), _MEDIA_TYPES[suffix])
            for file in (resources.files("server.review") / "page").iterdir()
            if (suffix := file.name.rpartition(".")[2]) in _MEDIA_TYPES
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not _LOOPBACK_HOST.fullmatch(host):
            return _error(421, "The Host header does not name this page.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _error(403, "Pages of other sites may not use this one.")
        if request.method == "GET" and path in self._files:
            content, media_type = self._files[path]
            return Response(content, media_type=media_type)
        given = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {self._secret}".encode()):
            return _error(401, "Open the address that `workspace-tools review` printed, with the part after the #.")
        action = self._desk.actions.get(path.removeprefix("/api/"))
        if request.method != "POST" or not action:
            return _error(404, "There is nothing here.")
        if int(request.headers.get("content-length", _QUERY_BYTES)) >= _QUERY_BYTES:
            return _error(413, f"Send a Content-Length below {_QUERY_BYTES}.")
        try:
            query = Query.model_validate_json(await request.body())
        except ValidationError as error:
            return _error(400, f"Bad request: {error.errors()[0]['msg']}.")
        try:
            return _json(200, await anyio.to_thread.run_sync(action, query))
        except ToolError as error:
            return _error(409, str(error))
        except OSError as error:
            return _error(503, f"The state folder cannot be used, as {cause_of(error)}.")


def _json(status: int, content: object) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _error(status: int, message: str) -> Response:
    return _json(status, {"error": plain(message)})
