"""The results as Markdown."""

from tests.benchmarks.servers import INTERFACES, PEERS

IDLE_MEGABYTES = 100
# The peers speak only stdio, so that is where they are compared.
COMPARED = ("stdio", "stdio-new")
LEGEND = (
    "Times are milliseconds at the client: the median, then the 99th percentile in brackets. "
    "† marks under 100 calls, where that is the slowest one."
)


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows))


def against_peers(results, interfaces):
    """`results` pairs each row with its contestants' times."""
    compared = [name for name in COMPARED if name in interfaces]
    header = ["Work", "Peer", "Peer's time"]
    for name in compared:
        header += [f"Ours, {INTERFACES[name]}", "Peer's over ours"]
    lines = []
    for row, times in results:
        for peer in (name for name in row.peers if name in times):
            cells, ratios = [row.title, PEERS[peer].title, _time(times[peer])], {}
            for name in compared:
                ours, theirs = times[name], times[peer]
                ratios[name] = theirs.median / ours.median if ours.seconds and theirs.seconds else None
                cells += [_time(ours), _digits(ratios[name]) if ratios[name] else ""]
            lines.append([*cells, row.peers[peer] or "", _verdict(ratios, row.peers[peer])])
    return table([*header, "Target", "Result"], lines) if compared and lines else ""


def by_interface(results, interfaces):
    lines = [[row.title, *(_time(times.get(name)) for name in interfaces)] for row, times in results]
    return table(["Work", *(INTERFACES[name] for name in interfaces)], lines) if lines else ""


def idle_memory(memories):
    lines = []
    for (name, moment), memory in memories.items():
        met = max(memory.resident, memory.proportional) < IDLE_MEGABYTES
        judged = ["", ""] if name in PEERS else [f"under {IDLE_MEGABYTES}", verdict(met)]
        figures = [f"{memory.resident:.0f}", f"{memory.proportional:.0f}", memory.processes]
        lines.append([title_of(name), moment, *figures, *judged])
    header = ["Idle server", "After", "RSS, MB", "PSS with its helpers, MB", "Processes", "Target", "Result"]
    return table(header, lines) if lines else ""


def title_of(name):
    return PEERS[name].title if name in PEERS else f"Ours, {INTERFACES[name]}"


def verdict(met):
    return "met" if met else "**missed**"


def _verdict(ratios, target):
    if None in ratios.values():
        return "**not measured**"
    if target is None:
        return "peer is faster" if any(ratio < 1 for ratio in ratios.values()) else ""
    missed = [name for name, ratio in ratios.items() if ratio < target]
    if 0 < len(missed) < len(ratios):
        return f"{verdict(False)} on {INTERFACES[missed[0]]}"
    return verdict(not missed)


def _time(times):
    if times is None:
        return "n/a"
    if times.failure is not None:
        return "**failed**"
    return f"{_digits(times.median * 1000)} ({_digits(times.p99 * 1000)}{'†' if len(times.seconds) < 100 else ''})"


def _digits(number):
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"
