"""What the last release stored about protected files still counts."""

import hashlib
import json

import pytest

from tests.support import cli
from tests.tools.shell.helpers import LINUX_ONLY, lay, output_of
from tools.base.state import state_home

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def test_a_write_journal_is_taken_in(open_shell, ws):
    def wrote(name, text, is_denied):
        path = lay(ws / name, text)
        digest = f"{hashlib.sha256(text.encode()).hexdigest()[:32]}:{len(text)}"
        return ["wrote", f"{path.stat().st_ino}:1.2", digest, str(path), is_denied]

    records = [
        ["format", 1],
        wrote(".env", "A=1", True),
        wrote("app/.env", "A=1", True),
        wrote(".mcp.json", "x", False),
    ]
    records += [shipped := wrote("app/.vscode/settings.json", "{}", False), ["harmless", *shipped[1:3]]]
    lay(ws / "app/.env", "The user's, since")
    lay(state_home() / "agent/writes/0123456789.jsonl", "".join(f"\n{json.dumps(one)}\n" for one in records) + '["wro')
    shell = open_shell("namespaces")
    assert ".mcp.json.held" in (await shell.run("true")).alert
    await shell.aclose()
    assert (
        await output_of(open_shell("namespaces"), "cat .env; rm -r app/.vscode; ! cat app/.env 2> /dev/null") == "A=1"
    )


def test_a_write_grant_gives_a_held_file_its_name_back(ws):
    lay(ws / ".mcp.json.held", "mine")
    assert cli("allow", ws, "write", ".mcp.json").returncode == 0
    assert [(path.name, path.read_text()) for path in ws.iterdir()] == [(".mcp.json", "mine")]
