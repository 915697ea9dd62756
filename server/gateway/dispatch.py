"""What the gateway's tools do."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import mcp_types as types
from mcp import Client, MCPError

from server.gateway.arguments import problems, undeclared
from server.gateway.catalog import Definition
from server.gateway.downstream import Call
from server.gateway.fleet import Fleet, full_name
from server.gateway.resources import Resources
from server.gateway.results import Results, ToolResult, characters_in, text_result
from server.gateway.signatures import definition, signature, signatures
from server.gateway.upstream import Upstream
from token_budget.gateway import CallLog, gateway_tools, is_read_only, pinned_tool, published_name
from token_budget.text import shorten
from tools.base.errors import ToolError

_BEST = 5


class Dispatcher:
    def __init__(self, fleet: Fleet, resources: Resources, log: CallLog) -> None:
        self._fleet, self._resources, self._log = fleet, resources, log
        self._own = {tool["name"]: tool for tool in gateway_tools({})}
        # The tools whose whole definition the model has asked for.
        self._defined: set[str] = set()
        self._results = Results()
        # The instructions that the model has been given, by server. A pinned tool is called with no search before it.
        self._given = {
            server.name: server.catalog.instructions for server in fleet.servers.values() if server.config.pin
        }
        self.instructions = "\n\n".join(_instructions(name, text) for name, text in self._given.items() if text)

    async def published(self) -> list[Definition]:
        servers = self._fleet.servers.values()
        await self._fleet.discover((one for one in servers if one.config.pin or not one.is_known), is_listing=True)
        unpinned = {
            one.name: [tool for name, tool in one.tools.items() if not one.config.pins(name)] for one in servers
        }
        pinned = [pinned_tool(server.name, server.tools[tool]) for server, tool in self._pinned().values()]
        return [*gateway_tools(unpinned), *pinned]

    async def call(self, call: Call, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            if name in self._own:
                result = await self._call_own(call, name, arguments)
            else:
                await self._fleet.discover(server for server in self._fleet.servers.values() if server.config.pin)
                if name not in (pinned := self._pinned()):
                    raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {name}. Use find_tools, then call_tool.")
                result = await self._forward(call, *pinned[name], arguments, read_only=False)
        except ToolError as error:
            result = self._results.fit(text_result(str(error), failed=True))
        # The gateway's own tools are logged with no server's name.
        server, tool = "", name
        if call.server and call.tool is not None:
            server = call.server
            tool = call.tool if call.tool in self._fleet.servers[server].tools else "(unknown)"
        self._log.add(server, tool, failed=bool(result.get("isError")), characters=characters_in(result))
        return result

    async def _call_own(self, call: Call, name: str, given: dict[str, Any]) -> ToolResult:
        arguments = _checked(self._own[name], given)
        if name == "find_tools":
            return await self._find(call, arguments.get("query", "").strip(), arguments.get("server"))
        if name == "read_result":
            place = arguments["id"], arguments.get("offset", 0)
            text = arguments.get("text")
            return self._results.search(*place, text) if text else self._results.page(*place)
        located = self._fleet.locate(arguments["name"], lambda server, tool: tool in server.tools)
        if not located:
            raise self._unknown(arguments["name"])
        return await self._forward(call, *located, arguments.get("arguments", {}), read_only=name == "read_tool")

    async def _find(self, call: Call, query: str, server_name: str | None) -> ToolResult:
        servers = list(self._fleet.servers.values())
        if server_name:
            servers = [self._server(server_name)]
            call.server = servers[0].name
            await servers[0].discover()
        else:
            await self._fleet.discover()
        for server in servers:
            await server.catch_up()
        missing = "\n".join(
            f"[{server.name} is not available: {server.failure or 'it is still starting'}.]"
            for server in servers
            if not server.is_known
        )
        if server_name and missing:
            raise ToolError(missing.strip("[]"))
        if query:
            return self._search(query, servers, missing)
        if not server_name:
            counts = "\n".join(f"{server.name}: {len(server.tools)} tools" for server in servers if server.is_known)
            return text_result(counts or "No server is available.", missing)
        self._given.pop(servers[0].name, None)
        names = "\n".join(full_name(servers[0], name) for name in servers[0].tools)
        return self._results.fit(text_result(names or "It has no tools."), *self._introduce(servers))

    def _search(self, query: str, servers: list[Upstream], missing: str) -> ToolResult:
        owners = {full_name(server, name): (server, name) for server in servers for name in server.tools}
        tools = self._fleet.tools()
        same_name = [name for name, (_, own_name) in owners.items() if own_name == query]
        # A plain word such as "search" is a keyword, even if some tool has it for its name.
        is_exact = len(same_name) == 1 and (len(servers) == 1 or not query.isalpha() or not query.islower())
        if query in owners or is_exact:
            found = [query] if query in owners else same_name
            text = definition(found[0], tools[found[0]])
            self._defined.add(found[0])
        else:
            ranked = dict.fromkeys([*same_name, *self._fleet.search(query)])
            found = [name for name in ranked if name in owners][:_BEST]
            text = signatures({name: tools[name] for name in found}) if found else _NO_MATCH
        return text_result(text, *self._introduce(owners[name][0] for name in found), missing)

    async def _forward(
        self, call: Call, server: Upstream, name: str, arguments: dict[str, Any], *, read_only: bool
    ) -> ToolResult:
        shown = full_name(server, name)
        if name not in server.tools and not server.config.offers(name):
            raise self._unknown(shown)

        async def send(client: Client) -> types.CallToolResult:
            # Judged by what the running server says now, never by the remembered catalog.
            if (tool := server.tools.get(name)) is None:
                raise self._unknown(shown)
            if read_only and not is_read_only(tool):
                raise ToolError(f"{shown} is not marked read-only, so it was not called. Use call_tool.")
            wrong = problems(tool["inputSchema"], arguments)
            # Most servers ignore an argument that they do not know, so a guess such as `dry_run` for `dryRun` would
            # silently do something else.
            if not (wrong or server.config.pins(name) or shown in self._defined):
                wrong = [
                    f"it lists no {shorten(key, 80)} (to send that anyway, first call find_tools with query={shown})"
                    for key in undeclared(tool["inputSchema"], arguments)[:5]
                ]
            if wrong:
                raise ToolError(f"Wrong arguments, so nothing ran: {'; '.join(wrong)}\n{signature(shown, tool)}")
            return await client.call_tool(name, arguments, progress_callback=call.progress)

        call.server, call.tool = server.name, name
        try:
            result = (await server.request(send)).model_dump(mode="json", by_alias=True, exclude_none=True)
        except MCPError as error:
            if error.code == types.URL_ELICITATION_REQUIRED:
                raise
            message = f"{server.name} answered with error {error.code}: {error.message}"
            details = "" if error.data is None else json.dumps(error.data, ensure_ascii=False)
            is_wrong = error.code == types.INVALID_PARAMS and name in server.tools
            result = text_result(
                message, details, definition(shown, server.tools[name]) if is_wrong else "", failed=True
            )
        self._resources.note_links(server, result["content"])
        return self._results.fit(result, *self._introduce([server]))

    def _introduce(self, servers: Iterable[Upstream]) -> list[str]:
        """A server's instructions are given once, when the model first meets one of its tools."""
        new = {
            server.name: text
            for server in servers
            if (text := server.catalog.instructions) and self._given.get(server.name) != text
        }
        self._given |= new
        return [_instructions(name, text) for name, text in new.items()]

    def _pinned(self) -> dict[str, tuple[Upstream, str]]:
        return {
            published_name(server.name, name): (server, name)
            # Where two servers' names give the same one, it goes to the tool that `call_tool` would find.
            for server in sorted(self._fleet.servers.values(), key=lambda server: len(server.name))
            if server.config.pin
            for name in server.tools
            if server.config.pins(name)
        }

    def _server(self, name: str) -> Upstream:
        servers = self._fleet.servers
        found = servers.get(name) or next((one for one in servers.values() if one.name.lower() == name.lower()), None)
        if not found:
            raise ToolError(f"No server is named {shorten(name, 80)}. The servers are: {', '.join(servers)}.")
        return found

    def _unknown(self, name: str) -> ToolError:
        near = ", ".join(self._fleet.search(name)[:3])
        hint = f"The nearest are {near}" if near else "Names are SERVER__TOOL; use find_tools"
        return ToolError(f"No tool is named {shorten(name, 120)}. {hint}.")


_NO_MATCH = "No tool matches. Try other keywords, or list a server's tools with server alone."
_TYPES: dict[str, type] = {"string": str, "object": dict, "integer": int}


def _instructions(server: str, text: str) -> str:
    return f"Instructions of the server {server}:\n{text}"


def _checked(tool: Definition, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of one of the four tools. Models send null for what they omit, and objects or numbers as text."""
    schema = tool["inputSchema"]
    arguments = {key: value for key, value in given.items() if value is not None}
    for key, value in arguments.items():
        if key not in schema["properties"]:
            hint = " The found tool's own arguments go inside arguments." if "arguments" in schema["properties"] else ""
            raise ToolError(f"{tool['name']} takes {', '.join(schema['properties'])}, not {shorten(key, 80)}.{hint}")
        kind = schema["properties"][key]["type"]
        if isinstance(value, str) and kind != "string":
            with contextlib.suppress(ValueError, RecursionError):
                arguments[key] = json.loads(value)
        if type(arguments[key]) is not _TYPES[kind]:
            raise ToolError(f"{key} must be a JSON {kind}.")
    for key in schema.get("required", []):
        if key not in arguments:
            raise ToolError(f"{tool['name']} needs {key}.")
    return arguments
