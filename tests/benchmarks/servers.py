"""The contestants: this server through each of its interfaces, and its pinned peers."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks import calls, peers
from tests.benchmarks.clients import CliClient, HttpClient, Process, StdioClient, require

OURS = [sys.executable, "-I", "-m", "server"]
INTERFACES = {
    "stdio": "stdio, old era",
    "stdio-new": "stdio, new era",
    "http": "HTTP, old era",
    "http-new": "HTTP, new era",
    "cli": "CLI",
}


@dataclass(frozen=True)
class Peer:
    title: str
    calls: type
    pin: str = ""
    program: str = ""

    def command(self, name):
        """Installs the peer if need be."""
        if not self.pin:
            return [sys.executable, "-I", Path(__file__).with_name("one_tool_server.py")]
        if "==" in self.pin:
            return [peers.python_packages(name, self.pin) / self.program]
        return [peers.program("node"), peers.npm_packages(name, self.pin) / ".bin" / self.program]


PEERS = {
    "filesystem": Peer(
        "Official filesystem",
        calls.Filesystem,
        "@modelcontextprotocol/server-filesystem@2026.8.31",
        "mcp-server-filesystem",
    ),
    "desktop-commander": Peer(
        "Desktop Commander", calls.DesktopCommander, "@wonderwhy-er/desktop-commander@0.3.5", "desktop-commander"
    ),
    "commands": Peer("mcp-server-commands", calls.Commands, "mcp-server-commands@0.5.0", "mcp-server-commands"),
    "time": Peer("mcp-server-time", calls.Time, "mcp-server-time==2026.10.19", "mcp-server-time"),
    "python-sdk": Peer("One tool on the Python SDK", calls.Calls),
}


def install_and_go_offline(names):
    """Restarts the program with no network. Where that cannot be had, only the peers that need none may run."""
    for name in names:
        PEERS[name].command(name)
    if not peers.go_offline():
        print("No network namespace can be had here, so the servers run with the network on.", file=sys.stderr)
        _refuse_telemetry(names)


def calls_of(name, call):
    return (PEERS[name].calls if name in PEERS else calls.Ours)(call)


@contextlib.contextmanager
def scratch_folder():
    """In the cache, since /tmp is often in memory, where writes cost less than users pay."""
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=peers.CACHE) as folder:
        yield Path(folder).resolve()


@dataclass(frozen=True)
class Launcher:
    """Starts contestants on one workspace, each with a home of its own under `homes`."""

    workspace: Path
    homes: Path
    our_flags: tuple = ()
    programs: Path | None = None
    """A folder to put first on PATH."""

    def prepare(self, name):
        """A function that starts the contestant and returns its client, not yet connected."""
        home = self.homes / name
        env = peers.scratch_environment(home)
        if self.programs:
            env["PATH"] = f"{self.programs}:{env['PATH']}"
        options = {"cwd": self.workspace, "env": env, "log": home / "stderr.log"}
        if name in PEERS:
            command = PEERS[name].command(name)
            if name == "filesystem":
                command.append(self.workspace)
            if name == "desktop-commander":
                _refuse_telemetry([name])
                # Failed attempts to report would slow it, and onboarding would lengthen its answers.
                env["DESKTOP_COMMANDER_DISABLE_TELEMETRY"] = "1"
                command.append("--no-onboarding")
            return lambda: StdioClient(Process(command, **options), "old")
        if name == "cli":
            return lambda: CliClient([*OURS, "call", *self.our_flags, self.workspace], cwd=self.workspace, env=env)
        era = "new" if name.endswith("-new") else "old"
        serve = [*OURS, "serve", self.workspace, *self.our_flags]
        if name.startswith("stdio"):
            return lambda: StdioClient(Process(serve, **options), era)
        minted = subprocess.run([*OURS, "key", name, self.workspace], env=env, capture_output=True, text=True)
        require(minted.returncode == 0, minted.stderr)
        port = _free_port()
        return lambda: HttpClient(Process([*serve, "--http", str(port)], **options), era, port, minted.stdout.strip())

    @contextlib.contextmanager
    def connected(self, name):
        with contextlib.closing(self.prepare(name)()) as client:
            client.connect()
            yield client


def _refuse_telemetry(names):
    if "desktop-commander" in names and not peers.is_offline():
        sys.exit("Desktop Commander calls home, so it runs only under `unshare -n`. Choose the others with --peers.")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
