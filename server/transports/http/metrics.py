"""The figures of `/metrics`, in Prometheus's text format."""

import bisect
import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio
import anyio.to_thread

from server.agent.catalog import known_tool
from tools.base.errors import ToolError
from tools.base.grant_store import GrantStore
from tools.workspace.changes.history.history import History

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "workspace_tools_"
# The upper bounds of the histogram's buckets, in seconds: from a small read to the longest wait of a command.
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
_ERRORS = ("failed", "refused", "cancelled")


class Load(NamedTuple):
    """What one agent has under way in this process."""

    http_requests: int
    jobs: int


@dataclass
class _Calls:
    """Plain numbers, since only the event loop counts. The library's own counters take a lock for each call."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))
    seconds: float = 0.0
    outcomes: Counter[str] = field(default_factory=Counter)


class Metrics:
    def __init__(self, folder: Path) -> None:
        self._store = GrantStore(folder)
        self._calls: defaultdict[tuple[str, str], _Calls] = defaultdict(_Calls)
        # One scrape at a time reads the disk, so that a flood of them takes no thread from the agents.
        self._thread = anyio.CapacityLimiter(1)

    def count_call(self, agent: str, tool: str, outcome: str, seconds: float) -> None:
        # A client can make up any number of names, and each would be a new series.
        calls = self._calls[agent, tool if known_tool(tool) else "unknown"]
        calls.buckets[bisect.bisect_left(_BOUNDS, seconds)] += 1
        calls.seconds += seconds
        calls.outcomes[outcome] += 1

    async def render(self, loads: Mapping[str, Load], auth_failures: Mapping[str, int]) -> bytes:
        from prometheus_client import generate_latest

        families = [*self._of_calls(), *_of_server(loads, auth_failures)]
        families += await anyio.to_thread.run_sync(lambda: list(self._of_state(list(loads))), limiter=self._thread)
        return generate_latest(_Collected(families))

    def _of_calls(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        names = ["agent", "tool"]
        total = CounterMetricFamily(f"{_PREFIX}calls", "Calls that have ended.", labels=names)
        errors = CounterMetricFamily(f"{_PREFIX}call_errors", "Calls that went wrong.", labels=[*names, "outcome"])
        latency = HistogramMetricFamily(f"{_PREFIX}call_duration_seconds", "How long calls took.", labels=names)
        for labels, calls in self._calls.items():
            total.add_metric(labels, sum(calls.buckets))
            for outcome in _ERRORS:
                errors.add_metric([*labels, outcome], calls.outcomes[outcome])
            buckets = zip([*map(str, _BOUNDS), "+Inf"], itertools.accumulate(calls.buckets), strict=True)
            latency.add_metric(labels, list(buckets), calls.seconds)
        yield from (total, errors, latency)

    def _of_state(self, agents: Sequence[str]) -> Iterator["Metric"]:
        """A figure that cannot be read is left out, where a zero would be false."""
        from prometheus_client.core import GaugeMetricFamily

        with contextlib.suppress(OSError):
            waiting = Counter(request.agent for request in self._store.requests() if not request.denied)
            counts = {agent: waiting[agent] for agent in (*agents, *waiting)}
            yield _by_agent("open_requests", "Requests and confirmations that await the owner.", counts)
        with contextlib.suppress(OSError, ToolError), History(self._store.state) as history:
            size = history.quota.used() if history.database.exists() else 0
            yield GaugeMetricFamily(f"{_PREFIX}history_bytes", "The size of the undo history and search index.", size)


def _of_server(loads: Mapping[str, Load], auth_failures: Mapping[str, int]) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily

    requests = {agent: load.http_requests for agent, load in loads.items()}
    yield _by_agent("http_requests_in_flight", "Open HTTP requests, streams included.", requests)
    yield _by_agent("jobs", "Background jobs that run now.", {agent: load.jobs for agent, load in loads.items()})
    failures = CounterMetricFamily(f"{_PREFIX}auth_failures", "Requests refused for their key.", labels=["reason"])
    for reason, count in auth_failures.items():
        failures.add_metric([reason], count)
    yield failures


def _by_agent(name: str, meaning: str, values: Mapping[str, int]) -> "Metric":
    from prometheus_client.core import GaugeMetricFamily

    gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["agent"])
    for agent, value in values.items():
        gauge.add_metric([agent], value)
    return gauge


class _Collected(NamedTuple):
    """The library's `Collector`, for figures that are at hand already."""

    families: list["Metric"]

    def collect(self) -> list["Metric"]:
        return self.families
