"""A stdio server for the gateway to stand in front of: `peer.py FOLDER [CATALOG]`. It logs to FOLDER/events."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
MODERN = bool(os.environ.get("PEER_MODERN"))
QUESTION = {"message": "Which colour?", "requestedSchema": {"type": "object", "properties": {"c": {"type": "string"}}}}


def tool(name, read_only=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "name": name,
        "description": f"Does {name}.",
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only},
    }


def tools():
    if len(sys.argv) > 2:
        return json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))["tools"]
    return [
        tool("echo", True, text={"type": "string"}),
        tool("peek", not (FOLDER / "turned").exists()),
        tool("give", True, result={"type": "object"}),
        *map(tool, ("erase", "crash", "hang", "ask", "roots", "turn", "refuse", "halve", "environment", "drop")),
        *([tool("newcomer")] if (FOLDER / "turned").exists() else []),
    ]


def log(event):
    with (FOLDER / "events").open("a") as file:
        print(event, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def ask(method, params):
    send(id="question", method=method, params=params)
    while (reply := json.loads(sys.stdin.readline())).get("id") != "question":
        pass
    log("answered")
    return text(json.dumps(reply.get("result") or reply["error"]))


def call(request, name, arguments, params):
    log(f"call {name}")
    match name:
        case "give":
            return arguments["result"]
        case "crash":
            # The child keeps the pipes open.
            log(f"child {subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)']).pid}")
            sys.exit(f"dying with {os.environ.get('API_KEY')}")
        case "hang":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4, "message": "m"}
            return send(method="notifications/progress", params=progress)
        case "ask" if MODERN and "inputResponses" in params:
            return text(json.dumps(params["inputResponses"]["q"]))
        case "ask" if MODERN:
            questions = {"q": {"method": "elicitation/create", "params": QUESTION}}
            return {"resultType": "input_required", "inputRequests": questions}
        case "ask":
            return ask("elicitation/create", QUESTION)
        case "roots":
            return ask("roots/list", {})
        case "turn":
            (FOLDER / "turned").touch()
            for kind in ("tools", "prompts"):
                send(method=f"notifications/{kind}/list_changed", params={"_meta": subscription})
        case "drop":
            (FOLDER / "turned").touch()
            send(id=subscription["io.modelcontextprotocol/subscriptionId"], error={"code": -32603, "message": "gone"})
        case "halve":
            return text("half an emoji: \ud83d")
        case "refuse":
            return send(id=request["id"], error={"code": -32602, "message": "not like that"})
        case "environment":
            return text(json.dumps({name: value for name, value in os.environ.items() if name.endswith("_KEY")}))
    return text(arguments.get("text", name))


def answer(request, method, params):
    offer = {
        "capabilities": {"tools": {"listChanged": True}, "prompts": {"listChanged": True}, "resources": {}},
        "instructions": os.environ.get("PEER_INSTRUCTIONS", ""),
    }
    match method:
        case "initialize" if not MODERN:
            return offer | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "peer", "version": "1"}}
        case "server/discover" if MODERN:
            return offer | {"supportedVersions": ["2026-07-28"]}
        case "subscriptions/listen":
            subscription["io.modelcontextprotocol/subscriptionId"] = request["id"]
            agreed = {"notifications": params["notifications"], "_meta": subscription}
            return send(method="notifications/subscriptions/acknowledged", params=agreed)
        case "tools/list":
            log("list")
            return {"tools": tools()}
        case "tools/call":
            return call(request, params["name"], params.get("arguments") or {}, params)
        case "prompts/list":
            return {"prompts": [{"name": "later" if (FOLDER / "turned").exists() else "greet"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": params["arguments"]["who"]}}]}
        case "resources/list":
            return {"resources": [{"name": "note", "uri": "memo://note"}]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"name": "row", "uriTemplate": f"rows://{FOLDER.name}/{{id}}"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"{params['uri']} of {FOLDER.name}"}]}
    return send(id=request["id"], error={"code": -32601, "message": "Method not found"})


subscription = {}
# Windows would read the pipe in its local code page.
sys.stdin.reconfigure(encoding="utf-8")
log(f"start {os.getpid()}")
if os.environ.get("PEER_HANGS"):
    time.sleep(60)
if os.environ.get("PEER_CLINGS"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log(f"child {subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)']).pid}")
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        log(message["method"])
    elif result := answer(message, message["method"], message.get("params") or {}):
        stamp = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if MODERN else {}
        send(id=message["id"], result=stamp | result)
        if os.environ.get("PEER_RESTLESS") and message["method"] == "tools/list":
            send(method="notifications/tools/list_changed")
if os.environ.get("PEER_CLINGS"):
    time.sleep(60)
