import os
import shutil
import subprocess
import sys

import pytest

from tests.support import open_tools
from tools.base.grant_store import Grant
from tools.base.protection import Protection
from tools.workspace.tree import inotify

pytestmark = pytest.mark.anyio
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


def put(ws, path, text="secret"):
    (ws / path).parent.mkdir(parents=True, exist_ok=True)
    (ws / path).write_text(text)


@pytest.mark.parametrize("path", [".env", ".env.local", "app/.env", ".ENV", "app/.Env.production"])
async def test_denied_files_can_be_neither_read_nor_changed(tools, ws, path):
    put(ws, path)
    put(ws, "plain")
    for result in (
        await tools.read_file(path=path),
        await tools.write_file(path=path, content="x"),
        await tools.edit_file(path=path, old="secret", new="x"),
        await tools.move_file(path=path, to="open"),
        await tools.move_file(path="plain", to=f"new/{path}"),
    ):
        assert result.failed
        assert "deny_paths" in result.text
    assert (ws / path).read_text() == "secret"


@pytest.mark.parametrize("path", [".env.example", ".env.sample", ".env/bin/activate", ".envrc", "env"])
async def test_lookalikes_are_open(tools, ws, path):
    put(ws, path, "open")
    assert (await tools.read_file(path=path)).text == "open"


@posix
async def test_a_denied_file_is_denied_under_its_other_names(tools, ws):
    put(ws, ".env")
    put(ws, "config/dev.txt")
    (ws / "soft").symlink_to(".env")
    os.link(ws / ".env", ws / "config" / "hard")
    (ws / ".env.local").symlink_to("config/dev.txt")
    for path in ("soft", "config/hard", ".env.local", "config/dev.txt"):
        assert "deny_paths" in (await tools.read_file(path=path)).text
    assert "protected" in (await tools.move_file(path="config", to="open")).text


@pytest.mark.parametrize(
    "path",
    [
        ".git/hooks/pre-commit",
        ".git/config",
        ".git/commondir",
        ".GIT/Config",
        ".git/modules/lib/hooks/post-checkout",
        "lib/.git",
        "lib/.git/config",
        ".mcp.json",
        ".vscode/tasks.json",
        ".claude/settings.local.json",
        "app/.cursor/mcp.json",
        ".codex/config.toml",
        ".gemini/settings.json",
    ],
)
async def test_files_that_run_later_cannot_be_planted(tools, ws, path):
    put(ws, "plain")
    assert "protected" in (await tools.write_file(path=path, content="x")).text
    assert "protected" in (await tools.move_file(path="plain", to=path)).text
    assert os.listdir(ws) == ["plain"]


async def test_files_that_run_later_can_be_read_and_their_neighbours_changed(tools, ws):
    put(ws, ".git/config", "[core]")
    assert (await tools.read_file(path=".git/config")).text == "[core]"
    for path in (".gitignore", ".vscode/extensions.json", ".git/info/exclude", "hooks/config"):
        assert not (await tools.write_file(path=path, content="x")).failed


async def test_moving_a_folder_cannot_plant_or_uncover(ws):
    put(ws, "draft/tasks.json")
    put(ws, "app/secrets/key")
    put(ws, "project/.git/config")
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": ["app/secrets/"]}}}) as tools:
        assert "protected" in (await tools.move_file(path="draft", to=".vscode")).text
        assert "protected" in (await tools.move_file(path="app", to="public")).text
        assert "protected" in (await tools.move_file(path="project/.git", to="project/git")).text
        assert not (await tools.move_file(path="project", to="old/project")).failed


@posix
async def test_a_hook_is_protected_under_the_name_it_links_to(tools, ws):
    put(ws, "scripts/check", "true")
    # The links count at once, though a change has only just found none.
    assert "Created" in (await tools.write_file(path="editor/readme", content="x")).text
    (ws / ".git" / "hooks").mkdir(parents=True)
    (ws / ".git" / "hooks" / "pre-commit").symlink_to("../../scripts/check")
    (ws / ".vscode").symlink_to("editor")
    (ws / "door").symlink_to(".git")
    for path in ("scripts/check", "editor/tasks.json", ".vscode/tasks.json", "door/config"):
        assert "protected" in (await tools.write_file(path=path, content="x")).text
    assert "protected" in (await tools.move_file(path="door", to=".cursor")).text


async def test_the_settings_file_cannot_be_changed(ws):
    put(ws, "conf/agent.yaml", "agent: {}")
    async with open_tools(ws, config=ws / "conf" / "agent.yaml") as tools:
        assert "protected" in (await tools.write_file(path="conf/agent.yaml", content="x")).text
        assert "protected" in (await tools.move_file(path="conf", to="other")).text


def test_a_very_deep_path_is_judged():
    assert Protection(["a/b"]).denying_rule("a/b" + "/c" * 2000) == "a/b"


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
def test_rules_mean_what_they_mean_to_git(ws):
    rules = ["*.pem", "!public.pem", "/top", "a/b", "build/", "**/deep/*.key", "vault/**", "!vault/open", "x?[0-9]"]
    paths = ["k.pem", "d/public.pem", "top", "d/top", "a/b/c", "d/a/b", "build/x", "d/build", "e/build/public.pem"]
    paths += ["deep/a.key", "d/deep/e/a.key", "vault/k", "vault/open", "vault/d/k", "xa1", "xab", "d/.hidden.pem"]
    for path in paths:
        put(ws, path)
    (ws / ".gitignore").write_text("\n".join(rules))
    subprocess.run(["git", "init", "-q"], cwd=ws, check=True)
    ignored = subprocess.run(["git", "check-ignore", *paths], cwd=ws, capture_output=True, text=True, check=True)
    protection = Protection(rules)
    assert [path for path in paths if protection.denying_rule(path)] == ignored.stdout.split()


async def test_rules_work_as_people_write_them(ws):
    rules = [f"{ws.as_posix()}/secrets/", "*.{pem,key}"]
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": rules}}}) as tools:
        for path in ("secrets/a", "a.pem", "d/a.key"):
            put(ws, path)
            assert "deny_paths" in (await tools.read_file(path=path)).text


@posix
async def test_a_denied_link_is_followed_afresh_and_its_way_stays_put(tools, ws):
    put(ws, "envs/dev")
    put(ws, "envs/prod")
    (ws / "envs/current").symlink_to("dev")
    (ws / ".env").symlink_to("envs/current")
    assert "deny_paths" in (await tools.read_file(path="envs/dev")).text
    (ws / "envs/current").unlink()
    (ws / "envs/current").symlink_to("prod")
    assert "deny_paths" in (await tools.read_file(path="envs/prod")).text
    assert "protected" in (await tools.move_file(path="envs/current", to="other")).text


@pytest.mark.parametrize("name", [".cursor/hooks.json", ".github/hooks/a.json", "app/.idea/a.xml"])
async def test_a_refused_change_becomes_a_request_that_opens_only_that_file(tools, ws, name):
    grants = tools.agent.grants
    refused = await tools.write_file(path=name, content="x")
    (request,) = grants.store.requests()
    assert (refused.failed, request.kind, request.value) == (True, "write", name)
    assert request.command in refused.text
    grants.store.grant(Grant("write", name))
    grants.refresh()
    assert not (await tools.write_file(path=name, content="x")).failed
    assert (ws / name).read_text() == "x"
    assert (await tools.write_file(path=".github/hooks/b.json", content="x")).failed


async def test_a_hard_link_to_a_denied_file_is_refused_in_any_folder(tools, ws):
    for folder in ("a", "b"):
        (ws / folder).mkdir()
    (ws / "a/plain").write_text("canary")
    os.link(ws / "a/plain", ws / "b/notes")
    assert (await tools.read_file(path="b/notes")).text == "canary"
    (ws / "a/plain").rename(ws / "a/.env")
    assert "off limits" in (await tools.read_file(path="b/notes")).text
    assert "b/notes" not in (await tools.search_files(text="canary")).text


@posix
@pytest.mark.parametrize("watches", [1000, 0])
async def test_links_count_at_any_depth(ws, monkeypatch, watches):
    monkeypatch.setattr(inotify, "share_of_watches", lambda: watches if sys.platform == "linux" else 0)
    for path in ("cfg/prod.txt", "scripts/hooks/pre-commit", "app/a", "sub/.git/HEAD"):
        put(ws, path, "canary")
    async with open_tools(ws) as tools:
        assert (await tools.read_file(path="cfg/prod.txt")).text == "canary"
        (ws / "app/.env").symlink_to("../cfg/prod.txt")
        (ws / "sub/.git/hooks").symlink_to("../../scripts/hooks")
        assert "deny_paths" in (await tools.read_file(path="cfg/prod.txt")).text
        assert "cfg/prod.txt" not in (await tools.search_files(text="canary")).text
        assert "protected" in (await tools.edit_file(path="scripts/hooks/pre-commit", old="canary", new="x")).text
        assert "protected" in (await tools.write_file(path="scripts/hooks/pre-push", content="x")).text
        assert not (await tools.write_file(path="scripts/build", content="x")).failed
        (ws / "app/.env").unlink()
        assert (await tools.read_file(path="cfg/prod.txt")).text == "canary"
