import pytest


@pytest.fixture(autouse=True, params=["inotify", "scans"])
def feed(request, monkeypatch):
    """Every test of the guard also runs with scans in place of inotify, as on macOS."""
    if request.param == "scans":
        monkeypatch.setattr("tools.workspace.tree.inotify.share_of_watches", lambda: 0)
    return request.param
