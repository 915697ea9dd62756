"""Run a shell command inside the sandbox."""

from pydantic import Field

from tools.tool import Arguments, Context, Hints, Result, Tool


class RunCommand(Arguments):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, le=30 * 24 * 3600, allow_inf_nan=False)
    background: bool = False


async def run(arguments: RunCommand, context: Context) -> Result:
    return await context.shell.run(arguments.command, arguments.timeout, arguments.background, context.progress)


async def preview(arguments: RunCommand, context: Context) -> Result:
    await context.shell.check(arguments.command, arguments.background)
    limit = f" for up to {arguments.timeout:g} s" if arguments.timeout else ""
    return Result(f"Run{' in the background' * arguments.background}{limit}:\n{arguments.command}")


TOOL = Tool(
    name="run_command",
    description="Run bash in the workspace, in a new shell each time. timeout: seconds, default 30.",
    arguments=RunCommand,
    run=run,
    # Whether a command can reach the world depends on settings that a hint cannot follow.
    hints=Hints(read_only=False, destructive=True, idempotent=False, open_world=True),
    preview=preview,
)
