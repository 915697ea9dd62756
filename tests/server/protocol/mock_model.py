"""Runs a real client against a model on loopback that makes scripted calls, and prints what the model was sent.

python -m tests.server.protocol.mock_model codex|claude PROGRAM SERVER_COMMAND_JSON CALLS_JSON
"""

import http.server
import json
import os
import subprocess
import sys
import threading


def codex_events(call, number):
    item = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "done"}]}
    if call:
        item = {"type": "function_call", "call_id": f"c{number}", "namespace": "mcp__ws", "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    yield {"type": "response.created", "response": {"id": f"r{number}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"r{number}"}}


def claude_events(call, number):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"m{number}", "type": "message", "role": "assistant", "content": [], "model": "m", "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "done"}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def codex_command(program, server, url):
    settings = {
        "model": "a-model-it-does-not-know",
        "model_provider": "mock",
        "approval_policy": "never",
        "model_providers.mock.name": "mock",
        "model_providers.mock.base_url": url,
        "mcp_servers.ws.command": server[0],
        "mcp_servers.ws.args": server[1:],
        "mcp_servers.ws.env.XDG_STATE_HOME": os.environ["XDG_STATE_HOME"],
        "mcp_servers.ws.required": True,
        "mcp_servers.ws.startup_timeout_sec": 120,
    }
    options = [word for key, value in settings.items() for word in ("-c", f"{key}={json.dumps(value)}")]
    # Full access is the mode under test. The client has a scratch home, no network, and only scripted calls.
    return [program, "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", *options, "go"], {}


def claude_command(program, server, url):
    servers = json.dumps({"mcpServers": {"ws": {"command": server[0], "args": server[1:]}}})
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "mock", "ENABLE_TOOL_SEARCH": "true"}
    return [program, "-p", "go", "--mcp-config", servers], variables | {"MCP_CONNECTION_NONBLOCKING": "0"}


def main(client, program, server, calls):
    requests, script = [], json.loads(calls)

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            events = {"codex": codex_events, "claude": claude_events}[client]
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events(script.pop(0) if script else None, len(requests)):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        build = {"codex": codex_command, "claude": claude_command}[client]
        command, variables = build(program, json.loads(server), f"http://127.0.0.1:{model.server_port}")
        options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, "cwd": os.environ["HOME"], "timeout": 150}
        subprocess.run(command, env=os.environ | variables, check=True, **options)
    json.dump(requests, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
