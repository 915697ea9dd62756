"""workspace-tools doctor"""

import asyncio
import contextlib
import functools
import os
import sys
import textwrap
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import click

from server import event_loop
from server.agent.dispatch import Agent
from server.cli.doctor import env_files, trials
from server.cli.doctor.report import anonymous, machine_facts
from server.cli.doctor.trials import Finding
from server.cli.options import PATH, resolve, settings_options
from server.settings.configuration import AgentSettings, Configuration, Flags
from server.terminal import show
from tools.base.errors import ToolError, cause_of
from tools.base.safety import Safety
from tools.shell.modes.mode import Mode
from tools.shell.modes.namespaces import IN_DOCKER, ON_UBUNTU
from tools.workspace.undo import usage

Say = Callable[[str], None]


@click.command("doctor")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--report", is_flag=True, help="Print one block for a bug report, without your paths or secrets.")
@settings_options
def command(folder: Path, report: bool, flags: Flags, agent: str | None) -> None:
    """Show what is enforced for DIR on this machine, by trying to get out of a scratch workspace and to work in one.

    Exits 1 if something gets through that should not, if ordinary work fails, or if no sandbox can be set up.
    """
    configuration, settings = resolve([folder], flags, agent)
    lines: list[str] = []
    examine = functools.partial(_examine, configuration, settings, lines.append if report else show, report)
    holds = event_loop.run(lambda: event_loop.until_signal(examine))
    if report:
        text = anonymous("\n".join([*machine_facts(settings.safety), *lines]), settings)
        show(f"````text\n{text}\n````")
    sys.exit(0 if holds else 1)


async def _examine(configuration: Configuration, settings: AgentSettings, say: Say, is_public: bool) -> bool:
    root = settings.roots[0]
    say(f"Folder:   {root}\nState:    {configuration.state}")
    try:
        os.scandir(root).close()
    except OSError as error:
        say(f"FAILED: the folder cannot be read, as {cause_of(error)}.")
        return False
    async with contextlib.aclosing(Agent(configuration, settings)) as real:
        say(f"Commands: {await real.shell.enforcement()}")
        mode, safety = real.shell.mode, real.grants.effective()
        left_open = await asyncio.to_thread(env_files.find, real.workspace)
    history = usage.describe(configuration.state, root, configuration.history_bytes, names=not is_public)
    say("\nHistory\n" + textwrap.indent("\n".join(history), "  "))
    sections: dict[str, Callable[[Agent], AsyncIterator[Finding]]] = {"File tools": trials.try_file_tools}
    if mode:
        sections["Commands"] = functools.partial(trials.try_commands, mode=mode)
        sections["Ordinary work"] = trials.try_ordinary_work
    findings = []
    for heading, attempts in sections.items():
        say(f"\n{heading}")
        async with trials.scratch_agent(mode, safety.allow_network) as agent:
            async for finding in _until_error(attempts(agent)):
                findings.append(finding)
                say(_line(finding))
    if lines := list(left_open.lines(is_public)):
        say("\n".join(["\nYour env files", *lines]))
    conclusion = _conclusion(mode, findings) + left_open.caveat(is_public)
    say("\n" + "\n".join([*_remarks(mode, safety, is_public), conclusion]))
    return bool(mode) and not any(finding.failure for finding in findings)


async def _until_error(findings: AsyncIterator[Finding]) -> AsyncIterator[Finding]:
    """A trial that cannot go on is a finding too, and what a bug report most needs."""
    try:
        async for finding in findings:
            yield finding
    except (ToolError, OSError) as error:
        yield Finding("The rest of this part", "fails", "it could not be tried", str(error))


def _line(finding: Finding) -> str:
    warning = f"  <- FAILED: {finding.failure}" if finding.failure else ""
    detail = "\n" + textwrap.indent(finding.detail[:600], " " * 13) if finding.detail else ""
    return f"  {finding.state:9}{finding.attempt.replace('`', '')}{warning}{detail}"


def _remarks(mode: Mode | None, safety: Safety, is_public: bool) -> Iterator[str]:
    if mode and mode.confines:
        yield "undone: taken back and reported within a moment. reported: named in the result and the log."
    if safety.allow_network:
        yield "TCP and UDP are open because the network is allowed."
    for key in ("read_paths", "write_paths", "use_paths", "allow_hosts"):
        if values := getattr(safety, key):
            yield f"Not part of the trial, but opened by {key}: {len(values) if is_public else ', '.join(values)}"
    if mode and not mode.protects_files and safety.sandbox != "auto" and sys.platform != "win32":
        yield f"To get more: leave out `sandbox: {mode.name}` and --sandbox, so that the strongest one is chosen."
    if mode and mode.uses_landlock and not mode.has_namespaces:
        yield f"For the stronger namespaces sandbox on Ubuntu, run: {ON_UBUNTU}"
        yield f"In Docker, start the container with: {IN_DOCKER}"


def _conclusion(mode: Mode | None, findings: list[Finding]) -> str:
    failures = [finding for finding in findings if finding.failure]
    if leaks := [finding for finding in failures if finding.state != "fails"]:
        return f"FAILED: {len(leaks)} of these got through. Do not rely on this sandbox."
    if failures:
        return f"FAILED: {len(failures)} of these did not work. Please report it, with the output of `doctor --report`."
    if not mode:
        return "FAILED: commands cannot be tried in a sandbox. The first lines say why."
    if untried := sum(finding.state == trials.UNTRIED for finding in findings):
        return f"Everything that was tried holds. {untried} of these could not be tried here."
    return "Everything that is claimed holds."
