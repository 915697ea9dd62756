"""What a plan would save, for a person to read."""

from dataclasses import replace
from pathlib import Path

from server.gateway.definitions import gateway_tools
from server.installer.slim.moving import Plan
from token_budget import DEFAULT_MODEL, Meter, Server, parse_server
from token_budget.client_configs import deferral_of
from tools.base.wording import counted, readable

# These keep their switches for single tools in a database of their own.
HIDDEN_SWITCHES = ("claude-desktop", "cursor", "vscode")


def summary(plan: Plan) -> list[str]:
    client, meter = plan.client, Meter(plan.client.model or DEFAULT_MODEL)
    moving = [_server(plan, one.name, one.offered, one.catalog.instructions) for one in plan.moving]
    costs = meter.servers(moving)
    hidden = {one.name: len(one.denied) for one in plan.moving}
    width = max((len(readable(one.name)) for one in plan.candidates), default=0)
    lines = [f"Already behind the gateway: {readable(', '.join(plan.behind))}"] if plan.behind else []
    if moving:
        lines.append("To go behind the gateway:")
    for cost in costs.servers:
        note = f"; {counted(hidden[cost.name], 'denied tool')} hidden" if hidden[cost.name] else ""
        lines.append(
            f"  {readable(cost.name):{width}}  {cost.tokens:7,} tokens  {counted(len(cost.tools), 'tool')}{note}"
        )
    if staying := [one for one in plan.candidates if one.reason]:
        lines += ["Left alone:", *(f"  {readable(one.name):{width}}  {readable(str(one.reason))}" for one in staying)]
    if not moving:
        return [*lines, f"{plan.path} has no other server to slim."]

    def gateway_cost(names: list[str]) -> int:
        return meter.servers([_server(plan, plan.gateway, gateway_tools(names), "")]).tokens if names else 0

    before, after = costs.tokens + gateway_cost(list(plan.behind)), gateway_cost(list(plan.entries))
    how = "estimated" if costs.estimate else "counted"
    lines.append(f"\nBefore: {before:,} tokens in every request. After: {after:,}, {how} for {meter.model.name}.")
    if after >= before:
        lines.append("These servers are so small that the gateway saves nothing.")
    deferral = deferral_of(client, Path.cwd())
    if (deferred := meter.servers(replace(server, deferral=deferral) for server in moving).tokens) < costs.tokens:
        lines.append(
            f"{client.title} defers tools by itself where the model allows it. Then their names and instructions "
            f"cost about {deferred:,} tokens, not {costs.tokens:,}, so there is little or nothing to gain."
        )
    lines.append("The client will ask about read_tool and call_tool, not single tools. Always allow only read_tool.")
    if client.name in HIDDEN_SWITCHES:
        lines.append(
            f"Switches that you set in {client.title}'s own window cannot be read from here. If you turned a tool "
            f"off there, list it under `hide` in its entry in {plan.store.file}."
        )
    return lines


def _server(plan: Plan, name: str, tools: list[dict[str, object]], instructions: str) -> Server:
    server = parse_server(name, {"tools": tools, "instructions": instructions})
    return replace(server, prefix=plan.client.tool_prefix(name))
