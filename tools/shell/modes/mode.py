"""What a sandbox mode must say about itself."""

from tools.shell.policy import Access, Policy


class Mode:
    name: str
    # The values of `sys.platform` that have it.
    platforms: tuple[str, ...] = ()
    # Commands are kept to the places that the plan lists.
    confines = True
    # Commands cannot read denied files or change executable config.
    protects_files = False
    # Commands get their own root folder, /tmp, process ids and localhost. The keeper protects files with mounts.
    has_namespaces = False
    # The runner restricts itself with Landlock and seccomp.
    uses_landlock = False
    # Its rules list the protected files and are fixed when it starts, so new rules take a new sandbox.
    has_fixed_rules = False

    @property
    def needs_broker(self) -> bool:
        """Commands share the machine's network and terminals, so the keeper must make their sockets and ptys."""
        return self.uses_landlock and not self.has_namespaces

    def obstacle(self, landlock_abi: int) -> str | None:
        """Why this machine cannot have the mode, where that is known without trying it."""
        return None

    def wrapper(self, policy: Policy, access: Access, own: list[str]) -> list[str]:
        """A command to start the keeper under. `own` lists the server's own files."""
        return []

    def environment(self, policy: Policy, variables: dict[str, str]) -> dict[str, str]:
        """The commands' variables, with any that programs need in order to work in this mode."""
        return variables
