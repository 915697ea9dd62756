"""A scripted model on loopback, which speaks enough of three APIs for Claude Code, Codex and Gemini CLI to run."""

import contextlib
import http.server
import json
import secrets
import threading


def _anthropic(body, calls):
    blocks = [{"type": "tool_use", "id": id, "name": f"mcp__{s}__{t}", "input": a} for id, s, t, a in calls]
    usage = {"input_tokens": 9000, "output_tokens": 20}
    message = {"id": f"msg_{secrets.token_hex(8)}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, block in enumerate(blocks or [{"type": "text", "text": ""}]):
        if blocks:
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            delta = {"type": "text_delta", "text": "Done."}
        yield {
            "type": "content_block_start",
            "index": index,
            "content_block": block | ({"input": {}} if blocks else {}),
        }
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if blocks else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _openai(body, calls):
    items = [
        {"type": "function_call", "call_id": id, "namespace": f"mcp__{s}", "name": t, "arguments": json.dumps(a)}
        for id, s, t, a in calls
    ]
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    response = {"id": f"resp_{secrets.token_hex(8)}"}
    yield {"type": "response.created", "response": response}
    yield from ({"type": "response.output_item.done", "item": item} for item in items or [text])
    usage = {"input_tokens": 9000, "output_tokens": 20, "total_tokens": 9020}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def _gemini(body, calls):
    parts = [{"functionCall": {"id": id, "name": f"mcp_{s}_{t}", "args": a}} for id, s, t, a in calls]
    candidate = {"content": {"role": "model", "parts": parts or [{"text": "Done."}]}, "finishReason": "STOP"}
    yield {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 20}}


def _results(body):
    """Each tool result in a request, by the id of its call."""
    for message in body.get("messages", []):
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "tool_result":
                yield block["tool_use_id"], block["content"]
    for item in body.get("input", []):
        if item.get("type") == "function_call_output":
            yield item["call_id"], item["output"]
    for content in body.get("contents", []):
        for part in content["parts"]:
            if answer := part.get("functionResponse"):
                yield answer["id"], next(iter(answer["response"].values()))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, model = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if "count" in self.path.lower():
            self.send_error(404)
            return
        turn = model.turns.pop(0) if body.get("tools") and model.turns else []
        calls = [(f"call_{secrets.token_hex(8)}", *call) for call in turn]
        model.calls += calls
        model.requests.append(body)
        model.results |= dict(_results(body))
        speak = _anthropic if "messages" in body else _openai if "input" in body else _gemini
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in speak(body, calls):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_model():
    """Fill `turns` with lists of (server, tool, arguments). `calls` and `results` then hold what was exchanged."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as model:
        model.url = f"http://127.0.0.1:{model.server_port}"
        model.turns, model.calls, model.requests, model.results = [], [], [], {}
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
