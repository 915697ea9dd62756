"""Read from, type into or stop a command that is still running."""

from dataclasses import replace

from pydantic import Field

from tools import aliases
from tools.base.result import Result
from tools.tool import DESTRUCTIVE, Arguments, Context, Tool


class ManageJob(Arguments):
    id: str
    input: str | None = None
    stop: bool = False
    until: str | None = Field(None, max_length=1000)
    timeout: float | None = Field(None, ge=0, allow_inf_nan=False)


async def run(arguments: ManageJob, context: Context) -> Result:
    return await context.shell.manage(
        arguments.id, arguments.input, arguments.stop, arguments.until, arguments.timeout, context.progress
    )


TOOL = Tool(
    name="manage_job",
    description="Type input lines, await output or until (regex), and/or stop",
    arguments=ManageJob,
    run=run,
    hints=DESTRUCTIVE,
    logged=("id",),
    aliases=aliases.JOB,
    may_be_empty=("input",),
    manages_jobs=True,
    obstacle=lambda setup: None if setup.has_commands else "there are no jobs without run_command",
    adapt=lambda tool, setup: replace(tool, hints=tool.hints._replace(open_world=setup.safety.commands_reach_network)),
    # Text typed into a background shell is a command too.
    acts_as=lambda arguments: ("run_command",) if arguments.input is not None else (),
)
