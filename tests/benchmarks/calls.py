"""Each server's best calls for each kind of work. A method returns the text that its last call gave."""

import re
import shlex
import time

from tests.benchmarks.clients import PATIENCE_SECONDS, require


class Calls:
    def __init__(self, call):
        self.call = call


class Ours(Calls):
    def read(self, path):
        return self.call("read_file", path=path)

    def lines(self, path, first, count):
        return self.call("read_file", path=path, **({"offset": first} if first > 1 else {}), limit=count)

    def tail(self, path, count):
        return self.call("read_file", path=path, offset=-count)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content)

    def edit(self, path, old, new):
        return self.call("edit_file", path=path, old=old, new=new)

    def move(self, path, to):
        return self.call("move_file", path=path, to=to)

    def list_sizes(self, path):
        return self.call("list_files", path=path)

    def glob(self, path, pattern):
        return self.call("search_files", pattern=pattern, **self._under(path))

    def grep(self, path, text):
        return self.call("search_files", text=text, **self._under(path))

    def count_types(self, path):
        return self.call("count_file_types", path=path, recursive=True)

    def now(self, zone):
        return self.call("current_time", timezone=zone)

    def run(self, command):
        return self.call("run_command", command=command)

    def converse(self, command, line):
        job = re.match(r"job (\w+)", started := self.call("run_command", command=command, background=True))
        require(job, started)
        answer = _poll(self.call("manage_job", id=job[1], input=f"{line}\n"), line, self.call, "manage_job", id=job[1])
        self.call("manage_job", id=job[1], stop=True)
        return answer

    def search_web(self, query):
        return self.call("search_web", query=query)

    @staticmethod
    def _under(path):
        return {} if path == "." else {"path": path}


class Filesystem(Calls):
    def read(self, path):
        return self.call("read_text_file", path=path)

    def lines(self, path, first, count):
        require(first == 1, "it has no offset")
        return self.call("read_text_file", path=path, head=count)

    def tail(self, path, count):
        # It counts the nothing after the last line end as a line.
        return self.call("read_text_file", path=path, tail=count + 1)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content)

    def edit(self, path, old, new):
        return self.call("edit_file", path=path, edits=[{"oldText": old, "newText": new}])

    def move(self, path, to):
        return self.call("move_file", source=path, destination=to)

    def list_sizes(self, path):
        return self.call("list_directory_with_sizes", path=path)

    def glob(self, path, pattern):
        return self.call("search_files", path=path, pattern=f"**/{pattern}")


class Commands(Calls):
    def run(self, command):
        return self.call("run_command", command=command)

    def lines(self, path, first, count):
        return self.run(f"sed -n {first},{first + count - 1}p {shlex.quote(path)}")

    def grep(self, path, text):
        return self.run(f"grep -rnI {shlex.quote(text)} {shlex.quote(path)}")

    def count_types(self, path):
        tally = "awk -F. '{n[tolower($NF)]++} END {for (e in n) print n[e], \".\" e}'"
        return self.run(f"find {shlex.quote(path)} -type f | {tally} | sort -rn")


class DesktopCommander(Calls):
    # With bash it starts a login shell for each command, which would time this machine's profile.
    SHELL = "/bin/sh"

    def read(self, path):
        return self.call("read_file", path=path)

    def lines(self, path, first, count):
        return self.call("read_file", path=path, **({"offset": first - 1} if first > 1 else {}), length=count)

    def tail(self, path, count):
        return self.call("read_file", path=path, offset=-count)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content, mode="rewrite")

    def edit(self, path, old, new):
        return self.call("edit_block", file_path=path, old_string=old, new_string=new)

    def move(self, path, to):
        return self.call("move_file", source=path, destination=to)

    def glob(self, path, pattern):
        return self._search(path=path, pattern=pattern, maxResults=50)

    def grep(self, path, text):
        return self._search(path=path, pattern=text, searchType="content", ignoreCase=False, contextLines=0)

    def run(self, command):
        started = self.call("start_process", command=command, timeout_ms=30_000, shell=self.SHELL)
        require("has finished" in started, started)
        return started

    def converse(self, command, line):
        started = self.call("start_process", command=command, timeout_ms=1, shell=self.SHELL)
        require(found := re.search(r"PID (\d+)", started), started)
        pid = int(found[1])
        self.call("interact_with_process", pid=pid, input=line, wait_for_prompt=False)
        answer = _poll("", line, self.call, "read_process_output", pid=pid, timeout_ms=1)
        self.call("force_terminate", pid=pid)
        return answer

    def _search(self, **arguments):
        """Its first answer holds ten results at most, and comes while the search is still running."""
        started = self.call("start_search", **arguments)
        if "Status: COMPLETED" in started and " more results\n" not in started:
            return started
        require(session := re.search(r"search_\w+", started), started)
        return _poll("", "Status: COMPLETED", self.call, "get_more_search_results", sessionId=session[0])


class Time(Calls):
    def now(self, zone):
        return self.call("get_current_time", timezone=zone)


def _poll(answer, awaited, call, tool, **arguments):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while awaited not in answer and awaited not in (answer := call(tool, **arguments)):
        require(time.monotonic() < deadline, answer)
        # Short beside the work, and long enough to leave it the processor.
        time.sleep(0.002)
    return answer
