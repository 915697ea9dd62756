"""How messages name the server's options. A user of the Claude Desktop bundle has switches, and cannot pass a flag."""

from typing import Literal

Flag = Literal["--read-only", "--allow-network", "--sandbox none"]

# As in the bundle's manifest.
TITLES: dict[Flag, str] = {
    "--read-only": "Read-only",
    "--allow-network": "Open the whole network to commands",
    "--sandbox none": "Run commands unconfined",
}

# The bundle's entry point sets it.
in_bundle = False


def option(flag: Flag) -> str:
    return f'the switch "{TITLES[flag]}" in this extension\'s settings' if in_bundle else flag


def with_flags_only(text: str) -> str:
    """For advice on an option that the bundle has no switch for."""
    return "" if in_bundle else text
