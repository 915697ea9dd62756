import json
import re

from server.protocol.footprint import footprint
from tests.in_process import invoke
from tests.token_budget.samples import by_name, tool
from token_budget import count_tools


def tokens(*args, status=0):
    result = invoke("tokens", *args)
    assert result.returncode == status, result.stderr
    return result.stdout


def own_tools(*args):
    return by_name(json.loads(tokens("--format", "json", *args))["models"][0]["servers"][0]["tools"])


def test_the_table_has_claude_and_openai():
    text = tokens()
    assert "claude-sonnet-4-6" in text
    assert "gpt-5.4" in text
    assert "read_file" in text
    tokens("--budget", "1", status=1)


def test_each_option_that_the_report_names_is_one_of_this_command():
    named = set(re.findall(r"--[a-z][a-z-]+", tokens() + tokens("--defer")))
    assert {"--defer", "--no-defer"} <= named <= set(re.findall(r"--[a-z][a-z-]+", tokens("--help")))
    deferred, loaded = (json.loads(tokens("--format", "json", flag))["models"][0] for flag in ("--defer", "--no-defer"))
    assert deferred["total"] < deferred["loaded_total"] == loaded["total"]


def test_settings_decide_what_is_counted(save):
    assert set(own_tools("--tools", "read_file,write_file")) == {"read_file", "write_file"}
    assert set(own_tools("--tools", "read_file,write_file", "--read-only")) == {"read_file"}
    save("c.yaml", f"agents:\n  wordy:\n    tools: [{{name: read_file, description: {'word ' * 200}}}]\n")
    assert own_tools("--config", "c.yaml", "--agent", "wordy")["read_file"]["description_tokens"] >= 200


def test_the_footprint_is_the_json_report():
    claude, openai = json.loads(footprint([tool()]))["models"]
    assert claude["total"] == count_tools([tool()], "claude-sonnet-4-6").total
    assert openai["total"] == count_tools([tool()], "gpt-5.4").total
