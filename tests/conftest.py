import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under `nohup` or as a background job these are ignored, and every program that a test starts would inherit that.
if sys.platform != "win32":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Keeps every test, and the servers that it starts, away from the user's own state and screen."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.setenv("WORKSPACE_TOOLS_NO_DIALOGS", "1")
    return folder


@pytest.fixture
def ws(tmp_path):
    """An empty workspace, with room beside it for canaries."""
    folder = tmp_path / "ws"
    folder.mkdir()
    return folder


@pytest.fixture
async def tools(ws):
    """The default agent on `ws`, in process."""
    from tests.support import open_tools

    async with open_tools(ws) as opened:
        yield opened


@pytest.fixture
def shared_cases():
    """Third-party recordings and catalogs, which are not part of the project."""
    folder = Path(os.environ.get("WORKSPACE_TOOLS_CASES", Path(__file__).parents[2] / "shared" / "cases"))
    if not folder.is_dir():
        pytest.skip("set WORKSPACE_TOOLS_CASES to a folder of recorded cases")
    return folder
