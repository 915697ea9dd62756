import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from token_budget.cli import main


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home and project, so that no test finds or starts the user's own servers."""
    folder, project = tmp_path / "home", tmp_path / "project"
    folder.mkdir()
    project.mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(folder))
    for variable in (
        "XDG_CONFIG_HOME",
        "APPDATA",
        "LOCALAPPDATA",
        "CODEX_HOME",
        "CLAUDE_CONFIG_DIR",
        "GEMINI_CLI_HOME",
        "ENABLE_TOOL_SEARCH",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS",
    ):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(project)
    return folder


@pytest.fixture
def run():
    def invoke(*args, status=0, input=None):
        result = CliRunner().invoke(main, list(map(str, args)), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def measure(run):
    """The first model's part of the JSON report."""
    return lambda *args, **options: json.loads(run("--format", "json", *args, **options).stdout)["models"][0]


@pytest.fixture
def save():
    def write(name, document):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document), encoding="utf-8")
        return path

    return write


@pytest.fixture
def fake():
    """The command line of fake_server.py in some mode."""
    return lambda *args: [sys.executable, "-S", str(Path(__file__).with_name("fake_server.py")), *map(str, args)]
