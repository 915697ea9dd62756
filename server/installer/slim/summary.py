"""What a plan would save, for a person to read."""

from server.installer.slim.choosing import Choice
from server.installer.slim.moving import Plan
from token_budget import ASSUMPTIONS
from tools.base.wording import counted, readable

# These keep their switches for single tools in a database of their own.
HIDDEN_SWITCHES = ("claude-desktop", "cursor", "vscode")


def summary(plan: Plan) -> list[str]:
    client, choice = plan.client, plan.choice
    costs = {cost.name: cost for cost in choice.direct.servers} if choice else {}
    width = max((len(readable(one.name)) for one in (*plan.candidates, *plan.moved)), default=0)
    lines = [f"Already behind the gateway: {readable(', '.join(plan.behind))}"] if plan.behind else []
    if plan.moving:
        lines.append("To go behind the gateway:")
    for one in sorted(plan.moving, key=lambda one: -costs[one.name].tokens):
        cost, note = costs[one.name], f"; {counted(len(one.denied), 'denied tool')} hidden" if one.denied else ""
        lines.append(
            f"  {readable(one.name):{width}}  {cost.tokens:7,} tokens  {counted(len(cost.tools), 'tool')}{note}"
        )
    if pinning := [one for one in (*plan.moved, *plan.moving) if one.new_pins]:
        lines.append("To be pinned, since you call them often:")
        lines += [f"  {readable(one.name):{width}}  {readable(', '.join(one.new_pins))}" for one in pinning]
    if staying := [one for one in plan.candidates if one.reason]:
        lines += ["Left alone:", *(f"  {readable(one.name):{width}}  {readable(str(one.reason))}" for one in staying)]
    if not (choice and plan.changes_anything):
        return [*lines, f"There is nothing more to slim in {plan.path}."]
    lines += _prices(choice)
    lines.append(
        "The client will ask about read_tool, call_tool and each pinned tool. Do not approve call_tool for good."
    )
    if client.name in HIDDEN_SWITCHES and plan.moving:
        lines.append(
            f"Switches that you set in {client.title}'s own window cannot be read from here. If you turned a tool "
            f"off there, list it under `hide` in its entry in {plan.store.file}."
        )
    return lines


def _prices(choice: Choice) -> list[str]:
    before, after, direct = choice.before, choice.after, choice.direct
    how = "estimated" if direct.estimate else "counted"
    lines = [
        f"\nBefore: {before.tokens:,} tokens in every request. After: {after.tokens:,}, {how} for {direct.model.name}."
    ]
    if after.cost < before.cost:
        lines.append(f"With caching and extra turns, these tools then cost {1 - after.cost / before.cost:.0%} less.")
    else:
        room = "That frees room in the context, but in money it" if after.tokens < before.tokens else "This"
        lines.append(
            f"{room} costs more than it saves: cached definitions are cheap, and finding a tool takes an extra turn. "
            f"For each task, these tools then cost as much as {after.cost:,.0f} uncached tokens, against "
            f"{before.cost:,.0f} now."
        )
    return [*lines, *map(readable, choice.usage.notes), ASSUMPTIONS]
