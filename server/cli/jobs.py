"""workspace-tools jobs"""

import json
import time
from datetime import timedelta
from pathlib import Path

import click

from server.agent.running import running_commands, stop_command
from server.cli.options import PATH, refuse_inside_sandbox, warn
from server.settings.configuration import recorded_folder
from server.terminal import show
from tools.base.state import state_folder
from tools.base.wording import readable


@click.command("jobs")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--stop", metavar="ID", help="Stop this command, and wait until it has ended.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object on each line, with the latest output.")
def command(folder: Path, stop: str | None, as_json: bool) -> None:
    """Show the commands and jobs that run now, in any server of DIR."""
    refuse_inside_sandbox("jobs")
    root = recorded_folder(folder)
    state = state_folder(root)
    if stop is not None:
        stopped = stop_command(state, stop)
        show(f"Stopped agent {stopped.agent}'s command: {readable(stopped.command)}")
        return
    everything = running_commands(state)
    if not everything:
        warn(f"Nothing is running in {readable(str(root))}.")
    for running in everything:
        age = timedelta(seconds=max(0, round(time.time() - running.started_at)))
        about = [f"job {running.job}" if running.job else "call", *(f":{port}" for port in running.ports)]
        about += ["(its server does not answer)"] * running.is_stalled
        line = f"{running.id}  {running.agent:10}  {age}  {' '.join(about):12}  $ {readable(running.command)}"
        show(json.dumps(running._asdict()) if as_json else line)
