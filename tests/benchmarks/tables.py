"""The results as Markdown."""

from tests.benchmarks.servers import INTERFACES, PEERS

# The peers speak only this, so it is where they are compared.
COMPARED = "stdio"
LEGEND = "Median milliseconds at the client. In brackets is the peer's time over ours; bold marks a faster peer."


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows))


def against_peers(results):
    """`results` pairs each row with its contestants' times."""
    lines = [
        [row.title, _time(ours), "; ".join(_peer(name, times[name], ours) for name in row.peers if name in times)]
        for row, times in results
        if (ours := times.get(COMPARED))
    ]
    return table(["Work", "Ours", "Peers"], lines) if lines else ""


def by_interface(results, interfaces):
    lines = [
        [row.title, *(_time(times[name]) for name in interfaces)] for row, times in results if row.on_every_interface
    ]
    return table(["Work", *(INTERFACES[name] for name in interfaces)], lines) if lines else ""


def idle_memory(memories):
    lines = [
        [title_of(name), moment, f"{memory.resident:.0f}", f"{memory.proportional:.0f}", memory.processes]
        for (name, moment), memory in memories.items()
    ]
    return table(["Idle server", "After", "RSS, MB", "PSS with its helpers, MB", "Processes"], lines) if lines else ""


def title_of(name):
    return PEERS[name].title if name in PEERS else f"Ours, {INTERFACES[name]}"


def _peer(name, theirs, ours):
    cell = f"{PEERS[name].title} {_time(theirs)}"
    if not (theirs.seconds and ours.seconds):
        return cell
    cell = f"{cell} ({_digits(theirs.median / ours.median)})"
    return f"**{cell}**" if theirs.median < ours.median else cell


def _time(times):
    return "failed" if times.failure is not None else _digits(times.median * 1000)


def _digits(number):
    return f"{number:,.{2 if number < 1 else 1 if number < 100 else 0}f}"
