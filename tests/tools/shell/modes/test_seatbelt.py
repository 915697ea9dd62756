"""The macOS profile, judged by a model of its rules: the last one that matches decides. Only a Mac can enforce it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

if sys.platform == "win32":
    pytest.skip("needs POSIX", allow_module_level=True)

from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.shell.modes import seatbelt
from tools.shell.policy import Access, Policy
from tools.shell.runner.processes import Groups

ROOT = '/Users/me/my "app" (v1.2)'


def parse(profile):
    stack = [[]]
    for token in re.findall(r'#"[^"]*"|"(?:\\.|[^"\\])*"|[()]|[^\s()]+', profile):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token[2:-1] if token[0] == "#" else json.loads(token) if token[0] == '"' else token)
    (rules,) = stack
    return rules


def matches(test, path):
    kind, *values = test
    if kind == "require-all":
        return all(matches(value, path) for value in values)
    if kind == "require-not":
        return not matches(values[0], path)
    if kind == "regex":
        return bool(re.search(values[0], path))
    return (kind in ("literal", "subpath") and path == values[0]) or (
        kind == "subpath" and path.startswith(values[0] + "/")
    )


def judge(**settings):
    safety = Safety(**settings)
    policy = Policy(
        (Path(ROOT),), safety, Protection(safety.deny_paths), Path("/state/agent"), (), Grants(safety, [Path(ROOT)])
    )
    access = Access(["/opt", "/state/agent/output"], [ROOT], ["/state", "/opt/other"], [], [], {}, [])
    rules = parse(seatbelt.profile(policy, access, [f"{ROOT}/conf/settings.yaml"]))

    def allows(operation, path):
        verdict = False
        for action, *parts in rules:
            names, tests = [p for p in parts if isinstance(p, str)], [p for p in parts if isinstance(p, list)]
            is_named = any(name == operation or (name[-1] == "*" and operation.startswith(name[:-1])) for name in names)
            if is_named and (not tests or any(matches(test, path) for test in tests)):
                verdict = action == "allow"
        return verdict

    return allows


def test_the_profile_grants_only_what_access_lists():
    allows = judge()
    readable = ["/opt/tool", "/state/agent/output/a", f"{ROOT}/a", f"{ROOT}/.env.example", f"{ROOT}/.git/config"]
    closed = ["/Users/me/.ssh/id", "/opt/other/a", "/state/keys", f"{ROOT}-old/a", f"{ROOT}/a/.ENV"]
    assert [path for path in readable + closed if allows("file-read-data", path)] == readable
    names = ["a", ".git/index", ".git/hooks/x", ".git/modules/m/config", ".git", ".mcp.json", "conf/settings.yaml"]
    assert [name for name in names if allows("file-write-data", f"{ROOT}/{name}")] == ["a", ".git/index"]
    assert not allows("file-write-unlink", f"{ROOT}/conf")
    assert not allows("file-write-data", "/state/agent/output/a")


STEPS = ["a", "A", "b.key", ".env", ".env.x", ".env.example", "keys", "é", "x+y"]
RULES = [
    ".env",
    ".env.*",
    "!.env.example",
    "*.key",
    "keys/",
    "/a/*",
    "a/**/b.key",
    "!b.key",
    "[ab]",
    "É",
    "x+y",
    "keys/**",
    "x[_+-]y",
    "[!a-]",
    "[[:upper:]]",
]


@given(st.lists(st.sampled_from(RULES), max_size=4), st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
def test_the_profile_denies_what_the_file_tools_deny(rules, steps):
    name = "/".join(steps)
    is_denied = Protection(rules).denying_rule(name) is not None
    assert judge(deny_paths=tuple(rules))("file-read-data", f"{ROOT}/{name}") == (not is_denied)


def test_the_network_is_granted_only_when_allowed():
    def profile(**settings):
        safety = Safety(**settings)
        policy = Policy((Path(ROOT),), safety, Protection(()), Path("/state"), (), Grants(safety, [Path(ROOT)]))
        return seatbelt.profile(policy, Access([], [ROOT], [], [], [], {}, []), [])

    assert "network-" not in profile()
    assert "remote ip" in profile(allow_network=True)


def test_a_command_is_found_by_its_process_group_where_there_is_no_proc():
    with subprocess.Popen(["sleep", "60"], process_group=0) as process:
        assert Groups().members({7: process.pid}) == {7: [-process.pid]}
        os.kill(-process.pid, 9)
    assert Groups().members({7: process.pid}) == {}
