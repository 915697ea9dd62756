import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.token_budget.samples import by_name, exploding, tool

MCP = tool()
PARTS = {"name": MCP["name"], "description": MCP["description"]}


@pytest.mark.parametrize(
    "document",
    [
        MCP,
        {"tools": [MCP]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        [PARTS | {"input_schema": MCP["inputSchema"]}],
        [{"type": "function", "function": PARTS | {"parameters": MCP["inputSchema"]}}],
        {"model": "gpt-5", "tools": [{"type": "function", "parameters": MCP["inputSchema"]} | PARTS]},
        {"tools": [MCP], "mcp_servers": []},
    ],
)
def test_every_shape_costs_the_same(measure, save, document):
    assert measure(save("a/x.json", document)) == measure(save("x.json", [MCP]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_every_unicode_encoding_costs_the_same(measure, encoding):
    text = json.dumps([tool(description="读取 é")], ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert measure("-", input=text.encode(encoding)) == measure("-", input=text.encode())


def test_the_report_adds_up(run, save):
    save("a/x.json", {"tools": [tool("small"), tool("big", "word " * 50)], "instructions": "Be careful."})
    output = run(
        "a/x.json", save("x.json", [tool()]), "--model", "gpt-4o", "--model", "claude-opus-4-7", "--format", "json"
    )
    report = json.loads(output.stdout)
    assert report["version"] == 1
    assert [model["model"] for model in report["models"]] == ["gpt-4o", "claude-opus-4-7"]
    for model in report["models"]:
        first, second = model["servers"]
        assert (first["name"], second["name"]) == ("x", "x (2)")
        assert [item["name"] for item in first["tools"]] == ["big", "small"]
        assert first["tokens"] - sum(item["tokens"] for item in first["tools"]) == first["instructions_tokens"] > 0
        assert model["total"] == model["overhead"] + first["tokens"] + second["tokens"]
        assert model["window_left"] == model["window"] - model["total"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b'[{"name": "a"', "not valid JSON"),
        (b'[{"name": "caf\xe9"}]', "save the file as UTF-8"),
        (b'{"name": "package", "version": "1", "description": "A package"}', "neither a tool list nor a client config"),
        (b"[1]", "tool 1 is not an object"),
        (b'[{"description": "x"}]', "tool 1 has no name"),
        (b'[{"name": "a", "inputSchema": "{}"}]', "`inputSchema` of tool 'a' is not an object"),
        (b'[{"name": "bash", "type": "bash_20250124"}]', "built into its provider"),
        (b'[{"name": "a", "inputSchema": ' + b'{"items": ' * 200 + b"{}" + b"}" * 201 + b"]", "more than 100 levels"),
        (b"[" * 200_000, "nested too deeply"),
        (b"// comment\n" + b"[" * 5_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(run, content, message):
    Path("bad.json").write_bytes(content)
    error = run("bad.json", status=2).stderr
    assert "bad.json: " in error
    assert message in error


def test_wrong_usage(run, save):
    assert "Name a SOURCE" in run(status=2).stderr
    assert "above 0" in run("-", "--timeout", "nan", status=2).stderr
    assert "missing.json" in run("missing.json", status=2).stderr
    assert "Known models" in run(save("t.json", [MCP]), "--model", "nope", status=2).stderr


def test_a_schema_that_explodes_fails_only_its_server(measure, save):
    sources = [save("bomb.json", [exploding(40)]), save("good.json", [MCP])]
    servers = by_name(measure(*sources, "--model", "gpt-5.4")["servers"])
    assert "expands" in servers["bomb"]["error"]
    assert servers["good"]["tokens"] > 0
    assert measure(sources[0], "--model", "gpt-5.4", status=1)["total"] == 0


@pytest.mark.parametrize("argument", ["t.json", "--help"])
def test_a_file_needs_no_sdk(save, argument):
    save("t.json", [MCP])
    command = [sys.executable, "-X", "importtime", "-c", "from token_budget.cli import main; main()", argument]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"mcp", "mcp_types", "pydantic", "anyio", "server", "tools"}
