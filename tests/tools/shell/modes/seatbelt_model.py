"""A model of how macOS reads a profile, from the sources that tools/shell/modes/seatbelt names. It is not macOS."""

import json
import re

# What others have measured `(deny default)` to leave allowed.
NOT_COVERED_BY_DEFAULT = ("process-info", "system-fcntl", "file-link")


def parse(profile):
    stack = [[]]
    for token in re.findall(r'#"[^"]*"|"(?:\\.|[^"\\])*"|[()]|[^\s()]+', profile):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            assert len(token.encode()) < 1023, "sandbox-exec refuses a string this long"
            stack[-1].append(token[2:-1] if token[0] == "#" else json.loads(token) if token[0] == '"' else token)
    (rules,) = stack
    return rules


def matches(test, subject, vnode):
    """`subject` is a path, or whatever else the operation is about: a name, an address, a number, a target."""
    kind, *values = test
    if kind == "require-all":
        return all(matches(value, subject, vnode) for value in values)
    if kind == "require-any":
        return any(matches(value, subject, vnode) for value in values)
    if kind == "require-not":
        return not matches(values[0], subject, vnode)
    if kind == "vnode-type":
        return values == [vnode]
    if kind.endswith("regex"):
        return bool(re.search(values[0].encode(), subject.encode(), re.DOTALL))
    if kind == "subpath":
        return subject == values[0] or subject.startswith(values[0] + "/")
    if kind in ("remote", "local", "remote ip", "local ip"):
        return bool(re.fullmatch(values[-1].replace("*", "[^:]+"), subject))
    return subject in values


def _vnode(is_folder):
    return "DIRECTORY" if is_folder else "REGULAR-FILE"


class Profile:
    def __init__(self, text):
        self._rules = [
            (verdict == "allow", [p for p in parts if isinstance(p, str)], [p for p in parts if isinstance(p, list)])
            for verdict, *parts in parse(text)
        ]

    def allows(self, operation, subject, vnode="REGULAR-FILE"):
        """The operation's own rules decide, the last first. Only if none matches are its family's asked."""
        for is_named in (operation.__eq__, lambda name: name[-1] == "*" and operation.startswith(name[:-1])):
            for verdict, names, tests in reversed(self._rules):
                if any(map(is_named, names)) and (not tests or any(matches(t, subject, vnode) for t in tests)):
                    return verdict
        return operation.startswith(NOT_COVERED_BY_DEFAULT)

    def reads(self, path):
        return self.allows("file-read-data", path)

    def writes(self, path):
        return self.allows("file-write-data", path)

    def creates(self, path, is_folder=False):
        return self.allows("file-write-create", path, _vnode(is_folder)) and (is_folder or self.writes(path))

    def removes(self, path, is_folder=False):
        return self.allows("file-write-unlink", path, _vnode(is_folder))
