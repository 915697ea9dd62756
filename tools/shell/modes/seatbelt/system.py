"""The rules for processes, devices, system services and the network.

A profile that fails to load stops every command, so each operation and filter here is one that a shipped profile uses:
Codex 0.177 (codex-rs/sandboxing/src/*.sbpl), sandbox-runtime 0.0.78 (macos-sandbox-utils.ts) or Apple's own.
"""

from collections.abc import Iterable, Iterator

from tools.base.safety import Safety
from tools.shell.modes.seatbelt.syntax import rule, where

# Named in full, since `file-read*` would also cover metadata, which is allowed everywhere.
READ = "file-read-data file-read-xattr"

# `(deny default)` does not cover `process-info*`. While `pidinfo` is allowed, the sysctl `kern.procargs2` gives the
# arguments and environment of any process of the user's (ken1ma/ko-agent-sandbox, doc/seatbelt.md, "Processes").
_OTHER_PROCESSES = """(deny process-info*)
(allow process-info* (target self))
(allow process-info* (target same-sandbox))
(allow process-info-listpids)
(deny process-info-pidinfo)
(allow process-info-pidinfo (target self))
(allow process-info-pidinfo (target same-sandbox))"""

_PROCESSES = """(allow process-fork process-exec)
(allow signal mach-priv-task-port (target same-sandbox))"""

# Nor does it cover these, which Codex denies too. F_MAKECOMPRESSED (80) and F_TRANSFEREXTENTS (110) change a file
# through a descriptor that is open only to read, and an XPC service runs outside the sandbox.
_LOOPHOLES = """(deny system-fcntl (fcntl-command 80 110))
(deny mach-lookup (xpc-service-name-prefix ""))"""

# Only a terminal that was made inside can be opened. One that the server made and passed in still takes ioctls.
_DEVICES = f"""(allow pseudo-tty)
(allow file-read-metadata)
(allow {READ} (literal "/") (literal "/dev") (literal "/dev/autofs_nowait"))
(allow {READ} file-write-data file-ioctl
  (regex #"^/dev/(null|zero|random|urandom|tty|ptmx|dtracehelper|stdin|stdout|stderr|fd|fd/[0-9]+)$"))
(allow {READ} file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))"""

# Apple's bash 3.2 keeps a here-document in /var/tmp or /tmp, or else in the working folder, and never in $TMPDIR (bash,
# lib/sh/tmpfile.c). Some profiles open `/var/tmp/sh-thd-*`. Ours must not: the name follows from the time and the
# process id, so a command could swap the here-document of a shell outside, and have that shell run it.

# Python's process pools read `kern.sysv.semmns` (openai/codex#22405). The two writes are how Java and V8 ask about
# the processor. AF_SYSTEM protocol 2 is for asking the kernel, and reaches no network.
_MACHINE = """(allow ipc-posix-sem ipc-posix-shm iokit-get-properties)
(allow sysctl-read
  (sysctl-name "kern.sysv.semmns")
  (sysctl-name-regex #"^(hw|machdep|vm\\.loadavg|sysctl\\.proc_|net\\.routetable|security\\.mac\\.lockdown)")
  (sysctl-name-regex #"^kern\\.(argmax|boottime|hostname|max|ngroups|os|secure_kernel|tcsm|usrstack|version)")
  (sysctl-name-regex #"^kern\\.proc\\.(pid|pgrp)\\."))
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow system-socket (socket-domain AF_UNIX))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))"""

# Never the key chain, Launch Services or the preferences daemon: each acts for its caller outside the sandbox.
_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "system.notification_center"),
    *("system.logger", "logd", "bsd.dirhelper", "PowerManagement.control"),
    # File watchers fail without it (sandbox-runtime#130).
    "FSEvents",
    # It gives the network's settings. Older uv panics without it, even offline (astral-sh/uv#16664).
    "SystemConfiguration.configd",
)
# pip and Go check certificates through these. They fetch an address that a certificate names, so they stay closed
# until the user has opened some host.
_CERTIFICATE_SERVICES = ("trustd.agent", "TrustEvaluationAgent")
_NETWORK_SERVICES = ("networkd", "ocspd", "SystemConfiguration.DNSConfiguration")
_OPEN_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))"""


def closed_rules() -> list[str]:
    """The start of every profile: the default, and what the default leaves open."""
    return ["(version 1)", "(deny default)", _OTHER_PROCESSES, _LOOPHOLES]


def system_rules() -> list[str]:
    return [*closed_rules(), _PROCESSES, _DEVICES, _MACHINE, _services(_SERVICES)]


def network_rules(safety: Safety, ports: Iterable[int]) -> Iterator[str]:
    """`ports` are the proxy's and those of granted services.

    A rule's host can only be `*` or `localhost`, which stands for every address of this machine. So commands cannot
    be let through to their own listeners without being let through to all of the user's.
    """
    if safety.allow_network:
        yield from (_OPEN_NETWORK, _services((*_CERTIFICATE_SERVICES, *_NETWORK_SERVICES)))
        return
    # No name is looked up inside: the proxy does that, and only for a name that is granted.
    yield rule("allow", "network-outbound", (where("remote ip", f"localhost:{port}") for port in sorted(ports)))
    if safety.allow_hosts:
        yield _services(_CERTIFICATE_SERVICES)
    if safety.open_ports:
        yield rule("allow", "network-bind network-inbound", [where("local ip", "localhost:*")])


def _services(names: Iterable[str]) -> str:
    return rule("allow", "mach-lookup", (where("global-name", f"com.apple.{name}") for name in names))
