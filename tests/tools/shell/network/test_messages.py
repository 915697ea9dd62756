"""The proxy's parser: what it passes on names the host that was checked, and nothing else gets past it."""

import random

import h11
import httptools
import pytest

from tools.base.hosts import Host, parse_host
from tools.shell.network.hosts import canonical
from tools.shell.network.messages import HEAD_BYTES, BadRequestError, RequestReader, as_last_response, onward, tunnel_to
from tools.shell.network.upstream import Upstream

UPSTREAM = Upstream("proxy.test", 80, [])
SEEDS = (
    b"CONNECT site.test:443 HTTP/1.1\r\nHost: site.test:443\r\n\r\n\x16\x03\x01",
    b"CONNECT [::1]:8080 HTTP/1.0\r\n\r\n",
    b"GET http://site.test/a?b=c HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: keep-alive\r\n\r\n",
    b"POST http://me:word@site.test:81/ HTTP/1.1\r\nHost: site.test\r\nContent-Length: 4\r\n\r\nbodyGET / HTTP/1.1\r\n",
    b"PUT http://site.test HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nHost: y\r\n\r\n",
)
PIECES = (
    *(
        b"\r\n",
        b"\n",
        b"\r",
        b" ",
        b"\t",
        b"\0",
        b"\xff",
        b"\xc3\xa9",
        b"@",
        b"\\",
        b"#",
        b"?",
        b"/",
        b":",
        b".",
        b"*.",
    ),
    *(b"[", b"]", b"%", b"..", b":0", b":65536", b"other.test", b"0x7f.1", b"http://", b"a" * 70, b"-1", b"9" * 30),
    *(b"\r\nHost: other.test", b"\r\nContent-Length: 2", b"\r\nTransfer-Encoding: chunked", b"\r\nUpgrade: x"),
)


def mutated(chance):
    data = chance.choice(SEEDS)
    for _ in range(chance.randint(0, 3)):
        at = chance.randrange(len(data) + 1)
        data = data[:at] + chance.choice((*PIECES, b"", chance.randbytes(1))) + data[at + chance.choice((0, 0, 1, 5)) :]
    return data


def passed_on(chunks):
    """The request and the bytes that the user's own proxy would get, or None if it is refused."""
    reader, writer, chunks = RequestReader(), h11.Connection(h11.CLIENT), iter(chunks)

    def read(step):
        while not (event := step()):
            reader.feed(next(chunks, b""))
        return event

    try:
        request = read(reader.head)
        head = tunnel_to(request.target, UPSTREAM) if request.is_tunnel else onward(request, UPSTREAM)
        sent, piece = writer.send(head), None
        while not request.is_tunnel and not isinstance(piece, h11.EndOfMessage):
            sent += writer.send(piece := read(reader.body))
    except BadRequestError:
        return None
    return request, sent


class SecondOpinion:
    """What llhttp makes of those bytes."""

    def __init__(self, data):
        self.urls, self.hosts = [], []
        try:
            httptools.HttpRequestParser(self).feed_data(data)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            # It knows fewer methods than HTTP allows, and refuses the rest.
            self.urls = self.hosts = None

    def on_url(self, url):
        self.urls.append(url)

    def on_header(self, name, value):
        if name.lower() == b"host":
            self.hosts.append(value)


def check_request(chance):
    """Says what became of one random request."""
    data = mutated(chance)
    cut = chance.randrange(1, len(data))
    whole, in_parts = passed_on([data]), passed_on([data[:cut], data[cut:]])
    assert (whole and whole[0]) == (in_parts and in_parts[0]), data
    if not whole:
        return "refused"
    request, sent = whole
    assert request.target == canonical(parse_host(str(request.target))), data
    if not (other := SecondOpinion(sent)).urls:
        return "unknown to llhttp"
    (url,), (host,) = other.urls, other.hosts
    authority = url if request.is_tunnel else url.split(b"/")[2]
    for named in (authority, host):
        named = canonical(parse_host(named.decode()))
        assert Host(named.name, named.port or (443 if request.needs_tls else 80)) == request.target, data
    return "compared"


def test_any_bytes_are_refused_or_become_one_request_for_the_checked_host():
    chance = random.Random(12)
    outcomes = [check_request(chance) for _ in range(6000)]
    assert min(outcomes.count("compared"), outcomes.count("refused")) > 1000


@pytest.mark.parametrize(
    "line",
    [
        "GET / HTTP/1.1",
        "CONNECT site.test HTTP/1.1",
        "CONNECT *.site.test:443 HTTP/1.1",
        "GET http://site.test\\@other.test/ HTTP/1.1",
        "GET http://site.test:0/ HTTP/1.1",
        "POST http://site.test/ HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked",
    ],
)
def test_what_is_ambiguous_is_refused(line):
    assert passed_on([f"{line}\r\nHost: site.test\r\n\r\n0\r\n\r\n".encode()]) is None


def test_an_endless_head_is_refused_at_the_limit():
    reader = RequestReader()
    reader.feed(b"GET http://site.test/ HTTP/1.1\r\nA: " + b"a" * HEAD_BYTES)
    with pytest.raises(BadRequestError):
        reader.head()


def test_a_response_ends_its_connection():
    head = b"HTTP/1.1 200 OK\r\nconnection: keep-alive\r\nKeep-Alive: timeout=5\r\nContent-Length: 1\r\n\r\n"
    assert as_last_response(head) == b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\n"
