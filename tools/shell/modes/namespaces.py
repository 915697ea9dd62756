"""Linux's strongest sandbox: user, mount, PID and network namespaces, with Landlock and seccomp behind them."""

from tools.shell.modes.mode import Mode

HOW_TO_ENABLE = (
    "enable user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0; "
    "Docker: --security-opt with each of seccomp=unconfined, apparmor=unconfined and systempaths=unconfined)"
)


class Namespaces(Mode):
    name = "namespaces"
    platforms = ("linux",)
    protects_files = True
    has_namespaces = True
    uses_landlock = True
