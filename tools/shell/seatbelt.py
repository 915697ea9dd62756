"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`. In a profile, the last rule that matches wins."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from tools.shell.access import Access
from tools.shell.backend import Policy
from tools.shell.index import HOLDERS, PACKAGE_FOLDERS
from tools.shell.runner.paths import within_any
from tools.workspace.protection import CLIENT_CONFIGS, GIT_CONTROLS, Rule

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Named in full, so that a rule for `file-read*` is not outranked by an earlier, narrower one.
_READ = "file-read-data file-read-xattr"
_BASE = f"""(version 1)
(deny default)
(allow process-fork process-exec pseudo-tty ipc-posix-sem ipc-posix-shm iokit-get-properties)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow {_READ} (literal "/") (literal "/dev") (literal "/dev/autofs_nowait"))
(allow {_READ} file-write-data file-ioctl
  (regex #"^/dev/(null|zero|random|urandom|tty|ptmx|dtracehelper|stdin|stdout|stderr|fd|fd/[0-9]+)$"))
(allow {_READ} file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow sysctl-read
  (sysctl-name-regex #"^(hw|machdep|vm\\.loadavg|sysctl\\.proc_|net\\.routetable|security\\.mac\\.lockdown)")
  (sysctl-name-regex #"^kern\\.(argmax|boottime|hostname|max|ngroups|os|secure_kernel|tcsm|usrstack|version)")
  (sysctl-name-regex #"^kern\\.proc\\.(pid|pgrp)\\."))
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow system-socket (socket-domain AF_UNIX))"""
_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "system.notification_center"),
    *("system.logger", "logd", "bsd.dirhelper", "PowerManagement.control"),
)
# Name look-up and certificate checks. Not the key chain.
_NETWORK_SERVICES = (
    "trustd.agent",
    "networkd",
    "ocspd",
    "SystemConfiguration.DNSConfiguration",
    "SystemConfiguration.configd",
)
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))"""
_GLOB_PARTS = re.compile(r"\*\*/|/\*\*\Z|\*+|\?|\[[!^]?[^\]]+\]|\\.|.", re.DOTALL)
_WILDCARDS = {"**/": "(.*/)?", "/**": "/.+", "?": "[^/]"}


def wrapper(policy: Policy, access: Access, own: list[str]) -> list[str]:
    return ["/usr/bin/sandbox-exec", "-p", profile(policy, access, own)]


def profile(policy: Policy, access: Access, own: list[str]) -> str:
    services = (*_SERVICES, *(_NETWORK_SERVICES if policy.safety.allow_network else ()))
    lines = [_BASE, _rule("allow", "mach-lookup", (f'(global-name "com.apple.{name}")' for name in services))]
    if policy.safety.allow_network:
        lines.append(_NETWORK)
    for path in sorted({*access.readable, *access.writable, *access.hidden, *access.secrets}):
        level, place = access.level(path), [_filter("subpath", path)]
        lines.append(_rule("allow" if level else "deny", f"{_READ} file-map-executable", place))
        lines.append(_rule("allow" if level == "write" else "deny", "file-write*", place))
    # A socket in the workspace may be an outside program's.
    private = [path for path in access.writable if not within_any(path, map(str, policy.roots))]
    lines.append(
        _rule("allow", "network-bind network-inbound network-outbound", (_filter("subpath", path) for path in private))
    )
    for root in map(str, policy.roots):
        lines += _denials(root, policy.protection.rules)
        lines += _run_later(f"^{_literal(root)}/(.*/)?", translate(".git"))
    for folder in access.git_folders:
        lines.append(_rule("deny", "file-write*", [_git_controls(f"^{_literal(folder)}")]))
    for path in (path for path in own if access.level(path) == "write"):
        above = (str(parent) for parent in PurePosixPath(path).parents)
        lines.append(_rule("deny", "file-write*", [_filter("subpath", path)]))
        lines.append(_rule("deny", "file-write-unlink", (_filter("literal", parent) for parent in above)))
    return "\n".join(lines)


def _denials(root: str, rules: tuple[Rule, ...]) -> Iterator[str]:
    start = f"^{_literal(root)}/"

    def itself(rule: Rule) -> str:
        name = _filter("regex", f"{start}{translate(rule.glob)}$")
        return f"(require-all {name} (vnode-type DIRECTORY))" if rule.folders_only else name

    def below(rule: Rule) -> str:
        return _filter("regex", f"{start}{translate(rule.glob)}/")

    for at, rule in enumerate(rules):
        if not rule.allows:
            for match in (itself, below):
                exceptions = "".join(f" (require-not {match(later)})" for later in rules[at:] if later.allows)
                yield _rule("deny", f"{_READ} file-write*", [f"(require-all {match(rule)}{exceptions})"])
            # Renaming a folder that the rule names would carry its files out from under the rule.
            steps = rule.glob.split("/")
            for folder in ("/".join(steps[:end]) for end in range(1, len(steps)) if steps[end - 1] != "**"):
                yield _rule("deny", "file-write-unlink", [_filter("regex", f"{start}{translate(folder)}$")])


def _run_later(start: str, git: str) -> Iterator[str]:
    configs = "|".join(map(translate, CLIENT_CONFIGS))
    holders = "|".join(map(translate, sorted(HOLDERS)))
    places = (
        _filter("regex", f"{start}({configs})(/|$)"),
        _git_controls(start + git),
        _filter("regex", f"{start}({holders})$"),
    )
    packages = _filter("regex", f"{start}({'|'.join(PACKAGE_FOLDERS)})/")
    yield _rule("deny", "file-write*", (f"(require-all {place} (require-not {packages}))" for place in places))


def _git_controls(folder: str) -> str:
    return _filter("regex", f"{folder}/(modules/.*/|worktrees/[^/]*/)?({'|'.join(map(translate, GIT_CONTROLS))})(/|$)")


def translate(glob: str) -> str:
    """A POSIX regular expression for a glob, in any letter case."""

    def part(text: str) -> str:
        if text in _WILDCARDS:
            return _WILDCARDS[text]
        if text[0] == "*":
            return ".*" if text == glob == "**" else "[^/]*"
        if text[0] == "[" and len(text) > 1:
            members = text[2:-1] if text[1] in "!^" else text[1:-1]
            return f"[{'^/' if text[1] in '!^' else ''}{members.lower()}{members.upper().strip('-')}]"
        letter = text[-1]
        if letter.isalpha() and letter.lower() != letter.upper():
            return f"[{letter.lower()}{letter.upper()}]" if letter.isascii() else f"({letter.lower()}|{letter.upper()})"
        return _literal(letter)

    return "".join(map(part, _GLOB_PARTS.findall(glob)))


def _literal(text: str) -> str:
    return re.sub(r"[.^$*+?()\[\]{}|\\]", r"\\\g<0>", text)


def _filter(kind: str, text: str) -> str:
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'({kind} "{quoted}")'


def _rule(verdict: str, operations: str, filters: Iterable[str]) -> str:
    # A rule with no filter would match everything.
    listed = " ".join(filters)
    return f"({verdict} {operations} {listed})" if listed else ""
