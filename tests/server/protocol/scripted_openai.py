"""A model on loopback that makes scripted tool calls, through OpenAI's Responses API or its Chat Completions."""

import contextlib
import http.server
import json
import threading


def as_response(call, number):
    text = {"type": "output_text", "text": "done", "annotations": []}
    item = {"type": "message", "role": "assistant", "id": "m", "status": "completed", "content": [text]}
    if call:
        item = {"type": "function_call", "call_id": f"c{number}", "name": call[0], "arguments": json.dumps(call[1])}
    return {"id": f"r{number}", "object": "response", "created_at": 1, "model": "m", "output": [item]}


def as_completion(call, number):
    message = {"role": "assistant", "content": None if call else "done"}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": f"c{number}", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
    return {"id": f"r{number}", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


@contextlib.contextmanager
def scripted_model(calls):
    """Yields the variables that point a framework at it, and the list of the requests that it gets."""
    script, requests = iter(calls), []

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            shape = as_response if self.path.endswith("/responses") else as_completion
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(shape(next(script, None), len(requests))).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{model.server_port}/v1"
        try:
            # The Agents SDK would otherwise send its traces to OpenAI.
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", "OPENAI_AGENTS_DISABLE_TRACING": "1"}, requests
        finally:
            model.shutdown()
