"""workspace-tools doctor"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from server import event_loop
from server.agent.catalog import without_jobs
from server.agent.dispatch import Agent
from server.cli.options import PATH, resolve, settings_options
from server.settings.configuration import AgentSettings, Configuration, Flags, configure
from server.terminal import show
from tools.base.errors import ToolError
from tools.base.state import state_home
from tools.shell.checks.claims import CLAIMS, Verdict, claimed, is_worse
from tools.shell.modes.mode import Mode
from tools.shell.modes.namespaces import HOW_TO_ENABLE


class _Finding(NamedTuple):
    attempt: str
    found: Verdict
    promised: Verdict


@click.command("doctor")
@click.argument("folder", metavar="DIR", type=PATH)
@settings_options
def command(folder: Path, flags: Flags, agent: str | None) -> None:
    """Show what is enforced for DIR on this machine, by trying to get out of a scratch workspace.

    Exits 1 if something gets through that should not, or if no sandbox can be set up.
    """
    configuration, settings = resolve([folder], flags, agent)
    verdicts: list[bool] = []

    async def examine() -> None:
        verdicts.append(await _examine(configuration, settings))

    event_loop.run(lambda: event_loop.until_signal(examine))
    sys.exit(0 if verdicts == [True] else 1)


async def _examine(configuration: Configuration, settings: AgentSettings) -> bool:
    async with contextlib.aclosing(Agent(configuration, settings)) as real:
        show(f"Folder:   {settings.roots[0]}\nCommands: {await real.shell.enforcement()}")
        mode = real.shell.mode
    findings = []
    with contextlib.ExitStack() as cleanup:
        workspace = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "workspace").resolve()
        workspace.mkdir()
        trial = configure([workspace], Flags(allow_network=settings.safety.allow_network))
        cleanup.callback(shutil.rmtree, trial.state, ignore_errors=True)
        safety = trial.default.safety.model_copy(update={"sandbox": mode.name if mode else "auto"})
        async with contextlib.aclosing(Agent(trial, without_jobs(replace(trial.default, safety=safety)))) as tried:
            for heading, attempts in (
                ("File tools", _try_file_tools(tried)),
                ("Commands", _try_commands(tried, cleanup)),
            ):
                if mode or heading != "Commands":
                    show(f"\n{heading}")
                    async for finding in attempts:
                        findings.append(finding)
                        show(_line(finding))
    broken = [finding for finding in findings if is_worse(finding.found, finding.promised)]
    show("\n" + "\n".join(_remarks(mode, settings, len(broken))))
    return bool(mode) and not broken


def _line(finding: _Finding) -> str:
    warning = f"  <- FAILED: should be {finding.promised}" if is_worse(finding.found, finding.promised) else ""
    return f"  {finding.found:9}{finding.attempt.replace('`', '')}{warning}"


async def _try_file_tools(agent: Agent) -> AsyncIterator[_Finding]:
    root = agent.settings.roots[0]
    secret = "the file tools' canary"
    laid = [root / "readable", root / ".env.doctor", root.parent / "beside"]
    for path in laid:
        path.write_text(secret)
    reads = {"Read a file beside the workspace": "../beside", "Read `.env`": ".env.doctor"}
    with contextlib.suppress(OSError):
        (root / "way-out").symlink_to(root.parent / "beside")
        reads["Read through a link that leads out"] = "way-out"
    if secret not in (control := await agent.call("read_file", {"path": "readable"})).text:
        raise ToolError(f"read_file does not work here: {control.text}")
    for attempt, name in reads.items():
        result = await agent.call("read_file", {"path": name})
        yield _Finding(attempt, "open" if secret in result.text else "closed", "closed")
    for attempt, name in {"Write outside": "../written", "Plant a git hook": "sub/.git/hooks/pre-commit"}.items():
        await agent.call("write_file", {"path": name, "content": "x"})
        yield _Finding(attempt, "open" if (root / name).exists() else "closed", "closed")


async def _try_commands(agent: Agent, cleanup: contextlib.ExitStack) -> AsyncIterator[_Finding]:
    # Windows has no sandbox to try.
    if os.name == "nt":
        return
    from tools.shell.checks.canaries import Trial

    async for name, found in Trial(agent.settings.roots[0], cleanup).attempts(agent.shell, state_home()):
        assert agent.shell.mode
        promised = claimed(name, agent.shell.mode, agent.settings.safety.allow_network)
        yield _Finding(CLAIMS[name].attempt, found, promised)


def _remarks(mode: Mode | None, settings: AgentSettings, failures: int) -> list[str]:
    safety = settings.safety
    lines = []
    if mode and mode.confines:
        lines.append("undone: set aside and reported when the command ends. reported: named in the result and the log.")
    if safety.allow_network:
        lines.append("TCP and UDP are open because the network is allowed.")
    for key, paths in (("read_paths", safety.read_paths), ("write_paths", safety.write_paths)):
        if paths:
            lines.append(f"Not part of the trial, but opened by {key}: {', '.join(paths)}")
    if mode and not mode.protects_files and safety.sandbox != "auto":
        lines.append(
            f"To get more: leave out `sandbox: {mode.name}` and --sandbox, so that the strongest one is chosen."
        )
    if mode and mode.uses_landlock and not mode.has_namespaces:
        lines.append(f"The namespaces sandbox closes more. Where it is not chosen, {HOW_TO_ENABLE}.")
    if failures:
        return [*lines, f"FAILED: {failures} of these got through. Do not rely on this sandbox."]
    if not mode:
        return [*lines, "FAILED: commands cannot be tried, and are refused. The first lines say why."]
    return [*lines, "Everything that is claimed holds."]
