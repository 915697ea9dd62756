import json
import socket
import subprocess
import sys

import pytest

from tests import samples

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tries Linux's confinement")

TRIAL = """
import json, os, socket, sys
from tools.shell import readers
from tools.shell.runner.confinement import landlock
from tools.shell.runner.confinement import namespaces

def missing(*arguments):
    raise OSError

layers, canary, port = sys.argv[1:]
if "landlock" not in layers:
    landlock.abi = lambda: 0
if "namespaces" not in layers:
    namespaces.enter_read_only_root = missing
attempts = {
    "read": lambda: open(canary).read(),
    "list": lambda: os.listdir(os.path.dirname(canary)),
    "write": lambda: open(canary, "a").close(),
    "create": lambda: open(canary + ".new", "w").close(),
    "connect": lambda: socket.socket().connect(("127.0.0.1", int(port))),
    "signal": lambda: os.kill(os.getppid(), 0),
    "import": lambda: __import__("pypdfium2"),
}
if layers != "none":
    readers.confine_worker()
worked = []
for name, attempt in attempts.items():
    try:
        attempt()
        worked.append(name)
    except OSError:
        pass
print(json.dumps(worked))
"""


@pytest.mark.parametrize("layers", ["none", "landlock", "namespaces", "landlock namespaces"])
def test_a_worker_reaches_its_own_code_and_nothing_else(tmp_path, layers):
    from tools.shell.runner.confinement import landlock

    can_unshare = "from tools.shell.runner import namespaces; namespaces.enter_read_only_root([])"
    if "landlock" in layers and not landlock.abi():
        pytest.skip("this kernel has no Landlock")
    if layers == "namespaces" and "PermissionError" in subprocess.getoutput(f"{sys.executable} -c '{can_unshare}'"):
        pytest.skip("user namespaces are not allowed here")
    (tmp_path / "canary").write_text("canary")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [layers, tmp_path / "canary", str(listener.getsockname()[1])]
        worked = json.loads(subprocess.check_output([sys.executable, "-I", "-c", TRIAL, *arguments]))
    assert worked == (
        ["read", "list", "write", "create", "connect", "signal", "import"] if layers == "none" else ["import"]
    )


@pytest.mark.anyio
async def test_the_servers_workers_are_confined(tools, ws):
    (ws / "a.pdf").write_bytes(samples.pdf("word"))
    assert "word" in (await tools.read_file(path="a.pdf")).text
    [worker] = tools.agent.workspace.converter._pool._idle
    with open(f"/proc/{worker._process.pid}/status") as status:
        assert {"NoNewPrivs:\t1\n", "Seccomp:\t2\n"} <= set(status)
