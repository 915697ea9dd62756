"""Linux's strongest sandbox: user, mount, PID and network namespaces, with Landlock and seccomp behind them."""

from tools.shell.modes.mode import Mode

ON_UBUNTU = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
IN_DOCKER = " ".join(f"--security-opt {name}=unconfined" for name in ("seccomp", "apparmor", "systempaths"))
HOW_TO_ENABLE = f"enable user namespaces (Ubuntu: {ON_UBUNTU}; Docker: {IN_DOCKER})"


class Namespaces(Mode):
    name = "namespaces"
    platforms = ("linux",)
    protects_files = True
    has_namespaces = True
    uses_landlock = True
