"""Runs programs as an ordinary user when the tests run as root, whom the kernel refuses much less.

`python -m tests.ordinary_user [pytest arguments]` runs the tests that are marked `ordinary_user` that way.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import peers

REPOSITORY = Path(__file__).parents[1]
NOBODY = 65534


def can_become_nobody():
    return subprocess.run(["unshare", "-m", "true"], capture_output=True, check=False).returncode == 0


def run_as_nobody(command, home, *, uid=NOBODY, **options):
    """Runs in a mount namespace of its own, where a passable folder stands in for each closed one on the way."""
    programs = {Path(found).parent for name in ("cargo", "uv") if (found := shutil.which(name))}
    rustup = [
        folder for folder in [os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")] if os.path.isdir(folder)
    ]
    places = (sys.base_prefix, sys.prefix, REPOSITORY, home.parent, *programs, *rustup, *peers.CACHE.glob("pnpm"))
    wanted = sorted({Path(path).resolve() for path in places})
    steps, covered = [], set()
    for number, path in enumerate(wanted, start=3):
        closed = [folder for folder in reversed(path.parents) if not folder.stat().st_mode & 0o001]
        if closed:
            steps.insert(0, f"exec {number}< {shlex.quote(str(path))}")
            if closed[0] not in covered:
                covered.add(closed[0])
                steps.append(shlex.join(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", str(closed[0])]))
            steps.append(shlex.join(["mkdir", "-p", str(path)]))
            steps.append(shlex.join(["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{number}", str(path)]))
            steps.append(f"exec {number}<&-")
    for path in (home.parent, *home.parent.rglob("*")):
        os.chown(path, uid, NOBODY)
    user = ["setpriv", f"--reuid={uid}", f"--regid={NOBODY}", "--clear-groups", *map(str, command)]
    script = "\n".join(["set -e", "umask 022", *steps, f"exec {shlex.join(user)}"])
    environment = {"PATH": ":".join(["/usr/sbin:/usr/bin:/sbin:/bin", *map(str, programs)]), "HOME": str(home)}
    environment["WORKSPACE_TOOLS_PEERS"] = str(peers.CACHE.resolve())
    environment |= {"RUSTUP_HOME": rustup[0]} if rustup else {}
    return subprocess.run(["unshare", "-m", "bash", "-c", script], env=environment, cwd="/", check=False, **options)


def main(arguments):
    if sys.platform != "linux" or os.geteuid():
        print("Nothing to do: the main run of the tests is not root's on Linux.")
        return 0
    if not can_become_nobody():
        print("Skipped: root cannot make a mount namespace here.")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        home.mkdir()
        options = ["-m", "ordinary_user", "-p", "no:cacheprovider", "--basetemp", Path(folder, "tests"), *arguments]
        return run_as_nobody(["env", "-C", REPOSITORY, sys.executable, "-B", "-m", "pytest", *options], home).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
