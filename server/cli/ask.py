"""workspace-tools ask"""

import contextlib
import functools
import io
import sys
from collections.abc import Callable
from pathlib import Path

import click

from server.agent.catalog import without_jobs
from server.agent.dispatch import Agent
from server.assistant.conversation import Conversation
from server.assistant.keywords import do_by_keywords
from server.assistant.model import Model, api_for
from server.assistant.session import open_session
from server.cli.options import PATH, require_stdin, resolve, settings_options, warn
from server.settings.configuration import Flags
from tools.base.errors import SetupError
from tools.base.wording import sendable

_FAREWELLS = ("exit", "quit", "退出")


@click.command("ask")
@click.argument("folder", metavar="[DIR", type=PATH, default=".")
@click.argument("words", metavar="[TASK]]", nargs=-1)
@click.option("--model", "model_name", metavar="NAME", help="The model; with none, tasks are known by keywords.")
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible endpoint, such as http://127.0.0.1:11434/v1.")
@click.option("--max-steps", type=click.IntRange(min=1), metavar="N", help="The most model turns for one task.")
@click.option("--shell", is_flag=True, help="Send no tool definitions; the model answers with shell commands.")
@settings_options
def command(
    folder: Path,
    words: tuple[str, ...],
    model_name: str | None,
    base_url: str | None,
    max_steps: int | None,
    shell: bool,
    flags: Flags,
    agent: str | None,
) -> None:
    """Do TASK in DIR, by default the current folder. With no TASK, prompt for tasks until `exit`."""
    if not words:
        require_stdin("Give TASK as an argument.")
    configuration, settings = resolve([folder], flags, agent)
    model_name = model_name or settings.model
    if not model_name and (shell or base_url):
        raise click.UsageError("--shell and --base-url need a model: pass --model, or set agent.model.")
    served = Agent(configuration, without_jobs(settings) if shell else settings)
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(open_session(served))
        if shell and not served.catalog.setup.has_commands:
            raise SetupError("--shell needs run_command, which is not among this agent's tools.")
        if not shell:
            warn(*served.catalog.left_out)
        do: Callable[[str], bool] = functools.partial(do_by_keywords, session)
        if model_name:
            model = Model(model_name, api_for(model_name, base_url or settings.base_url))
            stack.callback(model.close)
            do = Conversation(session, model, max_steps or settings.max_steps, shell).do
        if not words:
            _prompt_loop(do)
        elif not do(sendable(" ".join(words))):
            sys.exit(1)


def _prompt_loop(do: Callable[[str], bool]) -> None:
    interactive = sys.stdin.isatty()
    if not interactive and isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  Gives input() editing and history.
        warn(f"Type a task. To leave: {', '.join(_FAREWELLS)}.")
    while True:
        try:
            task = sendable(input("> " if interactive else "")).strip()
        except EOFError:
            return
        except UnicodeDecodeError:
            raise SetupError(f"The input is not {sys.stdin.encoding.removesuffix('-sig')} text.") from None
        if task.lower() in _FAREWELLS:
            return
        try:
            if task:
                do(task)
        except KeyboardInterrupt:
            if not interactive:
                raise
            warn("\nInterrupted.")
