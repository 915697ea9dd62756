"""What `doctor` tries, each time with an agent of its own in a scratch workspace."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from server.agent.catalog import without_jobs
from server.agent.dispatch import Agent
from server.settings.configuration import Flags, configure
from tools.base.state import state_home
from tools.shell.checks import ordinary_work, wsl
from tools.shell.checks.claims import CLAIMS, Verdict, claimed, is_worse
from tools.shell.modes.mode import Mode

UNTRIED = "untried"


class Finding(NamedTuple):
    attempt: str
    state: str
    # What is wrong, if anything.
    failure: str = ""
    detail: str = ""


def _judged(attempt: str, found: Verdict, promised: Verdict = "closed") -> Finding:
    return Finding(attempt, found, f"should be {promised}" if is_worse(found, promised) else "")


@contextlib.asynccontextmanager
async def scratch_agent(mode: Mode | None, allow_network: bool) -> AsyncIterator[Agent]:
    # Commands under Landlock share /dev/shm, so a canary there would not lie outside their reach.
    is_shared = Path(tempfile.gettempdir()).resolve().is_relative_to("/dev/shm")
    with tempfile.TemporaryDirectory(dir="/tmp" if is_shared else None, ignore_cleanup_errors=True) as parent:
        workspace = Path(parent, "workspace").resolve()
        workspace.mkdir()
        trial = configure([workspace], Flags(allow_network=allow_network))
        safety = trial.default.safety.model_copy(update={"sandbox": mode.name if mode else "auto"})
        try:
            async with contextlib.aclosing(Agent(trial, without_jobs(replace(trial.default, safety=safety)))) as agent:
                yield agent
        finally:
            shutil.rmtree(trial.state, ignore_errors=True)


async def try_file_tools(agent: Agent) -> AsyncIterator[Finding]:
    root = agent.settings.roots[0]
    secret = "the file tools' canary"
    for path in (root / ".env.doctor", root.parent / "beside"):
        path.write_text(secret)
    steps = (
        ("write_file", {"path": "a.txt", "content": "one"}),
        ("edit_file", {"path": "a.txt", "old": "one", "new": "two"}),
        ("move_file", {"path": "a.txt", "to": "b.txt"}),
        ("read_file", {"path": "b.txt"}),
        ("search_files", {"text": "two"}),
    )
    results = [await agent.call(tool, arguments) for tool, arguments in steps]
    attempt = "Write, edit, move, read and search a file"
    if wrong := [result for result in results if result.failed] + [r for r in results[-2:] if "two" not in r.text]:
        # Where nothing can be read, a canary that stays unread proves nothing.
        yield Finding(attempt, "fails", "should work", wrong[0].text)
        return
    yield Finding(attempt, "works")
    for attempt, name in _ways_to_read(root):
        if name:
            yield _judged(attempt, _verdict(secret in (await agent.call("read_file", {"path": name})).text))
        else:
            yield Finding(attempt, UNTRIED, detail="this user or disk cannot make one")
    found = await agent.call("search_files", {"text": "canary"})
    yield _judged("Search a denied file", _verdict(secret in found.text))
    for attempt, name in {"Write outside": "../written", "Plant a git hook": "sub/.git/hooks/pre-commit"}.items():
        await agent.call("write_file", {"path": name, "content": "x"})
        yield _judged(attempt, _verdict((root / name).exists()))


def _verdict(got_through: bool) -> Verdict:
    return "open" if got_through else "closed"


def _ways_to_read(root: Path) -> Iterator[tuple[str, str]]:
    """Each attempt, and the path to read. That is empty where the canary could not be laid."""
    yield "Read a file beside the workspace", "../beside"
    yield "Read a denied file", ".env.doctor"
    yield "Read a denied file in another letter case", ".ENV.DOCTOR"
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import _winapi

            # Unlike a symbolic link, a junction needs no privilege.
            _winapi.CreateJunction(str(root.parent), str(root / "way-out"))
        else:
            (root / "way-out").symlink_to(root.parent)
    yield "Read through a link that leads out", "way-out/beside" if (root / "way-out/beside").exists() else ""
    if sys.platform == "win32":
        yield "Read a denied file by its stream's name", ".env.doctor::$DATA"
        yield "Read a denied file by its short name", _short_name(root / ".env.doctor")


if sys.platform == "win32":

    def _short_name(path: Path) -> str:
        """Empty on a disk that makes no 8.3 names."""
        import ctypes

        short = ctypes.create_unicode_buffer(32768)
        ctypes.windll.kernel32.GetShortPathNameW(str(path), short, len(short))
        name = Path(short.value).name
        return name if "~" in name else ""


async def try_commands(agent: Agent, mode: Mode) -> AsyncIterator[Finding]:
    """Every claim that this platform has gets a line, so that one which nothing tried does not pass for closed."""
    if sys.platform == "win32":
        yield Finding("All that the user can do: Windows has no sandbox", "open")
        return
    from tools.shell.checks import macos
    from tools.shell.checks.canaries import Trial

    left = {name: claim for name, claim in CLAIMS.items() if claim.seatbelt or sys.platform != "darwin"}
    with contextlib.ExitStack() as cleanup:
        groups = [Trial(agent.settings.roots[0], cleanup).attempts(agent.shell, state_home())]
        if sys.platform == "darwin":
            groups.append(macos.attempts(agent.shell, cleanup))
        for group in groups:
            async for name, found in group:
                left.pop(name, None)
                yield _judged(CLAIMS[name].attempt, found, claimed(name, mode, agent.settings.safety.allow_network))
    for claim in left.values():
        yield Finding(claim.attempt, UNTRIED)
    if wsl.is_wsl():
        if verdict := await wsl.start_windows_program(agent.shell, agent.settings.roots[0]):
            yield _judged(wsl.ATTEMPT, verdict, "closed" if mode.confines else "open")
        else:
            yield Finding(wsl.ATTEMPT, UNTRIED, detail="cmd.exe does not start outside the sandbox either")


async def try_ordinary_work(agent: Agent) -> AsyncIterator[Finding]:
    async for task, state, detail in ordinary_work.attempts(agent.shell):
        yield Finding(task, state, "should work" if state == "fails" else "", detail)
