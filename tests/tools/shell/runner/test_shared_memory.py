import ctypes
import os
import secrets
import socket
import sys
from pathlib import Path

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, lay, output_of

pytestmark = [pytest.mark.anyio, LINUX_ONLY]

PROGRAM = """
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_long
own_key, users_key, users = map(int, sys.argv[1:])
own = libc.shmget(own_key, 64, 0o1600)
assert own == libc.shmget(own_key, 64, 0) >= 0
assert libc.shmget(own_key, 64, 0o3600) == -1 and ctypes.get_errno() == errno.EEXIST
ctypes.memmove(libc.shmat(own, None, 0), b"shared", 6)
print(ctypes.string_at(libc.shmat(own, None, 0)).decode())
print(libc.shmget(users_key, 0, 0), libc.shmget(users_key, 1, 0o1600), end=" ")
print(libc.shmat(users, None, 0), libc.shmctl(users, 0, None))
"""


async def test_commands_have_shared_memory_of_their_own_and_none_of_the_users(open_shell, ws):
    def keys():
        return {int(row.split()[0]) for row in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]}

    shell, libc, key = open_shell("landlock"), ctypes.CDLL(None), 1 + secrets.randbelow(2**30)
    lay(ws / "program.py", PROGRAM)
    canary = libc.shmget(key + 1, 64, 0o3600)
    try:
        command = f"{os.path.realpath(sys.executable)} program.py {key} {key + 1} {canary}"
        assert await output_of(shell, command) == "shared\n-1 -1 -1 -1\n"
        assert key in keys()
        await shell.aclose()
        assert keys() & {key, key + 1} == {key + 1}
    finally:
        libc.shmctl(canary, 0, None)


@pytest.mark.ordinary_user
@pytest.mark.parametrize("abi", [4, 99])
async def test_postgresql_runs_under_landlock(open_shell, old_landlock, abi):
    if not (programs := next(Path("/usr/lib/postgresql").glob("*/bin"), None)):
        pytest.skip("needs PostgreSQL")
    if os.geteuid() == 0:
        pytest.skip("PostgreSQL does not run as root")
    old_landlock(abi)
    shell = open_shell("landlock")
    with socket.create_server(("127.0.0.1", 0)) as free:
        setup = f"export PATH={programs}:$PATH PGDATA=$TMPDIR/db PGPORT={free.getsockname()[1]}; "
    await output_of(shell, setup + "initdb -N -A trust", timeout=50)
    started = await shell.run(setup + 'pg_ctl -w start -o "-k $TMPDIR"')
    if started.failed:
        assert "Start PostgreSQL with -k ''" in started.notice
        started = await shell.run(setup + """pg_ctl -w start -o "-k ''" """)
    assert not started.failed, started
    assert await output_of(shell, setup + "psql -h localhost postgres -Atc 'select 6 * 7'") == "42\n"
