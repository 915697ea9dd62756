import base64
import socket

import pytest

from tests.loopback import scripted_service
from tests.support import open_tools
from tools import search_web
from tools.base.limits import MIB, RESULT_BYTES

pytestmark = pytest.mark.anyio

KEY = "BSA-test-key"
HIT = {"url": "https://a.example/1", "title": "First", "content": "One & only"}


@pytest.fixture
def service(monkeypatch):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with scripted_service() as service:
        monkeypatch.setattr(search_web, "BRAVE_URL", f"{service.url}/res/v1/web/search")
        yield service


@pytest.fixture
def searxng(ws, service):
    async def search(query="q", url=service.url):
        async with open_tools(ws, settings={"search": {"searxng_url": url}}) as tools:
            return await tools.search_web(query=query)

    return search


@pytest.fixture
async def brave(ws, service, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", f"{KEY}\n")
    async with open_tools(ws) as tools:
        yield lambda query="q": tools.search_web(query=query)


def brave_error(code, detail=""):
    return {"type": "ErrorResponse", "error": {"code": code, "detail": detail}}


async def test_it_is_published_only_with_a_back_end(ws, service):
    async with open_tools(ws) as tools:
        assert "search_web" not in tools.agent.catalog.tools
    async with open_tools(ws, settings={"search": {"searxng_url": service.url}}, read_only=True) as tools:
        hints = tools.agent.catalog.tools["search_web"].definition["annotations"]
    assert hints["readOnlyHint"]
    assert hints["openWorldHint"]


@pytest.mark.parametrize("ending", ["/sx", "/sx/", "/sx/search", "/sx/search?q=%s"])
async def test_searxng_hits(service, searxng, ending):
    service.answer({"results": [HIT, {"url": None}, {"url": "https://b.example", "title": "二", "content": None}]})
    result = await searxng("a&format=csv #天气", service.url + ending)
    assert result.text == "First\nhttps://a.example/1\nOne & only\n\n二\nhttps://b.example"
    assert service.requests[0][:2] == ("/sx/search", {"q": "a&format=csv #天气", "format": "json"})


async def test_no_results_differ_from_failed_engines(service, searxng):
    failed = [["google", "Suspended: CAPTCHA"], ["bing", "timeout"]]
    for results, engines in (([], []), ([], failed), ([HIT], failed)):
        service.answer({"results": results, "unresponsive_engines": engines})
    empty, broken, partial = [await searxng() for _ in range(3)]
    assert (empty.failed, broken.failed, partial.failed) == (False, True, False)
    assert empty.notice.startswith("No results.")
    assert "google: Suspended: CAPTCHA, bing: timeout" in broken.text
    assert "First" in partial.text
    assert "bing: timeout" in partial.notice


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (403, b"<html>Forbidden", "search.formats"),
        (429, b"Too Many Requests", "address to pass_ip"),
        (404, b"", "searxng_url"),
        (500, {"error": "search error"}, "HTTP 500"),
        (200, b"<html>A login page", "not SearXNG's JSON"),
        (200, {"results": [1]}, "not SearXNG's JSON"),
        pytest.param(200, b"[" * 100_000, "not SearXNG's JSON", id="deep"),
        pytest.param(200, b" " * (5 * MIB), "4 MiB", id="long"),
    ],
)
async def test_searxng_failures(service, searxng, status, body, cause):
    service.answer(body, status)
    result = await searxng()
    assert result.failed
    assert cause in result.text


async def test_a_time_out(service, searxng, monkeypatch):
    monkeypatch.setattr(search_web, "TIMEOUT_SECONDS", 0.3)
    service.answer(None)
    result = await searxng()
    assert result.failed
    assert "timed out" in result.text


async def test_a_password_is_sent_and_never_shown(service, searxng):
    service.answer(b"", 401)
    refused = await searxng(url=service.url.replace("//", "//me:hunter2@"))
    assert service.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        down = await searxng(url=f"http://me:hunter2@127.0.0.1:{unlistening.getsockname()[1]}")
    assert "login" in refused.text
    assert "could not be reached" in down.text
    assert "hunter2" not in refused.text + down.text


async def test_no_redirect_is_followed(service, searxng, brave):
    with scripted_service() as elsewhere:
        elsewhere.answer({"results": []})
        service.answer(b"", 302, Location=elsewhere.url)
        assert "redirect" in (await searxng()).text
        assert (await brave()).failed
    assert not elsewhere.requests


async def test_results_are_bounded_and_stay_text(service, searxng):
    service.answer(
        {"results": [{"url": "https://a.example/\n", "title": "t\n\nt\x1b[2J", "content": "字" * 9000}] * 50}
    )
    result = await searxng()
    assert len((result.text + result.notice).encode()) <= RESULT_BYTES
    assert result.text.startswith("t t\\x1b[2J\nhttps://a.example/\\x0a\n字")
    assert "Left out for size: 3 hits" in result.notice


@pytest.mark.parametrize(("query", "cause"), [(" ", "empty"), ("x" * 401, "400"), ("x " * 51, "50 words")])
async def test_a_bad_query_is_not_sent(service, searxng, query, cause):
    assert cause in (await searxng(query)).text
    assert not service.requests


async def test_brave_hits_and_their_absence(service, brave):
    hit = {"url": "https://a.example", "title": "A &amp; B", "description": "It&#x27;s Vec&lt;T&gt;"}
    service.answer({"type": "search", "web": {"type": "search", "results": [hit]}})
    service.answer({"type": "search", "query": {"original": "q"}})
    assert (await brave("天气 today")).text == "A & B\nhttps://a.example\nIt's Vec<T>"
    request = service.requests[0]
    assert request.query == {"q": "天气 today", "count": "10", "text_decorations": "false", "result_filter": "web"}
    assert (request.headers["X-Subscription-Token"], request.headers["Accept"]) == (KEY, "application/json")
    empty = await brave()
    assert (empty.failed, empty.notice[:11]) == (False, "No results.")


@pytest.mark.parametrize(
    ("status", "body", "cause", "requests"),
    [
        (422, brave_error("SUBSCRIPTION_TOKEN_INVALID"), "BRAVE_API_KEY", 1),
        (429, brave_error("QUOTA_LIMITED"), "quota", 1),
        (429, brave_error("RATE_LIMITED"), "rate limit", 2),
        (422, brave_error("VALIDATION", f"Bad {KEY}"), "HTTP 422: Bad ***", 1),
        (200, b"<html>A captive portal", "no results were in its answer", 1),
    ],
)
async def test_brave_failures(service, brave, status, body, cause, requests):
    service.answer(body, status)
    result = await brave()
    assert result.failed
    assert cause in result.text
    assert len(service.requests) == requests


async def test_a_query_that_brave_corrected_is_named(service, brave):
    service.answer({"type": "search", "query": {"original": "httpx2", "altered": "httpx"}, "web": {"results": [HIT]}})
    assert "hits for 'httpx'" in (await brave("httpx2")).notice
