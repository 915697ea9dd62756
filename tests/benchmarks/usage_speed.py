"""Time and memory of `--usage` on a gigabyte of Claude Code's transcripts, beside ccusage.

    python -m tests.benchmarks.usage_speed FOLDER [--megabytes N]

FOLDER is what `usage_clients --keep FOLDER` left. Its real transcripts are copied with new ids until they reach the
size. ccusage adds up what requests cost, so it reads the same files for another answer. Linux only; no network.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import peers

CCUSAGE = "ccusage@20.0.24"
CHATS_IN_A_FILE = 10
IDS = re.compile(rb"(?:call_|msg_)(?=[0-9a-f]{16})")


def multiply(home, projects, size):
    """Returns the number of copies."""
    chat = max((path.read_bytes() for path in home.glob(".claude/projects/*/*.jsonl")), key=len)
    pieces, copies = IDS.split(chat), -(-size // len(chat))
    projects.mkdir(parents=True)
    for copy in range(copies):
        with (projects / f"{copy // CHATS_IN_A_FILE}.jsonl").open("ab") as file:
            file.write((b"id%d_" % copy).join(pieces))
    return copies


def measure(command, env, cwd):
    """Seconds, the peak memory in MB of the largest process, and the output."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, used.ru_maxrss / 1024, json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ccusage = peers.npm_packages("ccusage", CCUSAGE) / ".bin/ccusage"
    if not peers.go_offline():
        sys.exit("Refusing to run a peer with the network on. This needs Linux, `unshare -n` and `ip`.")
    ours = [Path(sys.executable).with_name("token-budget"), "--client", "claude-code", "--format", "json"]
    commands = {
        "token-budget --usage": [*ours, "--usage"],
        "the same without --usage": ours,
        "ccusage": [ccusage, "claude", "daily", "--offline", "--json"],
    }
    source = arguments.folder / "claude-code/home"
    with tempfile.TemporaryDirectory() as scratch:
        home, runs = Path(scratch), {name: [] for name in commands}
        env = peers.scratch_environment(home)
        (home / ".claude.json").write_bytes((source / ".claude.json").read_bytes())
        copies = multiply(source, home / ".claude/projects/copies", arguments.megabytes * 10**6)
        for _ in range(arguments.rounds):
            for name, command in commands.items():
                runs[name].append(measure(command, env, home))
    calls = sum(server["calls"] for server in runs["token-budget --usage"][0][2]["models"][0]["servers"])
    tokens = runs["ccusage"][0][2]["totals"]["totalTokens"]
    print(f"{arguments.megabytes:,} MB, {copies:,} chats. Found: {calls:,} calls here, {tokens:,} tokens by ccusage.")
    for name, results in runs.items():
        seconds, memory, _ = zip(*results, strict=True)
        print(f"{name:26}{statistics.median(seconds):>7.1f} s{max(memory):>7.0f} MB")


if __name__ == "__main__":
    main()
