"""workspace-tools allow"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from server.agent import answers
from server.cli.options import PATH, agent_name, refuse_inside_sandbox
from server.settings.configuration import recorded_folder
from server.terminal import show
from tools.base.errors import state_errors
from tools.base.grant_kinds import KINDS, STANDING, Choice
from tools.base.grant_store import Grant, GrantStore, own_program, shell_word
from tools.base.wording import cut_at, readable

_KINDS_HELP = "\b\nKINDs:\n" + "\n".join(
    f"  {f'{name} {kind.value}':21}Allow {kind.action.format(kind.value)}" for name, kind in STANDING.items()
)
_TRIED_CHARACTERS = 300
_REQUEST_FIELDS = ("id", "agent", "kind", "value", "tried", "risk", "time")
_GRANT_FIELDS = ("kind", "value", "agent", "everywhere", "time")


@click.command("allow", epilog=_KINDS_HELP)
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("what", metavar="[ID | KIND", required=False)
@click.argument("value", metavar="[VALUE]]", default="")
@click.option("--deny", is_flag=True, help="Say no to the request ID.")
@click.option(
    "--always", "choice", flag_value="always", help="Let the command of request ID run from now on, not once."
)
@click.option("--hour", "choice", flag_value="hour", help="With no sandbox: allow ID, and all commands for an hour.")
@click.option("--revoke", is_flag=True, help="End the grant.")
@click.option("--agent", metavar="NAME", callback=agent_name, help="For this agent only.")
@click.option("--everywhere", is_flag=True, help="For every workspace.")
@click.option("--json", "as_json", is_flag=True, help="List as JSON.")
def command(
    folder: Path,
    what: str | None,
    value: str,
    deny: bool,
    choice: Choice | None,
    revoke: bool,
    agent: str | None,
    everywhere: bool,
    as_json: bool,
) -> None:
    """List DIR's open requests and standing grants, answer the request ID, or grant a KIND ahead of time.

    A relative path starts at DIR. Running servers follow within a second.
    """
    refuse_inside_sandbox("allow")
    store = GrantStore(recorded_folder(folder))
    kind = next((name for name in STANDING if name == what), None)
    if choice and (deny or kind or what is None):
        raise click.UsageError(f"--{choice} goes with a request's ID, and not with --deny.")
    if what is None:
        if deny or revoke or everywhere:
            raise click.UsageError("Name a request's ID, or a KIND.")
        _list(store, agent, as_json)
    elif as_json:
        raise click.UsageError("--json goes with the list: give DIR alone.")
    elif kind:
        if deny:
            raise click.UsageError("--deny answers a request's ID. To end a grant, use --revoke.")
        try:
            value = os.path.expanduser(value) if KINDS[kind].is_path else value
            named = (answers.grant_to_revoke if revoke else answers.named_grant)(store, kind, value, agent, everywhere)
        except ValueError as error:
            raise click.UsageError(f"{error}.") from None
        show(answers.revoke(store, named, "allow") if revoke else answers.grant(store, named, "allow"))
        if not revoke:
            show("\n".join(_remarks(named, store.folder)))
    elif value or not re.fullmatch(r"[0-9a-f]+", what):
        raise click.UsageError(f"{what[:80]!r} is neither a request's ID nor one of {', '.join(STANDING)}.")
    elif revoke or agent or (deny and everywhere):
        raise click.UsageError("A request's ID takes only --deny or --everywhere. --revoke and --agent go with a KIND.")
    else:
        request = answers.find_request(store, what)
        show(answers.answer(store, request, choice or not deny, "allow", everywhere))
        if not deny:
            is_whole = KINDS[request.kind].approves_what_was_tried
            show(f"{request.tried}\n{request.risk}" if is_whole else request.risk)


def _remarks(given: Grant, folder: Path) -> Iterator[str]:
    """Its risk, and why a typed grant may not do what was meant."""
    path = folder / given.value
    if given.kind == "read" and not given.everywhere and path.is_relative_to(folder):
        yield "That changes nothing: commands read the whole workspace, except denied files. For those, grant `use`."
        return
    yield KINDS[given.kind].risk
    if KINDS[given.kind].is_path and not given.everywhere and not os.path.lexists(path):
        yield f"{readable(given.value)} does not exist yet. If that is a typing slip, repeat this with --revoke."


def _list(store: GrantStore, agent: str | None, as_json: bool) -> None:
    with state_errors(store.state):
        requests = [request for request in store.requests() if agent in (None, request.agent)]
        grants = [grant for grant in store.standing() if agent is None or grant.agent in (None, agent)]
    waiting = [request for request in requests if not request.denied]
    denied = [request for request in requests if request.denied]
    if as_json:
        lists = {"requests": _as_json(waiting, _REQUEST_FIELDS), "denied": _as_json(denied, _REQUEST_FIELDS)}
        show(json.dumps(lists | {"grants": _as_json(grants, _GRANT_FIELDS)}))
        return
    allow = f"{own_program()} allow {shell_word(str(store.folder))}"
    lines = ["Waiting for you:" if waiting else "No request is waiting."]
    for request in waiting:
        # A confirmation is about exactly what is shown, so none of it may be left out.
        is_whole = KINDS[request.kind].approves_what_was_tried
        tried = request.tried.split("\n") if is_whole else [f"Tried: {cut_at(request.tried, _TRIED_CHARACTERS)}"]
        lines += [f"  {request.id}  Allow {request.action}, for agent {request.agent}?"]
        lines += [f"            {readable(line)}" for line in (*tried, request.risk)]
    if waiting:
        lines.append(f"Answer with: {allow} ID [--deny]")
    if denied:
        lines += ["", "Denied:", *(f"  {one.id}  {one.action}, for agent {one.agent}" for one in denied)]
    lines += ["", "Allowed:" if grants else "Nothing is granted beyond the settings."]
    lines += [f"  {f'{one.kind} {readable(one.value)}':40}  {answers.scope_of(one)}" for one in grants]
    if grants:
        lines.append(f"End one with: {allow} KIND [VALUE] --revoke")
    show("\n".join(lines))


def _as_json(records: Iterable[object], fields: tuple[str, ...]) -> list[dict[str, object]]:
    return [{name: getattr(record, name) for name in fields} for record in records]
