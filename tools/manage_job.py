"""Read from, type into or stop a command that is still running."""

from tools.tool import Arguments, Context, Hints, Result, Tool


class ManageJob(Arguments):
    id: str
    input: str | None = None
    stop: bool = False


async def run(arguments: ManageJob, context: Context) -> Result:
    return await context.shell.manage(arguments.id, arguments.input, arguments.stop)


TOOL = Tool(
    name="manage_job",
    description="Get a job's new output, send it a line, or stop it.",
    arguments=ManageJob,
    run=run,
    hints=Hints(read_only=False, destructive=True, idempotent=False, open_world=True),
)
