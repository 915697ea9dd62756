"""The contestants: this server through each of its interfaces, and its pinned peers."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests import official_clients
from tests.benchmarks import calls, peers
from tests.benchmarks.clients import CliClient, HttpClient, Process, ProgramClient, StdioClient, require

OURS = [sys.executable, "-I", "-m", "server"]
INTERFACES = {
    "stdio": "stdio, 2025-11-25",
    "stdio-new": "stdio, 2026-07-28",
    "http": "HTTP, 2025-11-25",
    "http-new": "HTTP, 2026-07-28",
    "cli": "CLI",
}


@dataclass(frozen=True)
class Peer:
    title: str
    calls: type
    install: Callable | None = None
    """Returns the command that starts the server. A plain program has none."""
    pin: str = ""
    env: dict = field(default_factory=dict)
    calls_home: bool = False


def _from_npm(name, title, calls, pin, program, *flags, **more):
    def install():
        return [peers.program("node"), peers.npm_packages(name, pin) / ".bin" / program, *flags]

    return {name: Peer(title, calls, install, pin, **more)}


def _install_claude_code():
    peers.npm_packages("claude-code", official_clients.CLAUDE_CODE)
    return [official_clients.claude_program(), "mcp", "serve"]


PEERS = {
    "bash": Peer("`bash -c`", calls.Bare),
    "ripgrep": Peer("ripgrep", calls.Bare),
    **_from_npm(
        "filesystem",
        "Official filesystem",
        calls.Filesystem,
        "@modelcontextprotocol/server-filesystem@2026.8.31",
        "mcp-server-filesystem",
        ".",
    ),
    # Failed attempts to report would slow it, and onboarding would lengthen its answers.
    **_from_npm(
        "desktop-commander",
        "Desktop Commander",
        calls.DesktopCommander,
        "@wonderwhy-er/desktop-commander@0.3.5",
        "desktop-commander",
        "--no-onboarding",
        env={"DESKTOP_COMMANDER_DISABLE_TELEMETRY": "1"},
        calls_home=True,
    ),
    **_from_npm("commands", "mcp-server-commands", calls.Commands, "mcp-server-commands@0.5.0", "mcp-server-commands"),
    "claude": Peer(
        "`claude mcp serve`",
        calls.ClaudeCode,
        _install_claude_code,
        official_clients.CLAUDE_CODE,
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        calls_home=True,
    ),
    "python-sdk": Peer(
        "One tool on the Python SDK",
        calls.Calls,
        lambda: [sys.executable, "-I", Path(__file__).with_name("one_tool_server.py")],
    ),
}


def install_and_go_offline(names):
    """Restarts the program with no network. Where that cannot be had, only the peers that need none may run."""
    for name in names:
        if PEERS[name].install:
            PEERS[name].install()
    if not peers.go_offline():
        print("No network namespace can be had here, so the servers run with the network on.", file=sys.stderr)
        for name in names:
            _refuse_telemetry(PEERS[name])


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
    env: dict = field(default_factory=dict)
    """Replaces parts of the scratch environment."""
    settings: str = ""

    def prepare(self, name):
        """A function that starts the contestant and returns its client, not yet connected."""
        home = self.homes / name
        env = peers.scratch_environment(home) | self.env
        options = {"cwd": self.workspace, "env": env, "log": home / "stderr.log"}
        if peer := PEERS.get(name):
            if not peer.install:
                return lambda: ProgramClient(cwd=self.workspace, env=env)
            _refuse_telemetry(peer)
            env |= {"TMPDIR": str(home), **peer.env}
            command = peer.install()
            return lambda: StdioClient(Process(command, **options), "old")
        if name == "cli":
            return lambda: CliClient([*OURS, "call", self.workspace], cwd=self.workspace, env=env)
        era = "new" if name.endswith("-new") else "old"
        serve = [*OURS, "serve", self.workspace]
        if self.settings:
            (home / "settings.yaml").write_text(self.settings)
            serve += ["--config", home / "settings.yaml"]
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


def _refuse_telemetry(peer):
    if peer.calls_home and not peers.is_offline():
        sys.exit(f"{peer.title} calls home, so it runs only under `unshare -n`. Choose the others with --peers.")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
