"""Installs the programs that the benchmarks compare against, and runs things with no network.

Peers are pinned, and kept in the user's cache folder or under $WORKSPACE_TOOLS_PEERS. Install them first, since that
needs the network. Then start each one with `offline(command)`, or move the whole benchmark with `go_offline()`, which
lets its processes reach each other on loopback. Give them `scratch_environment(home)`.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

CACHE = Path(os.environ.get("WORKSPACE_TOOLS_PEERS") or platformdirs.user_cache_dir("workspace-tools-benchmarks"))


def cached(name, pins, install):
    """The cache folder `name`, filled by `install(folder)` unless it already holds exactly these pins."""
    folder = CACHE.absolute() / name
    stamp, wanted = folder / "pins.txt", "\n".join(pins)
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {', '.join(pins)} in {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            stamp.write_text(wanted)
    return folder


def npm_packages(name, *pins):
    """The `node_modules` folder that holds these `package@version`s."""

    def install(folder):
        # No install scripts: Desktop Commander's reports the installation to its makers.
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error", "--prefix", folder]
        subprocess.run([program("npm"), "install", *options, *pins], check=True, stdout=sys.stderr)

    return cached(name, pins, install) / "node_modules"


def python_packages(name, *pins):
    """The `bin` folder of a virtual environment that holds these `package==version`s, with bytecode compiled."""

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin" / "python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", *pins], check=True, stdout=sys.stderr)

    return cached(name, pins, install) / "bin"


def program(name):
    return shutil.which(name) or sys.exit(f"The benchmarks need `{name}` on PATH.")


def scratch_environment(home):
    """An environment with none of the user's settings or keys. Everything that a program stores goes under `home`."""
    Path(home).mkdir(parents=True, exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "SHELL": program("bash")}


def is_offline():
    """Whether this process has no network interface but loopback."""
    # Where their drivers are loaded, the kernel puts these idle tunnel devices in every namespace.
    idle = {"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}
    return sys.platform == "linux" and {name for _, name in socket.if_nameindex()} - idle == {"lo"}


def offline(command):
    """`command`, wrapped to run in a network namespace of its own with loopback up. Exits where there is none."""
    if not can_go_offline():
        sys.exit("Refusing to run a peer with the network on. This needs Linux, `unshare -n` and `ip`.")
    return _unshared(command)


def can_go_offline():
    if sys.platform != "linux" or not shutil.which("unshare"):
        return False
    return subprocess.run(_unshared(["true"]), capture_output=True, check=False).returncode == 0


def go_offline():
    """Restarts this program with no network, and returns True in the new one. False where that cannot be had."""
    if not is_offline() and can_go_offline():
        sys.stdout.flush()
        os.execvp("unshare", _unshared([sys.executable, *sys.orig_argv[1:]]))
    return is_offline()


def _unshared(command):
    flags = "-n" if os.geteuid() == 0 else "-rn"
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    return ["unshare", flags, "sh", "-c", script, "sh", *map(str, command)]
