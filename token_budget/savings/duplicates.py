"""Finds tools that another server already offers, without comparing every pair."""

import re
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from token_budget.schema.definitions import Server, Tool
from token_budget.schema.walk import properties

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]")
# The share of words that two tools have in common, above which they are near-duplicates.
_ALIKE = 0.7
_ALIKE_WITH_SAME_NAME = 0.25
_BUCKET_SIZE = 8


@dataclass(frozen=True)
class Duplicate:
    server: Server
    tool: Tool
    of_server: str


@dataclass(frozen=True)
class _Profile:
    server: Server
    name: frozenset[str]
    words: frozenset[str]

    def resembles(self, other: "_Profile") -> bool:
        needed = _ALIKE_WITH_SAME_NAME if self.name == other.name else _ALIKE
        return len(self.words & other.words) >= needed * len(self.words | other.words) > 0

    def buckets(self) -> list[Hashable]:
        """MinHash: two sets of words that mostly overlap are likely to share their smallest hashes."""
        smallest = sorted(zlib.crc32(word.encode()) for word in self.words)[:4]
        return [self.name, *((first, second) for first in smallest for second in smallest if first < second)]


def find_duplicates(servers: Sequence[Server]) -> Iterator[Duplicate]:
    """Each tool that resembles one of an earlier server."""
    if len(servers) < 2:
        return
    earlier: defaultdict[Hashable, list[_Profile]] = defaultdict(list)
    for server in servers:
        profiles = [_profile(server, tool) for tool in server.tools]
        for tool, profile in zip(server.tools, profiles, strict=True):
            candidates = (other for bucket in profile.buckets() for other in earlier[bucket][:_BUCKET_SIZE])
            if match := next(filter(profile.resembles, candidates), None):
                yield Duplicate(server, tool, match.server.name)
        for profile in profiles:
            for bucket in profile.buckets():
                earlier[bucket].append(profile)


def _profile(server: Server, tool: Tool) -> _Profile:
    return _Profile(
        server, _words(tool.name), _words(" ".join([tool.name, tool.description, *properties(tool.schema)]))
    )


def _words(text: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _WORD.findall(text))
