import json
import signal
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.assistant.keywords import tool_for
from server.assistant.model import GOOGLE_URL, OPENAI_URL, api_for
from server.assistant.replies import read_reply
from tests.in_process import invoke
from tests.loopback import scripted_service
from tests.support import COMMAND, cli
from tests.terminals import needs_terminal, on_terminal
from tools.base.errors import SetupError

UNCONFINED = ("--sandbox", "none")


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "GEMINI_API_KEY", "BRAVE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


class ScriptedModel:
    def __init__(self, service):
        self.service = service
        self.flags = ("--model", "m", "--base-url", f"{service.url}/v1")

    def says(self, content=None, *calls, finish="stop", **more):
        message = {"role": "assistant", "content": content, "tool_calls": list(calls) or None, **more}
        usage = {"prompt_tokens": 100, "completion_tokens": 7}
        self.service.answer({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})

    @property
    def last_messages(self):
        return self.service.requests[-1].body["messages"]


@pytest.fixture
def model():
    pytest.importorskip("openai")
    with scripted_service() as service:
        yield ScriptedModel(service)


def call(name, arguments, **more):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": f"id-{name}", "type": "function", "function": {"name": name, "arguments": text}, **more}


@pytest.mark.parametrize(
    ("tool", "tasks"),
    [
        ("current_time", ["现在几点？", "今天星期几", "What TIME is it?", "show the date", "ｔｉｍｅ"]),
        ("list_files", ["查看文件", "列出当前目录", "目录里有什么", "ls", "what files are here?", "请list一下"]),
        (
            "count_file_types",
            ["帮我统计文件类型", "查看文件类型", "有多少个文件", "How many files?", "list file types"],
        ),
        (None, ["你好", "删除文件", "delete all files", "update my account", "sometimes", ""]),
    ],
)
def test_keywords(tool, tasks):
    assert [tool_for(task) for task in tasks] == [tool] * len(tasks)


def test_with_no_model_the_tool_is_named_or_examples_are_shown(ws):
    (ws / "图片.PNG").write_bytes(b"x")
    done = invoke("ask", ws, "帮我统计文件类型")
    assert (done.returncode, done.stderr.splitlines()[0]) == (0, "-> count_file_types")
    assert ".png" in done.stdout
    lost = invoke("ask", ws, "write", "a", "poem")
    assert lost.returncode == 1
    assert "现在几点？" in lost.stdout


@pytest.mark.parametrize("farewell", ["exit", "QUIT", "退出"])
def test_the_prompt_loop_ends_on_a_farewell(ws, farewell):
    (ws / "a.txt").touch()
    done = invoke("ask", cwd=ws, input=f"查看文件\r\n\nnonsense\n{farewell}\ntime\n")
    assert done.returncode == 0
    assert "a.txt" in done.stdout
    assert "current_time" not in done.stderr


def test_the_sdk_is_not_imported(ws, model):
    model.says("Hello")
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from server.cli import main; main()"
    command = [sys.executable, "-I", "-c", program, "ask", ws, "hi", *model.flags]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "openai" in modules
    assert not modules & {"mcp", "mcp_types"}


def test_tool_calls_run_and_return_to_the_model(ws, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    signature = {"extra_content": {"google": {"thought_signature": "abc"}}}
    write = call("write_file", {"path": "a.txt", "content": "你好"}, **signature)
    model.says("Writing\x1b[2J", write, call("read_file", {"path": "a.txt"}))
    model.says("All done\x1b]0;x\x07")
    done = invoke("ask", ws, "greet", *model.flags)
    assert (done.returncode, done.stdout) == (0, "All done\\x1b]0;x\\x07\n")
    assert '-> write_file path="a.txt" content="你好"' in done.stderr
    assert "\x1b" not in done.stderr
    assert done.stderr.endswith("Tokens: 200 in, 14 out, in 2 requests.\n")
    first = model.service.requests[0]
    assert (first.path, first.headers["Authorization"]) == ("/v1/chat/completions", "Bearer sk-test")
    assert "run_command" in [tool["function"]["name"] for tool in first.body["tools"]]
    assert model.last_messages[2]["tool_calls"][0]["extra_content"] == signature["extra_content"]
    assert model.last_messages[-1] == {"role": "tool", "tool_call_id": "id-read_file", "content": "你好"}


def test_malformed_and_forbidden_calls_come_back_as_errors(ws, model):
    (ws.parent / "canary").write_text("secret")
    (ws / "keep").mkdir()
    calls = {
        "valid JSON": call("write_file", '{"path": "a.txt", "content": "cut'),
        "JSON object": call("read_file", "[1]", id=None),
        "no tool 'nope'": call("nope", ""),
        "outside": call("read_file", {"path": "../canary"}),
        "Blocked": call("run_command", {"command": "rm -rf keep"}),
    }
    model.says(None, *calls.values())
    model.says("Sorry")
    assert invoke("ask", ws, "go", *model.flags).returncode == 0
    sent, *results = model.last_messages[2:]
    for cause, result, repeated in zip(calls, results, sent["tool_calls"], strict=True):
        assert cause in result["content"]
        assert result["tool_call_id"] == repeated["id"] is not None
        assert isinstance(json.loads(repeated["function"]["arguments"]), dict)
    assert [path.name for path in ws.iterdir()] == ["keep"]


def test_the_settings_name_the_model_and_the_step_limit(ws, model):
    config = ws.parent / "settings.yaml"
    config.write_text(json.dumps({"agent": {"model": "own", "base_url": model.service.url, "max_steps": 3}}))
    model.says(None, call("current_time", {}))
    done = invoke("ask", ws, "loop", "--config", config)
    assert done.returncode == 1
    assert "limit of 3 steps" in done.stderr
    assert [request.body["model"] for request in model.service.requests] == ["own"] * 3


def test_a_reply_that_was_cut_off_is_not_acted_on(ws, model):
    model.says(None, call("write_file", {"path": "a.txt", "content": "half"}), finish="length")
    done = invoke("ask", ws, "go", *model.flags)
    assert done.returncode == 1
    assert "cut off" in done.stderr
    assert not (ws / "a.txt").exists()


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, {"error": {"message": "Bad key sk-test\x1b[2J"}}, "Bad key ***\\x1b[2J\nCheck OPENAI_API_KEY"),
        (400, {"error": {"message": "m does not support tools"}}, "--shell"),
        (200, b"<html>", "other than a chat completion"),
        (200, {"error": {"message": "Out of credit, sk-test", "code": 402}}, "an error: Out of credit, ***"),
        (200, {"choices": []}, "other than a chat completion"),
        (200, {"choices": [{"message": {}}]}, "empty"),
    ],
)
def test_a_failing_server_gets_a_sentence(ws, model, monkeypatch, status, body, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    model.service.answer(body, status)
    done = invoke("ask", ws, "go", *model.flags)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_content_may_be_a_list_of_parts(ws, model):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    model.says([thought, {"type": "text", "text": "All "}, {"type": "text", "text": "done"}])
    assert invoke("ask", ws, "go", *model.flags).stdout == "All done\n"


def test_an_endpoint_that_hangs_is_reported_with_every_try(ws, model, monkeypatch):
    monkeypatch.setattr("server.assistant.model._TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = invoke("ask", ws, "go", "--model", "m", "--base-url", f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
    assert "over 3 tries" in done.stderr


def test_shell_mode_sends_no_tools_and_takes_both_forms(ws, model):
    (ws / "keep").mkdir()
    model.says("First <cmd>echo one > a.txt</cmd>")
    model.says('```json\n{"command": "read x < a.txt; echo $x", "reason": "check"}\n```')
    model.says("<cmd>touch unclosed")
    model.says("<cmd>rm -rf keep</cmd>")
    model.says('{"done": true, "summary": "It says one."}')
    done = invoke("ask", ws, "go", "--shell", *UNCONFINED, *model.flags)
    assert (done.returncode, done.stdout) == (0, "It says one.\n")
    assert not any("tools" in request.body for request in model.service.requests)
    _, shown, unclear, blocked = [message["content"] for message in model.last_messages[3::2]]
    assert shown.split() == ["exit", "0", "one"]
    assert unclear.startswith("Nothing was run")
    assert "Blocked" in blocked
    assert sorted(path.name for path in ws.iterdir()) == ["a.txt", "keep"]


@pytest.mark.parametrize(
    ("reply", "kind", "text"),
    [
        ("There are 3 files.", "answer", "There are 3 files."),
        ("<think><cmd>a</cmd> or not</think><cmd>\nb\n</cmd>", "command", "b"),
        ("<think><cmd>a</cmd>", "answer", ""),
        ("""<cmd>echo '{"command": "x"}'</cmd>""", "command", """echo '{"command": "x"}'"""),
        ('{"reason": "r", "command": "echo <cmd>x</cmd>", "done": false}', "command", "echo <cmd>x</cmd>"),
        ('{"done": true, "summary": "I ran <cmd>ls</cmd>"}', "answer", "I ran <cmd>ls</cmd>"),
        ('It has {"command": "npx", "args": []}', "answer", 'It has {"command": "npx", "args": []}'),
        ('{"command": "rm a"} would be wrong.', "unclear", "Nothing may follow"),
        ("Not <cmd>a</cmd> but <cmd>b</cmd>", "unclear", "That is not exactly one"),
        ("{'command': 'ls'}", "unclear", "That is not valid JSON"),
        ('{"command": ["ls"]}', "unclear", "The command must"),
        ('{"command": "ls", "done": true}', "unclear", "That has a command"),
    ],
)
def test_replies(reply, kind, text):
    meaning = read_reply(reply)
    assert meaning.kind == kind
    assert meaning.text.startswith(text) if kind == "unclear" else meaning.text == text


@given(st.lists(st.sampled_from(["<cmd>", "</cmd>", "{", "}", '"command":', '"done":', '"ls"', "true", ",", " ", "["])))
def test_a_command_is_always_whole_and_the_models_own(pieces):
    reply = "".join(pieces)
    meaning = read_reply(reply)
    if meaning.kind == "command":
        assert f'"{meaning.text}"' in reply or f"<cmd>{meaning.text}</cmd>".replace(" ", "") in reply.replace(" ", "")


def test_endpoints_and_their_keys(monkeypatch):
    with pytest.raises(SetupError, match="GEMINI_API_KEY"):
        api_for("gemini-3.5-flash", None)
    with pytest.raises(SetupError, match="must be like"):
        api_for("m", "localhost:11434")
    monkeypatch.setenv("OPENAI_API_KEY", "o")
    monkeypatch.setenv("GEMINI_API_KEY", "g")
    assert api_for("gemini-3.5-flash", None) == (GOOGLE_URL, "GEMINI_API_KEY", "g")
    assert api_for("gpt-5", None) == (OPENAI_URL, "OPENAI_API_KEY", "o")
    assert api_for("m", "http://models.example/v1").key is None


@pytest.fixture
def confirming(ws, model):
    config = ws.parent / "settings.yaml"
    config.write_text("agent: {safety: {require_confirmation: [write_file]}}")
    model.says(None, call("write_file", {"path": "a.txt", "content": "x"}))
    return ("ask", ws, "--config", config, *model.flags)


def test_piped_lines_are_tasks_and_never_approvals(ws, model, confirming):
    model.says("Fine")
    assert cli(*confirming, input="write\ny\n").returncode == 0
    assert "no terminal" in model.last_messages[3]["content"]
    assert model.last_messages[-1] == {"role": "user", "content": "y"}
    assert not (ws / "a.txt").exists()


@needs_terminal
def test_ctrl_c_ends_the_task_and_the_next_one_goes_on(ws, model, confirming):
    model.says(None, call("write_file", {"path": "b.txt", "content": "x"}))
    model.says("Written")
    with on_terminal(*confirming) as terminal:
        terminal.wait_for("> ")
        terminal.type("first\n")
        terminal.wait_for("[y/N]")
        terminal.process.send_signal(signal.SIGINT)
        terminal.wait_for("Interrupted")
        terminal.wait_for("> ")
        terminal.type("second\n")
        terminal.wait_for("[y/N]")
        terminal.type("y\n")
        terminal.wait_for("Written")
        terminal.wait_for("> ")
        terminal.type("退出\n")
        assert terminal.finish() == 0
    assert [path.name for path in ws.iterdir()] == ["b.txt"]
    assert "interrupted" in model.last_messages[3]["content"]


@pytest.mark.parametrize("ending", ["?key=4f9a", "\n4f9a"])
def test_a_base_url_that_the_library_would_mangle_is_refused_unquoted(ending):
    with pytest.raises(SetupError, match="base URL must be like") as refusal:
        api_for("m", f"http://127.0.0.1:1/v1{ending}")
    assert "4f9a" not in str(refusal.value)


def test_reasoning_goes_back_to_the_endpoint_that_sent_it(ws, model):
    model.says(None, call("current_time", {}), reasoning_content="I need a clock", annotations=[])
    model.says("Noon", reasoning_content="It said noon")
    model.says("Bye")
    assert invoke("ask", ws, *model.flags, input="time?\nthanks\n").returncode == 0
    turns = [message for message in model.last_messages if message["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in turns] == ["I need a clock", "It said noon"]
    assert "annotations" not in turns[0]


def test_a_model_that_takes_tools_only_without_reasoning_is_asked_that_way(ws, model):
    refusal = "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'."
    model.service.answer({"error": {"message": refusal, "param": "reasoning_effort"}}, 400)
    model.says(None, call("current_time", {}))
    model.says("Noon")
    done = invoke("ask", ws, "time?", *model.flags)
    assert (done.returncode, done.stdout) == (0, "Noon\n")
    assert done.stderr.count("reasoning off") == 1
    assert [request.body.get("reasoning_effort") for request in model.service.requests] == [None, "none", "none"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_closed_input_gets_a_sentence(ws):
    def ask(*words):
        closing = ["sh", "-c", 'exec "$@" <&-', "sh", *COMMAND, "ask", ws, *words]
        return subprocess.run(closing, capture_output=True, text=True, check=False)

    refused = ask()
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "input is closed" in refused.stderr
    assert ask("time").returncode == 0
