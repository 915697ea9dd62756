"""Run a shell command inside the sandbox, or with the user's approval outside it."""

import sys
from dataclasses import replace

from pydantic import Field

from tools import aliases
from tools.base.result import Result
from tools.tool import DESTRUCTIVE, Arguments, Context, Setup, Tool


class RunCommand(Arguments):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, le=30 * 24 * 3600, allow_inf_nan=False)
    background: bool = False
    input: str = ""
    cwd: str = ""
    unsandboxed: bool = False


async def run(arguments: RunCommand, context: Context) -> Result:
    return await context.shell.run(
        arguments.command,
        arguments.timeout,
        arguments.background,
        context.progress,
        arguments.cwd,
        arguments.input,
        arguments.unsandboxed,
        context.called_at,
    )


async def preview(arguments: RunCommand, context: Context) -> Result:
    await context.shell.check(arguments.command, arguments.background, arguments.input)
    limit = f" for up to {arguments.timeout:g} s" if arguments.timeout else ""
    where = " in the background" if arguments.background else ""
    where += " outside the sandbox" if arguments.unsandboxed else ""
    folder = f" in {arguments.cwd!r}" if arguments.cwd else ""
    typed = f"\nand type into it:\n{arguments.input}" if arguments.input else ""
    return Result(f"Run{folder}{where}{limit}:\n{arguments.command}{typed}")


def adapt(tool: Tool[RunCommand], setup: Setup) -> Tool[RunCommand]:
    online = setup.safety.commands_reach_network
    said = [tool.description]
    if sys.platform == "win32":
        from tools.shell.backends import shell_name

        online, said = True, [tool.description.replace("bash", shell_name(setup.roots), 1)]
    if setup.has_jobs:
        said.append("input: lines for prompts.")
    if not online:
        said.append("Internet needs a grant")
    return replace(
        tool,
        description=" ".join(said),
        hints=tool.hints._replace(open_world=online),
        hidden=() if setup.has_jobs else ("background", "input"),
    )


TOOL = Tool(
    name="run_command",
    description="Run bash in a new shell. timeout: seconds.",
    arguments=RunCommand,
    run=run,
    hints=DESTRUCTIVE,
    preview=preview,
    logged=("command", "cwd", "unsandboxed"),
    unlisted=("cwd", "unsandboxed"),
    aliases=aliases.RUN,
    runs_commands=True,
    adapt=adapt,
)
