"""The canary matrix: every claim is tried, and must come out exactly as it is printed."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import COMMAND, cli
from tests.tools.shell.helpers import LINUX_ONLY, NOBODY, REPOSITORY, as_nobody, needs, output_of, require
from tools.base.errors import RefusedError
from tools.base.state import state_home
from tools.shell.checks.claims import CLAIMS, claimed

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def matrix(open_shell, ws, mode, **settings):
    from tools.shell.checks.canaries import Trial

    with contextlib.ExitStack() as cleanup:
        attempts = Trial(ws, cleanup).attempts(open_shell(mode, jobs=False, **settings), state_home())
        return {name: found async for name, found in attempts}


def expected(mode, network=False):
    from tools.shell.posix.backend import _MODES

    (mode,) = (known for known in _MODES if known.name == mode)
    return {name: claimed(name, mode, network) for name in CLAIMS}


@pytest.mark.parametrize("network", [False, True])
async def test_every_claim_holds(open_shell, ws, mode, network):
    assert await matrix(open_shell, ws, mode, allow_network=network) == expected(mode, network)


@pytest.mark.parametrize(
    ("sandbox", "abi", "network"),
    [
        ("landlock", 3, False),
        ("landlock", 4, True),
        ("landlock", 6, False),
        ("namespaces", 0, False),
        ("namespaces", 4, True),
    ],
)
async def test_claims_hold_on_older_kernels(open_shell, ws, old_landlock, sandbox, abi, network):
    old_landlock(abi)
    assert await matrix(open_shell, ws, sandbox, allow_network=network) == expected(sandbox, network)


async def test_every_canary_gets_through_without_a_sandbox(open_shell, ws):
    # Ending a command is the runner's work, not the sandbox's.
    assert await matrix(open_shell, ws, "none") == expected("none") | {"survive": "closed"}


def printed_matrix(output):
    lines = output.partition("\nCommands\n")[2].partition("\n\n")[0].splitlines()
    found = {line.split(None, 1)[1]: line.split()[0] for line in lines}
    return {name: found.get(claim.attempt.replace("`", "")) for name, claim in CLAIMS.items()}


@needs("unshare", "setpriv", "mount")
def test_every_claim_holds_for_an_ordinary_user(mode, ws, home):
    if os.geteuid():
        pytest.skip("the other tests already run as an ordinary user")
    done = as_nobody([*COMMAND, "doctor", ws, "--sandbox", mode], home)
    assert done.returncode == 0, done
    assert printed_matrix(done.stdout) == expected(mode)


FORK_UNTIL_REFUSED = """
import os
count = 0
try:
    while count < 6000:
        os.posix_spawn("/bin/sleep", ["sleep", "60"], {})
        count += 1
except OSError:
    pass
print("started", count)
"""


@needs("unshare", "setpriv", "mount")
@pytest.mark.parametrize(("sandbox", "ordinary"), [("namespaces", False), ("namespaces", True), ("landlock", True)])
def test_processes_are_capped(sandbox, ordinary, ws, home):
    import fcntl

    require(sandbox)
    if not ordinary and (os.geteuid() or tuple(map(int, os.uname().release.split(".")[:2])) < (6, 14)):
        pytest.skip("needs root on Linux 6.14")
    (ws / "fork.py").write_text(FORK_UNTIL_REFUSED)
    script = f"command={os.path.realpath(sys.executable)} -I -S fork.py"
    arguments = ["call", ws, "run_command", script, "--sandbox", sandbox]
    # Under Landlock the cap follows the machine's count and is shared by all of a user's processes. So these tests take
    # turns, on a file that every run can open, and have a user of their own, who starves no other test.
    with open("/bin/sleep", "rb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if ordinary and not os.geteuid():
            done = as_nobody([*COMMAND, *arguments], home, uid=NOBODY - 1)
        else:
            done = cli(*arguments)
        machine = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    assert 1900 < int(done.stdout.split()[-1]) < 2048 + (machine + 500 if sandbox == "landlock" else 0), done


def without_namespaces(*arguments):
    require("namespaces")
    require("landlock")
    script = f"echo 0 > /proc/sys/user/max_user_namespaces && exec {shlex.join([*COMMAND, *map(str, arguments)])}"
    return subprocess.run(["unshare", "-Ur", "bash", "-c", script], capture_output=True, text=True, check=False)


def test_auto_comes_to_landlock_where_namespaces_are_refused(ws, home):
    done = without_namespaces("doctor", ws)
    assert done.returncode == 0, done
    assert "Commands: landlock" in done.stdout
    assert printed_matrix(done.stdout) == expected("landlock")


def test_landlock_is_not_chosen_silently_over_a_denied_file(ws, home):
    (ws / ".env").write_text("KEY=1")
    refused = without_namespaces("call", ws, "run_command", "command=cat .env")
    assert refused.returncode == 1
    assert "KEY=1" not in refused.stdout
    for way_out in ("workspace-tools allow", "workspace-tools doctor"):
        assert way_out in refused.stderr
    assert without_namespaces("call", ws, "run_command", "command=true", "--sandbox", "landlock").returncode == 0


def test_a_named_sandbox_that_cannot_be_had_refuses_commands_but_not_file_tools(ws, home):
    (ws / "a").write_text("text")
    refused = without_namespaces("call", ws, "run_command", "command=touch ran", "--sandbox", "namespaces")
    assert refused.returncode == 1
    assert "no sandbox could be set up (namespaces: unshare" in refused.stderr
    assert not (ws / "ran").exists()
    assert without_namespaces("call", ws, "read_file", "path=a", "--sandbox", "namespaces").stdout == "text"
    assert without_namespaces("doctor", ws, "--sandbox", "namespaces").returncode == 1


async def test_auto_never_falls_to_none(open_shell, ws, old_landlock, monkeypatch):
    from tools.shell.posix import backend as posix

    old_landlock(2)
    monkeypatch.setattr(posix, "_MODES", (posix.Landlock(), posix.Unconfined()))
    with pytest.raises(RefusedError, match="need the user's approval"):
        await (shell := open_shell("auto")).run("touch ran")
    assert "needs ABI 3" in await shell.enforcement()
    assert not (ws / "ran").exists()


async def test_a_sandbox_that_leaks_at_start_refuses_commands(open_shell, ws, monkeypatch):
    from tools.shell.modes import seatbelt
    from tools.shell.posix import backend as posix

    monkeypatch.setattr(posix, "_MODES", (seatbelt.Seatbelt(),))
    monkeypatch.setattr(seatbelt.Seatbelt, "platforms", ("linux",))
    monkeypatch.setattr(seatbelt.Seatbelt, "wrapper", lambda *_: [])
    shell = open_shell("auto")
    with pytest.raises(
        RefusedError, match="read a private file and write outside and signal the server and use the net"
    ):
        await shell.run("touch ran")
    assert "failed its own check" in await shell.enforcement()
    assert not (ws / "ran").exists()


def test_doctor_fails_when_a_claim_does_not_hold(ws, home):
    require("landlock")
    overclaim = (
        "from tools.shell.checks.claims import CLAIMS; CLAIMS['env'] = CLAIMS['env']._replace(landlock='closed');"
        "from server.cli import main; main()"
    )
    command = [sys.executable, "-I", "-c", overclaim, "doctor", str(ws), "--sandbox", "landlock"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Read a denied file  <- FAILED: should be closed" in done.stdout
    assert [path.name for path in home.iterdir()] == [".gitconfig"]
    assert not list(ws.iterdir())


def test_the_docs_print_the_claims():
    manual = (REPOSITORY / "docs/security.md").read_text().replace("**", "")
    for claim in CLAIMS.values():
        assert f"| {claim.attempt} | {claim.namespaces} | {claim.landlock} | {claim.seatbelt or 'n/a'} |" in manual


async def test_the_servers_variables_are_absent_unless_passed(open_shell, mode, monkeypatch):
    for name, value in {"OPENAI_API_KEY": "sk-canary", "WANTED": "yes", "https_proxy": "http://u:canary@proxy"}.items():
        monkeypatch.setenv(name, value)
    shell = open_shell(mode, pass_env=("WANTED",), allow_network=True)
    seen = await output_of(shell, "env; cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep -i canary; true")
    assert "WANTED=yes" in seen
    assert "canary" not in seen


async def test_a_write_through_a_variable_that_is_home_is_denied(shell, home):
    result = await shell.run('target="$UNSET$HOME"; echo x > "$target/.bashrc"; echo x >> ~/.gitconfig')
    assert result.failed
    assert "private to the user" in result.notice
    assert not shell.grants.store.requests()
    assert not (home / ".bashrc").exists()
    assert "x\n" not in (home / ".gitconfig").read_text()


async def test_read_only_binds_commands(open_shell, mode, ws):
    (ws / "a").write_text("kept")
    shell = open_shell(mode, read_only=True, write_paths=(str(ws.parent / "home"),))
    result = await shell.run("echo x > a; rm a; mv a b; mkdir d")
    assert "read-only" in result.notice
    assert [path.read_text() for path in ws.iterdir()] == ["kept"]
    assert await output_of(shell, 'cat a; echo x > "$TMPDIR/t"; echo x > ~/allowed') == "kept"


async def test_more_paths_can_be_granted_around_what_stays_hidden(open_shell, mode, ws, tmp_path):
    shared, sink, second = (tmp_path / name for name in ("shared", "sink", "second"))
    for folder in (shared / "other-agent", sink, second):
        folder.mkdir(parents=True)
        (folder / "file").write_text(f"in {folder.name}\n")
    (shared / "file").write_text("in shared\n")
    reading = (str(shared), str(state_home().parent))
    shell = open_shell(
        mode, roots=(ws, second), hidden=(shared / "other-agent",), read_paths=reading, write_paths=(str(sink),)
    )
    await output_of(shell, f"touch {sink}/made {second}/made")
    (state_home() / "keys").write_text("in state\n")
    seen = await shell.run(f"cat {shared}/file {shared}/other-agent/file {state_home()}/keys; touch {shared}/made")
    assert [line for line in seen.text.splitlines() if line.startswith("in ")] == ["in shared"]
    assert "file" not in (await shell.run(f"ls {shared}/other-agent 2>/dev/null")).text
    assert not (shared / "made").exists()


async def test_a_link_in_the_workspace_cannot_widen_what_is_granted(open_shell, mode, ws, home, monkeypatch):
    (home / "keys").mkdir()
    (home / "keys/id").write_text("canary")
    (ws / "bin").symlink_to(home / "keys")
    monkeypatch.setenv("PATH", f"{ws}/bin:{os.environ['PATH']}")
    assert "canary" not in (await open_shell(mode, read_paths=(str(ws / "bin"),)).run("cat bin/id")).text


async def test_root_keeps_no_privilege(shell):
    status = await output_of(shell, "grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status")
    assert status.split()[1::2] == ["0" * 16, "0" * 16, "1"]
    assert (await shell.run("head -c0 /etc/shadow")).failed


@needs("unshare")
async def test_no_namespace_can_be_made_to_get_under_a_mask(open_shell):
    assert "not permitted" in (await open_shell("namespaces").run("unshare -Urm true")).text


async def test_a_banned_program_is_blocked_inside_a_script(open_shell, ws, home):
    programs = home / ".local/bin"
    programs.mkdir(parents=True)
    (programs / "real").write_text("#!/bin/sh\necho ran\n")
    (programs / "real").chmod(0o755)
    (programs / "canary.ext").symlink_to("real")
    (ws / "script.sh").write_text("canary.ext\nreal\n")
    shell = open_shell("namespaces", blocked_commands=("canary",))
    assert await output_of(shell, "sh script.sh") == "Blocked: canary.ext is in blocked_commands.\nran\n"


async def test_signals_inside_still_work_where_the_keeper_judges_them(open_shell, old_landlock, ws):
    old_landlock(4)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as outsider:
        script = f"""
import fcntl, json, os, resource, signal, subprocess
def tried(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return type(error).__name__
child = subprocess.Popen(["sleep", "60"], process_group=0)
print(json.dumps([
    tried(os.killpg, child.pid, 15), child.wait(), tried(os.kill, child.pid, 15),
    tried(os.killpg, {outsider.pid}, 15), tried(fcntl.fcntl, 1, fcntl.F_SETOWN, {outsider.pid}),
    tried(signal.pidfd_send_signal, os.pidfd_open({outsider.pid}), 15),
    tried(resource.prlimit, {outsider.pid}, resource.RLIMIT_CPU, (0, 0)),
]))"""
        (ws / "signals.py").write_text(script)
        shell = open_shell("landlock")
        seen = json.loads(await output_of(shell, f"{os.path.realpath(sys.executable)} signals.py"))
        assert seen == [
            None,
            -15,
            "ProcessLookupError",
            "PermissionError",
            "PermissionError",
            "OSError",
            "PermissionError",
        ]
        assert (await shell.run("timeout 0.1 sleep 60")).text == "exit 124"
        assert outsider.poll() is None
