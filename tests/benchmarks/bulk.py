"""Commands that change many files: their time through a server, over their time outside. Also the next command's wait.

python -m tests.benchmarks.bulk [--files 2500] [--rounds 5]
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import StdioServer
from tests.tools.workspace.undo.support import fill, git

COMMANDS = {
    "tar x": "mkdir out && tar xf source.tar -C out",
    "cp -r": "cp -r source copy",
    "git checkout": "git -C source checkout -q {branch}",
    "rm -r": "rm -r copy",
}


def make_tree(folder, count):
    """Files of about 8 KB of words, 20 to a folder, all of which differ between two branches."""
    chance, source = random.Random(0), folder / "source"
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    source.mkdir(parents=True)
    git(source, "init", "-q", "--separate-git-dir", str(folder / "source.git"))
    for branch in ("0", "1"):
        git(source, "checkout", "-qb", branch)
        texts = (" ".join(chance.choices(words, k=chance.randrange(100, 1700))) for _ in range(count))
        fill(source, {f"d{number // 20}/f{number}.txt": text for number, text in enumerate(texts)})
        git(source, "add", "-A")
        git(source, "commit", "-qm", branch)
    git(source, "gc", "-q")
    subprocess.run(["tar", "cf", "source.tar", "--exclude=.git", "source"], cwd=folder, check=True)


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def compare(scratch, count, rounds):
    inside, outside = scratch / "inside", scratch / "outside"
    for folder in (inside, outside):
        make_tree(folder, count)
    times = {name: [] for name in COMMANDS}
    with StdioServer(inside) as server:

        def call(command):
            result = server.call("run_command", command=command)
            assert not result["isError"], result

        call("touch first")
        for number in range(rounds):
            for name, template in COMMANDS.items():
                command = template.format(branch=number % 2)
                bare = seconds(subprocess.run, ["bash", "-c", command], cwd=outside, check=True)
                times[name].append((bare, seconds(call, command), seconds(call, "touch next")))
            shutil.rmtree(outside / "out")
            call("rm -r out")
    print(f"{count:,} files, medians of {rounds}\n| | Outside, ms | Inside, ms | Ratio | The next command, ms |")
    for name, rows in times.items():
        bare, served, following = (statistics.median(column) * 1000 for column in zip(*rows, strict=True))
        print(f"| `{name}` | {bare:.0f} | {served:.0f} | {served / bare:.1f} | {following:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=2500)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        os.environ["XDG_STATE_HOME"] = str(scratch / "state")
        compare(scratch, arguments.files, arguments.rounds)


if __name__ == "__main__":
    main()
