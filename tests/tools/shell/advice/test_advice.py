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
