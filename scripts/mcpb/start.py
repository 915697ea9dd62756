"""The bundle's entry point. A manifest can fill in values but not leave out flags, so this turns one into the other."""

import os
import sys

import click

from server.cli import main
from tools.base import switches


@click.command()
@click.argument("folders", nargs=-1, required=True)
@click.option("--read-only", type=bool, default=False)
@click.option("--allow-network", type=bool, default=False)
@click.option("--unconfined", type=bool, default=False)
def start(folders: tuple[str, ...], read_only: bool, allow_network: bool, unconfined: bool) -> None:
    switches.in_bundle = True
    # `uv run` activates the bundle's environment; the user's commands must not find its Python.
    os.environ.pop("VIRTUAL_ENV", None)
    entries = os.environ.get("PATH", "").split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(entry for entry in entries if entry != os.path.dirname(sys.executable))
    flags = {"--read-only": read_only, "--allow-network": allow_network, "--sandbox=none": unconfined}
    main(["serve", *(flag for flag, is_on in flags.items() if is_on), "--", *folders], prog_name="workspace-tools")


if __name__ == "__main__":
    start(windows_expand_args=False)
