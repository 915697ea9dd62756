"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`. In a profile, the last rule that matches wins."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from tools.base.globs import path_regex, posix_literal
from tools.base.protection import CONFIG_FOLDERS, EXECUTABLE_CONFIGS, GIT_CONFIGS, PACKAGE_FOLDERS, Rule
from tools.shell.modes.mode import Mode
from tools.shell.policy import Access, Policy
from tools.shell.runner.paths import within_any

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


class Seatbelt(Mode):
    name = "seatbelt"
    platforms = ("darwin",)
    protects_files = True

    def wrapper(self, policy: Policy, access: Access, own: list[str]) -> list[str]:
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
        lines.append(_executable_config(root))
    for folder in access.git_folders:
        configs = (f"^{posix_literal(folder)}/{_regex(name.removeprefix('.git/'))}(/|$)" for name in GIT_CONFIGS)
        lines.append(_rule("deny", "file-write*", (_filter("regex", config) for config in configs)))
    for path in (path for path in own if access.level(path) == "write"):
        above = (str(parent) for parent in PurePosixPath(path).parents)
        lines.append(_rule("deny", "file-write*", [_filter("subpath", path)]))
        lines.append(_rule("deny", "file-write-unlink", (_filter("literal", parent) for parent in above)))
    return "\n".join(lines)


def _denials(root: str, rules: tuple[Rule, ...]) -> Iterator[str]:
    start = f"^{posix_literal(root)}/"

    def itself(rule: Rule) -> str:
        name = _filter("regex", f"{start}{path_regex(rule.steps, posix=True)}$")
        return f"(require-all {name} (vnode-type DIRECTORY))" if rule.folders_only else name

    def below(rule: Rule) -> str:
        return _filter("regex", f"{start}{path_regex(rule.steps, posix=True)}/")

    for at, rule in enumerate(rules):
        if not rule.allows:
            for match in (itself, below):
                exceptions = "".join(f" (require-not {match(later)})" for later in rules[at:] if later.allows)
                yield _rule("deny", f"{_READ} file-write*", [f"(require-all {match(rule)}{exceptions})"])
            # Renaming a folder that the rule names would carry its files out from under the rule.
            steps = rule.steps
            for folder in ("/".join(steps[:end]) for end in range(1, len(steps)) if steps[end - 1] != "**"):
                yield _rule("deny", "file-write-unlink", [_filter("regex", f"{start}{_regex(folder)}$")])


def _executable_config(root: str) -> str:
    start = f"^{posix_literal(root)}/(.*/)?"
    places = [
        *(_filter("regex", f"{start}{_regex(name)}(/|$)") for name in EXECUTABLE_CONFIGS),
        *(_filter("regex", f"{start}{_regex(name)}$") for name in sorted(CONFIG_FOLDERS)),
    ]
    packages = _filter("regex", f"{start}({'|'.join(PACKAGE_FOLDERS)})/")
    return _rule("deny", "file-write*", (f"(require-all {place} (require-not {packages}))" for place in places))


def _regex(glob: str) -> str:
    return path_regex(glob.split("/"), posix=True)


def _filter(kind: str, text: str) -> str:
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'({kind} "{quoted}")'


def _rule(verdict: str, operations: str, filters: Iterable[str]) -> str:
    # A rule with no filter would match everything.
    listed = " ".join(filters)
    return f"({verdict} {operations} {listed})" if listed else ""
