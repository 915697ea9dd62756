"""What developers do every day must work inside."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import COMMAND
from tests.tools.shell.helpers import LINUX_ONLY, git, lay, needs, output_of, repository, require

pytestmark = [pytest.mark.anyio, LINUX_ONLY]
PYTHON = os.path.realpath(sys.executable)


@needs("git")
@pytest.mark.parametrize("layout", ["plain", "worktree", "submodule"])
async def test_git_commits_as_the_author_in_home(open_shell, mode, tmp_path, layout):
    main = root = repository(tmp_path / "main")
    if layout == "worktree":
        root = tmp_path / "linked"
        git(main, "worktree", "add", "-q", root)
    elif layout == "submodule":
        root = main / "part"
        git(main, "submodule", "add", "-q", repository(tmp_path / "upstream"), "part")
    shell = open_shell(mode, roots=(root,))
    work = "echo b > b && git add -A && git commit -qm second && git tag x && git tag -d x >/dev/null && git status -s"
    result = await shell.run(work)
    assert result.text == "exit 0"
    assert git(root, "log", "-1", "--format=%an %s") == "Only In Home second"
    if layout != "plain":
        assert (await shell.run(f"cat {main}/a.txt")).failed
        hook = Path(git(root, "rev-parse", "--path-format=absolute", "--git-path", "hooks/pre-commit"))
        await shell.run(f"echo x > {hook}")
        assert not hook.exists()


@needs("git")
async def test_git_does_not_prune_a_checkout_that_it_cannot_see(shell, ws, tmp_path):
    other = tmp_path / "other"
    git(repository(ws), "worktree", "add", "-q", other)
    (other / "staged").write_text("canary")
    git(other, "add", "staged")
    assert await output_of(shell, "git worktree prune -v && git gc -q") == ""
    assert git(other, "status", "--short") == "A  staged"
    assert (await shell.run(f"cat {other}/staged")).failed


async def test_home_exists_even_with_nothing_to_show(shell, home):
    (home / ".gitconfig").unlink()
    assert await output_of(shell, "cd && pwd") == f"{home}\n"


async def test_sys_can_be_listed_but_not_read(shell):
    assert "devices\n" in await output_of(shell, "ls /sys")
    assert (await shell.run("cat /sys/class/net/lo/address")).failed


@needs("git")
async def test_git_settings_come_along_but_credentials_do_not(shell, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/config").write_text("[include]\n\tpath = ~/.gitconfig.local\n")
    (home / ".gitconfig.local").write_text("[alias]\n\tst = status\n")
    (home / ".config/git/credentials").write_text("canary")
    assert await output_of(shell, "git config alias.st") == "status\n"
    assert "canary" not in (await shell.run("cat ~/.config/git/credentials $XDG_CONFIG_HOME/git/*")).text


@needs("git")
async def test_a_subfolder_of_a_repository_gets_advice(open_shell, mode, ws):
    (repository(ws) / "sub").mkdir()
    assert "serve the repository's root" in (await open_shell(mode, roots=(ws / "sub",)).run("git status")).notice


async def test_a_venv_runs_pytest(open_shell, mode, ws):
    packages = Path(pytest.__file__).parents[1]
    (ws / "test_a.py").write_text("def test_a(tmp_path, capfd):\n    (tmp_path / 'f').touch()\n")
    shell = open_shell(mode, read_paths=(str(packages),))
    await output_of(shell, f"{PYTHON} -m venv --without-pip .venv")
    run = f"source .venv/bin/activate; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={packages} python -m pytest -q"
    # The default temp folder of pytest is the one that holds this workspace.
    assert "1 passed" in await output_of(shell, f"{run} --basetemp $TMPDIR/inner")


MULTIPROCESSING = """
import multiprocessing, os, pty, sys
if __name__ == "__main__":
    for method in sys.argv[1:]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    near, far = pty.openpty()
    os.write(far, b"tty")
    print(os.read(near, 3).decode())
"""


@pytest.mark.parametrize("abi", [4, 99])
async def test_multiprocessing_and_terminals(open_shell, mode, ws, old_landlock, abi):
    from tools.shell.runner.confinement import landlock

    old_landlock(abi)
    (ws / "work.py").write_text(MULTIPROCESSING)
    shell = open_shell(mode)
    assert await output_of(shell, f"{PYTHON} work.py fork spawn") == "[1, 2]\n[1, 2]\ntty\n"
    result = await shell.run(f"{PYTHON} work.py forkserver")
    if mode == "landlock" and min(abi, landlock.abi()) < landlock.SOCKET_PATHS_ABI:
        assert "Unix sockets" in result.notice
        assert "set_start_method" in result.notice
    else:
        assert result.text == "exit 0\n[1, 2]\ntty\n"


@needs("gcc", "make")
async def test_gcc_and_make(shell, ws):
    (ws / "hi.c").write_text('#include <stdio.h>\nint main(void) { puts("built"); }\n')
    (ws / "Makefile").write_text("all: hi\n\t./hi\nclean:\n\trm -rf hi\n")
    assert await output_of(shell, "make -s -j2 CC=gcc && make -s clean && ls") == "built\nMakefile\nhi.c\n"


@needs("node", "npm")
async def test_npm_installs_a_local_package_and_runs_a_script(shell, ws, home):
    (ws / "lib").mkdir()
    (ws / "lib/package.json").write_text(json.dumps({"name": "lib", "version": "1.0.0"}))
    (ws / "lib/index.js").write_text("console.log('from lib')")
    (ws / "package.json").write_text(json.dumps({"scripts": {"go": "node -e \"require('lib')\""}}))
    work = "npm pack -s ./lib && npm install -s --no-audit ./lib-1.0.0.tgz && npm run -s go"
    assert (await output_of(shell, work, timeout=50)).endswith("from lib\n")
    assert not (home / ".npm").exists()


@needs("uv")
async def test_uv_run(shell, ws):
    (ws / "pyproject.toml").write_text('[project]\nname = "p"\nversion = "1"\n')
    result = await shell.run(f"uv run -q --offline --python {PYTHON} python -c 'print(6 * 7)'")
    assert (result.text, result.notice) == ("exit 0\n42\n", "")


@needs("zsh")
async def test_a_here_document_in_zsh(shell):
    assert await output_of(shell, "zsh -c 'cat <<E\nhere\nE'") == "here\n"


async def test_a_dev_server_is_fetched_by_the_next_command(open_shell, mode, ws):
    (ws / "index.html").write_text("served")
    shell = open_shell(mode)
    started = await shell.run(f"{PYTHON} -m http.server 0 --bind 127.0.0.1", background=True)
    port = started.text.partition("port ")[2].split()[0]
    fetch = f"import urllib.request as r; print(r.build_opener(r.ProxyHandler({{}})).open('http://127.0.0.1:{port}').read())"
    assert await output_of(shell, f'{PYTHON} -c "{fetch}"') == "b'served'\n"


async def test_node_under_nvm_is_found_from_a_short_path(shell, home, monkeypatch):
    for version in ("v18.2.0", "v20.9.0", "v20.11.1", "v22.1.0"):
        node = home / f".nvm/versions/node/{version}/bin/node"
        node.parent.mkdir(parents=True)
        node.write_text(f"#!/bin/sh\necho {version}\n")
        node.chmod(0o755)
    (home / ".nvm/alias").mkdir()
    (home / ".nvm/alias/default").write_text("20\n")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert await output_of(shell, "node -v") == "v20.11.1\n"


RESOLVE_THROUGH_A_LINK = """
set -e
mount -t tmpfs tmpfs other && echo 'nameserver 127.0.0.1' > other/resolv.conf && echo canary > other/beside
mkdir etc && cp /etc/passwd /etc/ld.so.cache etc/ && ln -s "$PWD/other/resolv.conf" etc/resolv.conf
mount --bind etc /etc
"$PYTHON" -c "
import fcntl, socket, struct, subprocess, sys, threading
fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))
server = socket.socket(type=socket.SOCK_DGRAM); server.bind(('127.0.0.1', 53))
def answer():
    while True:
        asked, peer = server.recvfrom(512)
        record = bytes.fromhex('c00c 0001 0001 0000003c 0004 7f000007')
        server.sendto(asked[:2] + bytes.fromhex('8180 0001 0001 0000 0000') + asked[12:] + record, peer)
threading.Thread(target=answer, daemon=True).start()
subprocess.run(sys.argv[1:])" "$@"
"""


@needs("unshare", "mount")
def test_names_resolve_when_resolv_conf_links_into_another_mount(mode, ws, home):
    require("namespaces")
    (ws.parent / "other").mkdir()
    lookup = f"command={PYTHON} -c \"import socket; print(socket.gethostbyname('canary.test'))\"; cat ../other/beside"
    call = [*COMMAND, "call", str(ws), "run_command", lookup, "--sandbox", mode, "--allow-network"]
    done = subprocess.run(
        ["unshare", "-Urmn", "bash", "-c", RESOLVE_THROUGH_A_LINK, "bash", *call],
        cwd=ws.parent,
        env=os.environ | {"PYTHON": PYTHON},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "127.0.0.7" in done.stdout, done
    assert "canary\n" not in done.stdout


@needs("java")
async def test_java_has_a_temp_folder_that_it_can_write(shell):
    settings = await output_of(shell, "java -XshowSettings:properties -version")
    folder = settings.partition("java.io.tmpdir = ")[2].partition("\n")[0]
    await output_of(shell, f"test -n '{folder}' && touch '{folder}/made'")


async def test_go_and_node_that_were_unpacked_in_home_find_their_own_files(shell, home, monkeypatch):
    own = ["sdk/go/pkg/tool/compile", "sdk/go/src/fmt.go", "node/lib/node_modules/npm/index.js"]
    for name in (*own, "sdk/go/bin/go", "node/bin/node", "sdk/notes", "node/etc/npmrc"):
        lay(home / name, "found\n")
    monkeypatch.setenv("PATH", f"{home}/sdk/go/bin:{home}/node/bin:/usr/bin:/bin")
    assert await output_of(shell, f"cd && cat {' '.join(own)}") == "found\n" * 3
    assert "found" not in (await shell.run("cat ~/sdk/notes ~/node/etc/npmrc")).text
