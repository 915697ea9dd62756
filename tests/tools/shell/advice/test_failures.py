"""Advice is right or absent, and the grant that it asks for helps."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, answer, git, lay, needs, output_of, repository, requests

pytestmark = [pytest.mark.anyio, LINUX_ONLY]
PYTHON = os.path.realpath(sys.executable)

FILES = {
    "missing.c": "#include <sys/nope.h>\n",
    "above.c": '#include "../nope.h"\n',
    "link.c": "int connect_socket(void);\nint main(void) { return connect_socket(); }\n",
    "Makefile": "all: /no/such/file.o\nrun:\n\t./locked\n",
    "locked": "",
    "bad.rs": 'use nope::socket;\nconst A: &str = include_str!("/no/such/file");\nfn main() {}\n',
    "Bad.java": 'class Bad { void f() { new java.net.Socket("a", 1); } }\n',
    "package.json": '{"scripts": {"test": "jest-nope"}}',
    "test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self):\n"
    "        self.assertIn('ENOTFOUND', 'socket: permission is denied, EPERMANENT')\n",
    "old.log": "curl: (6) Could not resolve host: a.test\nmkdir: /usr/x: Read-only file system\n",
}
ORDINARY_FAILURES = [
    f"{PYTHON} -c 'import nope'",
    f"{PYTHON} -c 'open(\"nope.txt\")'",
    f"{PYTHON} -c 'open(\"/no/such/data.csv\")'",
    f'{PYTHON} -c \'open("../nope/out.csv", "w")\'',
    f"{PYTHON} -c 'import socket; raise PermissionError(\"this user may not connect\")'",
    f"{PYTHON} -m unittest test_a",
    f"{PYTHON} -m pip install --no-index nope 2>&1 | tail -3",
    f"{PYTHON} /no/such/script.py",
    *(f"gcc {name}.c" for name in ("missing", "above", "link")),
    "make",
    "make run",
    "cmake -S nope -B build",
    "rustc bad.rs",
    "cargo build --offline",
    "javac Bad.java",
    "node -e 'require(\"nope\")'",
    "node -e 'fs.readFileSync(\"/no/such/file\")'",
    "node -e 'if (err.code === \"ENOTFOUND\") connect()'",
    "npm test",
    "npm ci",
    "perl -e 'use No::Such'",
    "ruby -e 'require \"nope\"'",
    "git clone ../nope",
    "git checkout nope",
    "tar xf ~/nope.tgz",
    "ls /no/such ../nope ~/nope /tmp/nope",
    "cd ../nope",
    "echo a > ../nope/file",
    "./locked",
    "/usr/bin/env nope",
    "/etc/passwd",
    "cat old.log | tail",
    "grep -h : old.log nope",
]


async def test_ordinary_failures_earn_no_advice(shell, ws):
    for name, text in FILES.items():
        lay(ws / name, text)
    advised = {}
    for command in ORDINARY_FAILURES:
        if command.startswith((".", "/", "cd")) or shutil.which(command.split()[0]):
            result = await shell.run(command, timeout=120)
            assert result.failed or "|" in command, result
            if result.notice:
                advised[command] = result
    assert advised == {}
    assert requests(shell) == []


async def works_after_one_answer(shell, command, kind, path):
    refused = await shell.run(command)
    assert requests(shell) == [(kind, str(path))], refused
    answer(shell, shell.grants.store.requests()[0])
    result = await shell.run(command)
    assert (result.failed, result.notice, requests(shell)) == (False, "", []), result
    return result


@needs("git")
async def test_a_worktree_beside_the_project_takes_one_answer_that_opens_only_it(shell, ws):
    repository(ws)
    neighbour = lay(ws.parent / "neighbour/file")
    await works_after_one_answer(shell, "git worktree add -q ../hotfix", "write", ws.parent / "hotfix")
    await output_of(shell, "cd ../hotfix && echo b > b && git add b && git commit -qm fix")
    assert git(ws, "log", "-1", "--format=%s", "hotfix") == "fix"
    assert (await shell.run(f"cat {neighbour}")).failed
    shutil.rmtree(ws.parent / "hotfix")
    await output_of(shell, "true")
    assert not (ws.parent / "hotfix").exists()
    assert "did not exist" in (await shell.run("mkdir -p ../hotfix/a")).notice
    await output_of(shell, "mkdir -p ../hotfix/a")


@needs("git")
async def test_a_repository_beside_the_project_is_cloned_after_one_answer(shell, ws):
    await works_after_one_answer(shell, "git clone -q ../other", "read", repository(ws.parent / "other"))


async def test_new_files_and_folders_are_granted_alone(shell, ws, home):
    (ws / "sub").mkdir()
    (home / "reports").mkdir()
    await works_after_one_answer(shell, "cd sub && echo a > ../../notes", "write", ws.parent / "notes")
    await works_after_one_answer(shell, "echo b > ~/reports/may.csv", "write", home / "reports/may.csv")
    await works_after_one_answer(shell, "mkdir -p ~/.tool/cache 2>&1 | tail", "write", home / ".tool")
    assert ((ws.parent / "notes").read_text(), (home / "reports/may.csv").read_text()) == ("a\n", "b\n")


@pytest.mark.parametrize("has_packages", [False, True])
async def test_pip_installs_for_the_user_after_one_answer(shell, ws, home, has_packages):
    import zipfile

    if subprocess.run([PYTHON, "-m", "pip", "-V"], capture_output=True, check=False).returncode:
        pytest.skip("needs pip")
    with zipfile.ZipFile(ws / "x-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("x/__init__.py", "")
        wheel.writestr("x-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: x\nVersion: 1\n")
        wheel.writestr("x-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("x-1.dist-info/RECORD", "")
    place = home / ".local/lib"
    if has_packages:
        (place := place / f"python3.{sys.version_info.minor}/site-packages").mkdir(parents=True)
    command = f"PIP_BREAK_SYSTEM_PACKAGES=1 {PYTHON} -m pip install --no-index --user *.whl 2>&1 | tail"
    assert "Successfully installed" in (await works_after_one_answer(shell, command, "write", place)).text


async def test_settings_above_the_project_are_asked_for_alone(open_shell, ws):
    settings = lay(ws.parent / "pyproject.toml", "")
    lay(ws / "tool.py", "import pathlib\n(pathlib.Path.cwd().parent / 'pyproject.toml').read_text()\n")
    shell = open_shell("landlock")
    await works_after_one_answer(shell, f"{PYTHON} tool.py", "read", settings)
    assert "above the workspace" in (await shell.run("ls ..")).notice
    assert requests(shell) == []


@needs("perl")
async def test_the_place_in_a_programs_source_is_not_taken_for_what_it_was_refused(shell, home):
    command = """perl -MFile::Path=mkpath -e 'mkpath("$ENV{HOME}/perl5/lib")'"""
    await works_after_one_answer(shell, command, "write", home / "perl5")
    assert "not remove a granted place" in (await shell.run("rm -r ~/perl5")).notice


async def test_a_folder_that_many_programs_share_is_not_asked_for(open_shell, home):
    shell = open_shell("namespaces")
    await shell.run("mkdir -p ~/.local/share/tool/cache")
    assert requests(shell) == [("write", str(home / ".local/share/tool"))]


async def test_a_program_that_gives_no_reason_still_gets_its_request(shell, ws, home):
    lay(ws / "app", 'test -d ~/.app || mkdir ~/.app 2>/dev/null || { echo "cannot create $HOME/.app"; exit 1; }')
    await works_after_one_answer(shell, "sh app", "write", home / ".app")
