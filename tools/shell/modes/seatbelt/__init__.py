"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`."""

from pathlib import Path

from tools.shell.modes.mode import Mode
from tools.shell.modes.seatbelt.files import file_rules
from tools.shell.modes.seatbelt.shims import with_shims
from tools.shell.modes.seatbelt.system import network_rules, system_rules
from tools.shell.policy import Access, Policy


class Seatbelt(Mode):
    name = "seatbelt"
    platforms = ("darwin",)
    protects_files = True
    has_fixed_rules = True

    def wrapper(self, policy: Policy, access: Access, own: list[str]) -> list[str]:
        return ["/usr/bin/sandbox-exec", "-p", profile(policy, access, own)]

    def environment(self, policy: Policy, variables: dict[str, str]) -> dict[str, str]:
        return with_shims(variables, _shims(policy))


def profile(policy: Policy, access: Access, own: list[str]) -> str:
    access = access._replace(readable=[*access.readable, str(_shims(policy))])
    ports = {policy.proxy_port, *policy.local_ports} - {0}
    rules = (*system_rules(), *network_rules(policy.safety, ports), *file_rules(policy, access, own))
    return "\n".join(filter(None, rules))


def _shims(policy: Policy) -> Path:
    return policy.folder / "shims"
