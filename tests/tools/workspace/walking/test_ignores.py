import os
import random
import shutil
import subprocess

import pytest

from tests.support import open_tools
from tests.tools.workspace.walking.trees import file_names, hit_paths, linux_only, plant, posix_only

pytestmark = pytest.mark.anyio


@pytest.fixture
def home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    return tmp_path


async def found(tools, path="."):
    return file_names(await tools.search_files(pattern="*", path=path))


@pytest.mark.parametrize("dotfiles", [[], [".git/"]])
async def test_gitignore_in_home_hides_nothing(home, ws, dotfiles):
    plant(home, dotfiles)
    plant(home, {".gitignore": "*\n*.txt\n!/ws\n", ".config/git/ignore": "*\n", "ws/a.txt": "hit"})
    async with open_tools(ws) as tools:
        assert await found(tools) == hit_paths(await tools.search_files(text="hit")) == ["a.txt"]


async def test_other_programs_ignore_files_hide_nothing(tools, ws):
    plant(ws, {".ignore": "*", ".rgignore": "*", "a.txt": ""})
    assert await found(tools) == ["a.txt"]


@pytest.mark.parametrize(("marker", "expected"), [(".git/", []), (".git", []), ("other", ["a.log", "b.tmp", "gen/c"])])
async def test_rules_above_the_workspace_count_if_they_are_its_repositorys(home, marker, expected):
    plant(home / "repo", [marker, "apps/web/a.log", "apps/web/b.tmp", "apps/web/gen/c", "apps/web/main.py"])
    plant(home / "repo", {".gitignore": "*.log\n/apps/web/gen\n/main.py\n", "apps/.gitignore": "*.tmp\n"})
    async with open_tools(home / "repo/apps/web") as tools:
        assert await found(tools) == [*expected, "main.py"]


async def test_workspace_that_its_repository_ignores_is_still_searched(home):
    plant(home / "repo", {".git/": "", ".gitignore": "scratch/*\n", "scratch/a.txt": ""})
    async with open_tools(home / "repo/scratch") as tools:
        assert await found(tools) == ["a.txt"]


async def test_rules_above_a_subfolder_count_with_no_repository(tools, ws):
    plant(ws, {".gitignore": "*.log\nsrc/lib/gen/\n", "src/.gitignore": "!keep.log\n"})
    plant(ws, ["src/lib/a.log", "src/lib/keep.log", "src/lib/gen/x.py"])
    assert await found(tools, "src/lib") == ["src/lib/keep.log"]


async def test_path_into_an_ignored_folder_shows_all_of_it(tools, ws):
    plant(ws, {".gitignore": "node_modules\ndist\nlogs/*\n*.bak\n", ".venv/.gitignore": "*\n"})
    inside = ["node_modules/pkg/dist/a.js", ".venv/lib/site.py", "logs/today.txt", "old.bak"]
    plant(ws, inside)
    assert file_names(await tools.search_files(pattern="*.*", include_hidden=True)) == [".gitignore"]
    for path in inside:
        steps = path.split("/")
        for depth in range(1, len(steps) + 1):
            assert await found(tools, "/".join(steps[:depth])) == [path]


async def test_repository_inside_another_has_its_own_rules(tools, ws):
    plant(ws, {".gitignore": "*.a\n", "sub/.git": "gitdir: x", "sub/.gitignore": "*.b\n", "sub/x.a": "", "sub/x.b": ""})
    assert await found(tools) == await found(tools, "sub") == ["sub/x.a"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
async def test_gitignore_as_windows_saves_it(tools, ws, codec):
    plant(ws, {".gitignore": "a\r\n# b\r\nc  \r\n".encode(codec), "a": "", "# b": "", "c": ""})
    assert await found(tools) == ["# b"]


async def test_changed_gitignore_counts_at_once(tools, ws):
    for ignored, left in ("ab", "ba"):
        plant(ws, {".gitignore": ignored, "a": "", "b": ""})
        assert await found(tools) == [left]


@posix_only
async def test_gitignore_that_is_a_link_or_pipe_is_not_read(tools, ws, tmp_path):
    plant(tmp_path, {"rules": "*\n", "ws/sub/a.txt": ""})
    (ws / ".gitignore").symlink_to("../rules")
    os.mkfifo(ws / "sub/.gitignore")
    assert await found(tools) == ["sub/a.txt"]


@linux_only
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
async def test_random_rules_hide_what_git_hides(home, ws):
    chance = random.Random(4)
    steps = [
        "a",
        "b",
        "ab",
        "B",
        "a.c",
        "*",
        "**",
        "a*",
        "*b",
        "?",
        "*.c",
        "[ab]",
        "[!a]*",
        "[[:upper:]]",
        r"\a",
        "*a*",
    ]

    def rule():
        body = "/".join(chance.choices(steps, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + body + chance.choice(["", "", "/", " "])

    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    plant(ws, [folder + name for folder in folders for name in ("ab", "B", "a.c", "bb")])
    git = ["git", "-C", ws]
    subprocess.run([*git, "init", "-q"], check=True)
    async with open_tools(ws) as tools:
        for _ in range(300):
            rules = {f"{at}.gitignore": "\n".join(rule() for _ in range(chance.randrange(5))) for at in folders[:4]}
            plant(ws, rules)
            listed = subprocess.check_output([*git, "ls-files", "-o", "--exclude-per-directory=.gitignore"], text=True)
            ours = file_names(await tools.list_files(recursive=True, include_hidden=True))
            assert sorted(ours) == sorted(listed.split()), rules
