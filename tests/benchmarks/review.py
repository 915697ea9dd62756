"""How long the review page takes to open and to search, with 100,000 calls in the log.

python -m tests.benchmarks.review
"""

import asyncio
import contextlib
import os
import statistics
import tempfile
from pathlib import Path

from server.agent.audit import AuditLog
from tests.server.review.conftest import chromium, firefox, review_server
from tests.support import open_tools
from tools.base.state import state_folder

CALLS, CHANGES, ROUNDS = 100_000, 2000, 3
# Each resolves to the milliseconds until the rows are drawn. The search is for the oldest call.
OPEN = """async () => {
    while (!document.querySelector("li.event")) await new Promise(requestAnimationFrame);
    return performance.now();
}"""
SEARCH = """async () => {
    const start = performance.now(), box = document.querySelector("#search");
    box.value = "needle";
    box.dispatchEvent(new Event("input"));
    while (document.querySelectorAll("li.event").length !== 1) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


async def fill(folder):
    with contextlib.closing(AuditLog(state_folder(folder))) as log:
        log.record("agent0", "run_command", "failed", 0, command="make needle")
        for number in range(CALLS - CHANGES - 1):
            log.record(f"agent{number % 3}", "run_command", "ok", 0, command=f"pytest tests/test_{number}.py", chars=99)
    async with open_tools(folder) as tools:
        for number in range(CHANGES):
            await tools.write_file(path=f"f{number % 50}", content=f"{number}\n")


def main(folder):
    asyncio.run(fill(folder))
    for launch in (chromium, firefox):
        times = []
        with launch() as browser:
            for _ in range(ROUNDS):
                # A new server each time, so that nothing has been read yet.
                with review_server(folder, "--no-open") as url, browser.new_context() as context:
                    (page := context.new_page()).goto(url)
                    times.append((page.evaluate(OPEN), page.evaluate(SEARCH)))
        opening, search = map(statistics.median, zip(*times, strict=True))
        print(f"{launch.__name__}: opens in {opening:.0f} ms, and finds the oldest call in {search:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
        (workspace := Path(scratch, "workspace").resolve()).mkdir()
        main(workspace)
