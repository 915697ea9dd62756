import json
import stat
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

if sys.platform == "win32":
    pytest.skip("Windows has no guard", allow_module_level=True)

from tools.shell.guard.programs import programs_in
from tools.shell.guard.versions import version_of
from tools.workspace.protection.listing import Entry

pytestmark = pytest.mark.parametrize("feed", ["inotify"], indirect=True)


def programs(name, text):
    entry = Entry("config", name, False, (1, 1, 1))
    return programs_in(f"/ws/{name}", entry, version_of(stat.S_IFREG | 0o755, text.encode()), ["/ws"])


@pytest.mark.parametrize(
    ("name", "text", "runs"),
    [
        (".claude/settings.json", '{"permissions": {"allow": ["Bash"]}, "model": "opus"}', False),
        (".claude/settings.json", '{"hooks": {"Stop": []}}', True),
        (".claude/settings.json", '{"model": "a", "model": "b"}', True),
        (".vscode/settings.json", '{"editor.tabSize": 2}', False),
        (".mcp.json", '// A comment\n{"mcpServers": {}}', True),
        (".mcp.json", '{"mcpServers": {}}', False),
        (".MCP.json", '{"mcpServers": {"a": {}}}', True),
        (".codex/config.toml", '[mcp_servers.a]\ncommand = "a"', True),
        (".git/config", '[remote "origin"]\nurl = https://example.org/a', False),
        (".git/config", "[core]\npager = a", True),
        (".git/hooks/pre-commit", "true", True),
        ("part/.git", "gitdir: ../.git/modules/part\n", False),
        ("part/.git", "gitdir: ../elsewhere\n", True),
    ],
)
def test_what_runs_a_program(name, text, runs):
    assert bool(programs(name, text)) == runs


def test_only_a_new_or_changed_server_adds_a_program():
    tables = st.dictionaries(st.text(max_size=3), st.fixed_dictionaries({"command": st.text(max_size=2)}), max_size=3)

    @given(tables, tables)
    def check(old, new):
        before = programs(".mcp.json", json.dumps({"mcpServers": old}))
        after = programs(".mcp.json", json.dumps({"mcpServers": new}, indent=2, ensure_ascii=False))
        assert (after <= before) == all(old.get(name) == server for name, server in new.items())

    check()
