"""A stdio MCP server that misbehaves on request: `fake_server.py MODE [FILE]`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

CLIENT_CAPABILITIES = []


def tool(name, description="Does one thing."):
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": {}}}


def list_tools(mode, cursor):
    page = int(cursor or 0)
    match mode:
        case "catalog":
            return json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))
        case "adaptive":
            return {"tools": [tool(f"use_{name}") for name in CLIENT_CAPABILITIES]}
        case "paged":
            return {"tools": [tool(f"page{page}")], **({"nextCursor": str(page + 1)} if page < 2 else {})}
        case "empty-cursor":
            return {"tools": [tool("page0")], "nextCursor": ""} if cursor is None else {"tools": [tool("page1")]}
        case "empty-cursor-ends":
            return {"tools": [tool(f"page{page}")], "nextCursor": "" if page else "1"}
        case "endless":
            return {"tools": [tool(f"page{page}")], "nextCursor": str(page + 1)}
        case "stuck":
            return {"tools": [], "nextCursor": "1"}
        case "deep":
            return {
                "tools": [tool("deep") | {"inputSchema": {"type": "object", "x": json.loads("[" * 400 + "]" * 400)}}]
            }
        case "nameless":
            return {"tools": [{"inputSchema": {"type": "object"}}]}
        case "echo":
            return {"tools": [tool(os.environ.get("TOOL_NAME", "echo"), f"Uses {os.environ['API_KEY']}.")]}
    return {"tools": [tool("first"), tool("second")]}


def answer(mode, request):
    if mode == "refuse":
        return {"error": {"code": -32000, "message": f"bad key {os.environ['API_KEY']} in {sys.argv[2:]}"}}
    if mode == "modern":
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": list_tools(mode, None),
        }
        if result := results.get(request["method"]):
            return {"result": result | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}
    elif request["method"] == "initialize":
        CLIENT_CAPABILITIES.extend(request["params"]["capabilities"])
        return {
            "result": {
                "protocolVersion": "2025-06-18",
                "capabilities": {} if mode == "toolless" else {"tools": {}},
                "serverInfo": {"name": "fake", "version": "1"},
                **({} if mode == "catalog" else {"instructions": "Call first before second."}),
            }
        }
    if request["method"] == "tools/list" and mode != "toolless":
        return {"result": list_tools(mode, (request.get("params") or {}).get("cursor"))}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main(mode):
    if mode in ("hang", "parent"):
        stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"
        child = subprocess.Popen([sys.executable, "-c", stubborn])
        Path(sys.argv[2]).write_text(f"{os.getpid()} {child.pid}\n")
    if mode == "hang":
        time.sleep(60)
    if mode == "meet":
        # Answers only once its twin has started too.
        Path(sys.argv[2], str(os.getpid())).touch()
        while len(os.listdir(sys.argv[2])) < 2:
            time.sleep(0.01)
    if mode == "crash":
        sys.exit(f"cannot log in with {os.environ.get('API_KEY')}")
    while mode == "flood":
        sys.stdout.write("x" * 2**20)
    if mode == "plain":
        print("Server ready!", flush=True)
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(mode, request)}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
