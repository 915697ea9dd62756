"""What the user can do about requests and grants. The client, a dialog, the page and `allow` all come here."""

import sys
from pathlib import Path

from server.agent.audit import for_log, log_user_action
from server.agent.standing_rights import settings_that_allow
from tools.base.errors import ToolError, state_errors
from tools.base.grant_kinds import KINDS, Choice, KindName, action_of, covers, normal_value, real_path
from tools.base.grant_store import Grant, GrantStore, Request, one_run, own_program, shell_word
from tools.base.state import state_home
from tools.base.wording import counted, is_within, readable


def find_request(store: GrantStore, request_id: str) -> Request:
    with state_errors(store.state):
        found = [request for request in store.requests() if request.id == request_id]
    if not found:
        raise ToolError(f"There is no request {request_id[:80]!r} for {store.folder}. It may have been answered.")
    return found[0]


def answer(store: GrantStore, request: Request, allowed: bool | Choice, via: str, everywhere: bool = False) -> str:
    """An approval holds for the agent that asked; with `everywhere`, for every agent in every workspace."""
    if allowed:
        choice = request.choices[0] if allowed is True else allowed
        if choice not in request.choices:
            raise ToolError(f"This request cannot be allowed with `{choice}`, only with: {', '.join(request.choices)}.")
        if everywhere and choice != "always":
            raise ToolError("This answer lapses, so it cannot hold everywhere.")
        if choice == "hour":
            if request.denied:
                answer(store, request, "once", via)
            return grant(store, Grant("commands", "", request.agent), via)
        if choice == "once" and request.kind == "unsandboxed":
            with state_errors(store.state):
                store.grant(one_run(request.value, request.agent))
            _log(store, "allow", Grant(request.kind, request.value, request.agent), via, only="once")
            return f"Allowed {request.action} once, for agent {request.agent}."
        return grant(store, Grant(request.kind, request.value, None if everywhere else request.agent, everywhere), via)
    with state_errors(store.state):
        store.deny(request)
    log_user_action(store.state, "deny", kind=request.kind, value=for_log(request.value), of=request.agent, via=via)
    denied = Grant(request.kind, request.value, request.agent)
    with state_errors(store.state):
        # A protected file needs an answer of its own, even inside a place that is allowed.
        still = [] if request.kind == "write" else _still_allowed(store, denied)
    return "\n".join([f"Did not allow {request.action}, for agent {request.agent}.", *still])


def named_grant(store: GrantStore, kind: KindName, value: str, agent: str | None, everywhere: bool) -> Grant:
    """A grant as the user typed it. Raises ValueError."""
    whole_path = everywhere and KINDS[kind].is_path and Path(value).is_absolute()
    stored = normal_value(kind, value, store.folder)
    # Everywhere, a relative path means that file in each workspace, which a whole path must not turn into.
    return Grant(kind, str(store.folder / stored) if whole_path else stored, agent, everywhere)


def grant_to_revoke(store: GrantStore, kind: KindName, value: str, agent: str | None, everywhere: bool) -> Grant:
    """As `named_grant`, but a listed value stands for itself: an agent may have put a link at that path since."""
    with state_errors(store.state):
        is_listed = any((one.kind, one.value) == (kind, value) for one in store.standing())
    if is_listed:
        return Grant(kind, value, agent, everywhere)
    return named_grant(store, kind, value, agent, everywhere)


def grant(store: GrantStore, given: Grant, via: str) -> str:
    if KINDS[given.kind].is_path and is_within(
        real_path(given.kind, str(store.folder / given.value)), str(state_home())
    ):
        raise ToolError("No grant opens the state folder, where keys and grants are kept.")
    if sys.platform != "win32" and given.kind in ("restore", "write"):
        from tools.shell.guard import held

        if given.kind == "restore":
            held.put_back(store.state, given.value)
        elif not given.everywhere:
            held.rename_back(store.state, str(store.folder / given.value))
    with state_errors(store.state):
        store.grant(given)
    _log(store, "allow", given, via)
    return f"Allowed {describe(given)}."


def revoke(store: GrantStore, named: Grant, via: str, exactly: bool = False) -> str:
    """With no agent named, it ends that grant for each agent that has it, unless `exactly` is set."""
    with state_errors(store.state):
        ended = [
            one
            for one in store.grants()
            if (one.kind, one.value, one.everywhere) == (named.kind, named.value, named.everywhere)
            and (one.agent == named.agent or (named.agent is None and not exactly))
            and store.revoke(one)
        ]
        lines = []
        for one in ended:
            start = "Revoked one grant" if _still_allowed(store, one, only_its_agent=True) else "No longer allowed"
            lines.append(f"{start}: {describe(one)}.")
        lines += _still_allowed(store, named)
    for one in ended:
        _log(store, "revoke", one, via)
    if not ended:
        raise ToolError(" ".join([f"There is no grant for {describe(named)}, so nothing was revoked.", *lines]))
    return "\n".join(lines)


def dismiss(store: GrantStore, agent: str) -> list[str]:
    """For an agent whose last key was revoked. A yes to what it asked for would go to whoever gets its next key."""
    with state_errors(store.state):
        # A `restore` request is the server's own question about a file that it set aside.
        waiting = [one for one in store.requests() if one.agent == agent and not one.denied and one.kind != "restore"]
        for request in waiting:
            store.withdraw(request)
        kept = sum(one.agent == agent for one in store.standing())
    lines = [f"Dropped its {counted(len(waiting), 'open request')}."] if waiting else []
    if kept:
        listing = f"{own_program()} allow {shell_word(str(store.folder))} --agent {readable(agent)}"
        lines.append(f"It keeps {counted(kept, 'grant')}, which a new key would have too. See: {listing}")
    return lines


def _still_allowed(store: GrantStore, gone: Grant, only_its_agent: bool = False) -> list[str]:
    """A sentence for each setting and each other grant that covers what was revoked or denied."""
    lines = [
        f"The settings of agent {agent} still allow it, through `{key}`."
        for agent, key in settings_that_allow(store, gone)
    ]
    for other in store.grants():
        is_same = other.value == gone.value and not only_its_agent
        concerns = is_same or other.agent in (None, gone.agent)
        if other.kind == gone.kind and concerns and covers(gone.kind, other.value, gone.value, store.folder):
            lines.append(f"Still allowed: {describe(other)}.")
    return lines


def describe(given: Grant) -> str:
    return f"{action_of(given.kind, given.value)}, {scope_of(given)}"


def scope_of(given: Grant) -> str:
    who = f"agent {given.agent}" if given.agent else "every agent"
    return f"for {who} in every workspace" if given.everywhere else f"for {who}"


def _log(store: GrantStore, what: str, given: Grant, via: str, **more: str) -> None:
    scope = {"of": given.agent or "", "where": "everywhere" if given.everywhere else ""}
    log_user_action(store.state, what, kind=given.kind, value=for_log(given.value), **scope, **more, via=via)
