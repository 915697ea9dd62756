import pytest

pytestmark = pytest.mark.anyio


async def test_a_search_sees_each_change_to_a_tree_that_it_has_read_before(tools, ws):
    tools.agent.workspace.remember_folders()

    async def found():
        first, again = [await tools.search_files(pattern="*.py") for _ in range(2)]
        assert first == again
        return first.text.splitlines()

    (ws / "d/e").mkdir(parents=True)
    (ws / "d/e/a.py").touch()
    assert await found() == ["d/e/a.py 0 B"]
    (ws / "d/e/a.py").write_text("x")
    (ws / "d/e/b.py").touch()
    assert await found() == ["d/e/a.py 1 B", "d/e/b.py 0 B"]
    (ws / "d/e").rename(ws / "f")
    (ws / "f/.gitignore").touch()
    assert await found() == ["f/a.py 1 B", "f/b.py 0 B"]
    (ws / "f/.gitignore").write_text("b.py")
    assert await found() == ["f/a.py 1 B"]
