"""Each contestant's best calls for each kind of work. A method returns the text that its last call gave.

Where a server has no tool for the work, it uses its shell.
"""

import re
import shlex
import time

from tests.benchmarks.clients import PATIENCE_SECONDS, require
from tests.benchmarks.inputs import RIPGREP


class Calls:
    def __init__(self, call):
        self.call = call

    def edit_all(self, edits):
        for path, old, new in edits:
            self.edit(path, old, new)


class Shell(Calls):
    """What can be done with `run` alone. A prompt lives in tmux, which is what a model chose when it had no other."""

    def lines(self, path, first, count):
        return self.run(f"sed -n {first},{first + count - 1}p {shlex.quote(path)}")

    def grep(self, text):
        return self.run(f"grep -rnI {shlex.quote(text)} .")

    def glob(self, pattern):
        return self.run(f"find . -name {shlex.quote(pattern)}")

    def open_prompt(self, command):
        return self.run(f"tmux new -d {shlex.quote(command)}; sleep 2; tmux capturep -pJ|grep .")

    def type(self, lines, *, then_quit=False):
        keys = " ".join(f"{shlex.quote(line)} Enter" for line in lines)
        # The screen still holds the earlier answers, and they need not be paid for twice.
        look = f"tmux send {keys}; sleep 1; tmux capturep -pJ|grep .|tail -{3 * len(lines)}"
        return self.run(f"{look}; tmux kill-server" if then_quit else look)

    def start_server(self, command):
        self._server = re.search(r"\d+", self.run(f"{command} >/dev/null 2>&1 & echo $!; sleep 2"))[0]

    def stop_server(self):
        self.run(f"kill {self._server}")


class Ours(Calls):
    def read(self, path):
        return self.call("read_file", path=path)

    def lines(self, path, first, count):
        return self.call("read_file", path=path, **({"offset": first} if first > 1 else {}), limit=count)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content)

    def edit(self, path, old, new):
        return self.call("edit_file", path=path, old=old, new=new)

    def edit_all(self, edits):
        return self.call("edit_file", edits=[{"path": path, "old": old, "new": new} for path, old, new in edits])

    def list_sizes(self, path):
        return self.call("list_files", path=path)

    def glob(self, pattern):
        return self.call("search_files", pattern=pattern)

    def grep(self, text):
        return self.call("search_files", text=text)

    def run(self, command):
        return self.call("run_command", command=command)

    def open_prompt(self, command):
        started = self.call("run_command", command=command, background=True)
        self._job = _found(r"job (\w+) started", started)
        return started

    def type(self, lines, *, then_quit=False):
        return self.call("manage_job", id=self._job, input="\n".join([*lines, "q"] if then_quit else lines))

    start_server = open_prompt

    def stop_server(self):
        self.call("manage_job", id=self._job, stop=True)


class Filesystem(Calls):
    def read(self, path):
        return self.call("read_text_file", path=path)

    def lines(self, path, first, count):
        require(first == 1, "it has no offset")
        return self.call("read_text_file", path=path, head=count)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content)

    def edit(self, path, old, new):
        return self.call("edit_file", path=path, edits=[{"oldText": old, "newText": new}])

    def list_sizes(self, path):
        return self.call("list_directory_with_sizes", path=path)

    def glob(self, pattern):
        return self.call("search_files", path=".", pattern=f"**/{pattern}")


class Commands(Shell):
    def run(self, command):
        return self.call("run_command", command=command)


class ClaudeCode(Shell):
    """`claude mcp serve`. Its answers are JSON, and it lists no tool for searching."""

    def run(self, command):
        return self.call("Bash", command=command)

    def lines(self, path, first, count):
        return self.call("Read", file_path=path, **({"offset": first} if first > 1 else {}), limit=count)

    def edit(self, path, old, new):
        return self.call("Edit", file_path=path, old_string=old, new_string=new)


class DesktopCommander(Calls):
    # With bash it starts a login shell for each command, which would time this machine's profile.
    SHELL = "/bin/sh"

    def lines(self, path, first, count):
        return self.call("read_file", path=path, **({"offset": first - 1} if first > 1 else {}), length=count)

    def edit(self, path, old, new):
        return self.call("edit_block", file_path=path, old_string=old, new_string=new)

    def glob(self, pattern):
        return self._search(path=".", pattern=pattern, maxResults=50)

    def grep(self, text):
        return self._search(path=".", pattern=text, searchType="content", ignoreCase=False, contextLines=0)

    def run(self, command):
        started = self.call("start_process", command=command, timeout_ms=30_000, shell=self.SHELL)
        require("has finished" in started, started)
        return started

    def open_prompt(self, command):
        started = self.call("start_process", command=command, timeout_ms=2000, shell=self.SHELL)
        self._pid = int(_found(r"PID (\d+)", started))
        return started

    def type(self, lines, *, then_quit=False):
        typed = "\n".join([*lines, "q"] if then_quit else lines)
        return self.call("interact_with_process", pid=self._pid, input=typed, timeout_ms=2000)

    start_server = open_prompt

    def stop_server(self):
        self.call("force_terminate", pid=self._pid)

    def _search(self, **arguments):
        """Its first answer holds ten results at most, and comes while the search is still running."""
        answer = self.call("start_search", **arguments)
        if "Status: COMPLETED" in answer and " more results\n" not in answer:
            return answer
        session, deadline = _found(r"(search_\w+)", answer), time.monotonic() + PATIENCE_SECONDS
        while "Status: COMPLETED" not in (answer := self.call("get_more_search_results", sessionId=session)):
            require(time.monotonic() < deadline, answer)
            time.sleep(0.01)
        return answer


class Bare(Calls):
    """No server: the program itself, unconfined."""

    def run(self, command):
        return self.call("bash", "-c", command)

    def grep(self, text):
        return self.call(RIPGREP, "-n", "-e", text)

    def glob(self, pattern):
        return self.call(RIPGREP, "--files", "-g", pattern)


def _found(regex, answer):
    require(found := re.search(regex, answer), answer)
    return found[1]
