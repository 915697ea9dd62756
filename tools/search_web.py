"""search_web: hits from a SearXNG server or the Brave Search API."""

import html
from typing import Any
from urllib.parse import urlsplit

import anyio
import anyio.to_thread
from pydantic import BaseModel, ConfigDict, ValidationError

from tools.base.errors import ToolError
from tools.base.limits import MIB, RESULT_BYTES
from tools.base.result import Result
from tools.base.wording import counted, readable
from tools.tool import READ_ONLY, Arguments, Context, Setup, Tool

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"
TIMEOUT_SECONDS = 20
# Brave's limits on a query, kept for both services.
_QUERY_CHARACTERS = 400
_QUERY_WORDS = 50
_HITS = 10
_ANSWER_BYTES = 4 * MIB
_NOTICE_BYTES = 1000


class SearchWeb(Arguments):
    query: str


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Hit(_Part):
    url: str | None = None
    title: str | None = None
    # The snippet, as SearXNG and as Brave name it.
    content: str | None = None
    description: str | None = None


class _Hits(_Part):
    results: list[_Hit]
    unresponsive_engines: list[list[Any]] = []
    # What was searched for, if Brave corrected the query's spelling.
    altered: str | None = None


class _BraveError(_Part):
    code: str = ""
    detail: str = ""


class _BraveQuery(_Part):
    altered: str | None = None


class _BraveAnswer(_Part):
    type: str = ""
    query: _BraveQuery | None = None
    web: _Hits | None = None
    error: _BraveError = _BraveError.model_construct()


async def search_web(arguments: SearchWeb, context: Context) -> Result:
    words = arguments.query.split()
    query = " ".join(words)
    if not query:
        raise ToolError("The query is empty. Give a few words to search for.")
    if len(query) > _QUERY_CHARACTERS or len(words) > _QUERY_WORDS:
        raise ToolError(f"The query is over the limit of {_QUERY_CHARACTERS} characters or {_QUERY_WORDS} words.")
    searxng_url, brave_key = context.search
    with anyio.move_on_after(TIMEOUT_SECONDS):
        return _result(await (_searxng(searxng_url, query) if searxng_url else _brave(brave_key or "", query)))
    raise ToolError(f"The search timed out after {TIMEOUT_SECONDS} s. Try again in a while.")


async def _searxng(address: str, query: str) -> _Hits:
    parts = urlsplit(address)
    path = parts.path.rstrip("/").removesuffix("/search") + "/search"
    url = parts._replace(path=path, query="", fragment="").geturl()
    status, body = await _get("SearXNG", url, {"q": query, "format": "json"}, {})
    if status == 200:
        try:
            return _Hits.model_validate_json(body)
        except ValidationError:
            raise ToolError("The answer is not SearXNG's JSON. Ask the user to check search.searxng_url.") from None
    if 300 <= status < 400:
        raise ToolError(
            "SearXNG answered with a redirect, which is not followed. Leave any `!!` out of the query, "
            "or ask the user to set search.searxng_url to the server's final address."
        )
    advice = {
        401: "SearXNG wants a login. Ask the user to put it in search.searxng_url, as user:password@host.",
        403: "SearXNG refuses to answer in JSON. Ask the user to add json to search.formats in its settings.yml.",
        404: "There is no SearXNG at that address. Ask the user to check search.searxng_url.",
        429: "SearXNG's limiter turns programs away, so waiting will not help. Ask the user to add this machine's "
        "address to pass_ip, under [botdetection.ip_lists] in its limiter.toml.",
    }
    raise ToolError(advice.get(status) or f"SearXNG failed with HTTP {status}. Try again, or with other words.")


async def _brave(key: str, query: str, retry: bool = True) -> _Hits:
    key = key.strip()
    bad_key = ToolError("Brave does not accept the key. Ask the user to check BRAVE_API_KEY and its plan.")
    if not (key.isascii() and key.isprintable()):
        raise bad_key
    parameters = {"q": query, "count": str(_HITS), "text_decorations": "false", "result_filter": "web"}
    status, body = await _get("Brave", BRAVE_URL, parameters, {"X-Subscription-Token": key})
    try:
        answer = _BraveAnswer.model_validate_json(body)
    except ValidationError:
        answer = _BraveAnswer()
    if status == 200 and answer.type == "search":
        hits = answer.web.results if answer.web else []
        # Its text keeps HTML's entities even with the decorations off.
        for hit in hits:
            hit.title, hit.content = html.unescape(hit.title or ""), html.unescape(hit.description or "")
        return _Hits(results=hits, altered=answer.query.altered if answer.query else None)
    if status == 402 or answer.error.code == "QUOTA_LIMITED":
        raise ToolError("The Brave plan's quota is used up. Tell the user; trying again will not help.")
    if status == 429 and retry:
        await anyio.sleep(1)  # Its rate limit counts one second at a time.
        return await _brave(key, query, retry=False)
    if status == 429:
        raise ToolError("Brave's rate limit was reached. Wait a few seconds, and search one query at a time.")
    if status in (401, 403) or answer.error.code.startswith("SUBSCRIPTION"):
        raise bad_key
    detail = _line(answer.error.detail.replace(key, "***"), 200).rstrip(".") or "no results were in its answer"
    raise ToolError(f"Brave failed with HTTP {status}: {detail}. Try again, or with other words.")


async def _get(service: str, url: str, parameters: dict[str, str], headers: dict[str, str]) -> tuple[int, bytes]:
    """Follows no redirect, which would take the key along. Quotes no library's error, which may hold a password."""
    import httpx2

    body = bytearray()
    # Loading the certificates takes some 25 ms, in which other calls would wait.
    tls = await anyio.to_thread.run_sync(httpx2.create_ssl_context)
    try:
        async with (
            httpx2.AsyncClient(headers={"Accept": "application/json", **headers}, timeout=None, verify=tls) as client,
            client.stream("GET", url, params=parameters) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _ANSWER_BYTES:
                    raise ToolError(f"{service}'s answer is over the limit of {_ANSWER_BYTES // MIB} MiB.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError(
            f"{service} could not be reached ({type(error).__name__}). Try again, or ask the user to check its "
            "address and the network."
        ) from None
    return response.status_code, bytes(body)


def _result(found: _Hits) -> Result:
    failed = _line(", ".join(": ".join(map(str, engine[:2])) for engine in found.unresponsive_engines), 200)
    hits = [hit for hit in found.results if hit.url][:_HITS]
    if not hits and failed:
        raise ToolError(f"No results, and these search engines failed: {failed}. Try again in a while.")
    if not hits:
        return Result("", "No results. Try fewer or other words.")
    shown, room = [], RESULT_BYTES - _NOTICE_BYTES
    for hit in hits:
        lines = (_line(hit.title or "", 150), readable(hit.url or ""), _line(hit.content or "", 300))
        text = "\n".join(filter(None, lines))
        if (size := len(text.encode()) + 2) <= room:
            shown.append(text)
            room -= size
    said = [f"These search engines failed, so results may be missing: {failed}."] if failed else []
    if found.altered:
        said.append(f"These are the hits for {_line(found.altered, 100)!r}. Put a word in quotes to keep its spelling.")
    if len(shown) < len(hits):
        said.append(f"Left out for size: {counted(len(hits) - len(shown), 'hit')}. Narrow the query for others.")
    return Result("\n\n".join(shown), " ".join(said))


def _line(text: str, length: int) -> str:
    """One line, so that a page's text cannot pass for another hit."""
    line = readable(" ".join(text.split()))
    return line if len(line) <= length else line[: length - 1] + "…"


def _obstacle(setup: Setup) -> str | None:
    if any(setup.search):
        return None
    return "it needs search.searxng_url in the settings or BRAVE_API_KEY in the environment"


TOOL = Tool(
    "search_web", "Search the web", SearchWeb, search_web, READ_ONLY._replace(open_world=True), obstacle=_obstacle
)
