"""What a masked file looks like from inside, and what the result says of it."""

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, allow, lay, output_of, requests, revoke

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


async def test_a_failure_that_names_a_denied_file_says_so(open_shell, ws):
    (ws / "app").mkdir()
    (ws / "app/.env").write_text("canary")
    (ws / "start").write_text("echo 'node: ./.env: not found'; exit 9")
    shell = open_shell("namespaces")
    for command in ("cd app; false --env-file=.env", "bash start", f"test -r {ws}/app/.env"):
        assert "app/.env is kept from commands by deny_paths" in (await shell.run(command)).notice, command
    for command in ("echo .env", "false process.env .env.example", "cat .env.local", "cat other/.env"):
        assert (await shell.run(command)).notice == "", command


@pytest.mark.parametrize("with_job", [False, True])
async def test_a_refused_path_becomes_a_request_and_its_grant_loses_no_job(shell, ws, home, with_job):
    data, sink = lay(home / "data/file"), home / "sink"
    sink.mkdir()
    await shell.run("cat" if with_job else "true", background=True)
    for kind, path, command in (("read", data, f"cat {data}"), ("write", sink, f"cd {sink}/ && echo x > {sink}/f")):
        if kind == "read":
            assert "workspace-tools allow" in (await shell.run(command)).notice
            assert requests(shell) == [(kind, str(path))]
        allow(shell, kind, path)
        await output_of(shell, command)
    assert (await shell.run(f"echo x > {data}")).failed
    assert ("write", str(data)) in requests(shell)
    if with_job:
        assert (await shell.manage("1", "alive")).text == "job 1 running\nalive\n"
    revoke(shell, "write", sink)
    assert (await shell.run(f"cat {sink}/f")).failed


async def test_a_grant_around_the_workspace_uncovers_nothing_while_a_job_runs(open_shell, mode, ws, tmp_path):
    lay(ws / ".mcp.json")
    lay(tmp_path / "beside/file", "beside")
    lay(tmp_path / "beside/other-agent/file")
    shell = open_shell(mode, hidden=(tmp_path / "beside/other-agent",))
    await shell.run("cat", background=True)
    allow(shell, "read", tmp_path)
    assert await output_of(shell, "touch made && cat ../beside/file") == "beside"
    assert (await shell.run("cat ../beside/other-agent/file")).failed
    assert (await shell.run("echo >> .mcp.json")).failed == (mode == "namespaces")


async def test_no_request_is_made_for_keys(shell, home):
    for name in (".ssh/id_ed25519", ".gnupg/pubring.kbx"):
        assert "private to the user" in (await shell.run(f"cat {lay(home / name)}")).notice
    assert not requests(shell)


async def test_a_command_that_has_nothing_to_do_with_an_env_file_raises_no_word_of_it(open_shell, mode, ws):
    lay(ws / ".env", "API_KEY=canary-1234\nPORT=80\n")
    lay(ws / "app.py", "raise SystemExit('API_KEY is missing: cannot load .env')")
    commands = ("exit 7", "seq 1 100000", "ls -a; false", "cat app.py; false", "cd . && sed -n 1p app.py | head")
    for command in (*commands, "echo 'OTHER_KEY is not set'; false", "echo PORT 80; false"):
        # Each `call` is a server of its own.
        assert ".env" not in (await (shell := open_shell(mode)).run(command)).notice, command
    assert ".env" not in (await shell.run('read -p "Name? " n; sleep 200', background=True)).notice
    assert not requests(shell)


@pytest.mark.parametrize(("end", "background"), [("exit 1", False), ("exit 0", False), ("read line", True)])
async def test_a_program_that_misses_a_variable_of_an_env_file_raises_a_request(open_shell, ws, end, background):
    lay(ws / ".env", "PORT=80\n")
    lay(ws / "api/.env", "export API_KEY=canary-1234\n")
    lay(ws / "app", f'[ -r api/.env ] && . api/.env; [ "$API_KEY" ] && exit; echo "API_KEY is not set"; {end}')
    shell = open_shell("namespaces")
    notice = (await shell.run("sh app", background=background)).notice
    assert "API_KEY is set in api/.env, which deny_paths keeps from commands" in notice
    assert requests(shell) == [("use", "api/.env")]
    allow(shell, "use", "api/.env")
    assert await output_of(shell, "sh app") == ""
