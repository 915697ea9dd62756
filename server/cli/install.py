"""workspace-tools install"""

import os
import re
import sys
from pathlib import Path

import click

from server import NAME
from server.agent.catalog import publish
from server.cli.options import PATH, resolve, settings_options
from server.installer.config_text import snippet
from server.installer.installation import Installation, entry_for, guarded_folder
from server.installer.launch import launch_entry
from server.installer.wsl import Wsl
from server.settings.configuration import AgentSettings, Flags
from server.terminal import show
from token_budget.client_configs import CLIENTS, Client, Machine
from tools.base.errors import MACOS_CONSENT, SetupError
from tools.base.state import state_folder


@click.command("install")
@click.argument("client_name", metavar="CLIENT", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@click.option("--name", default=NAME, show_default=True, metavar="NAME", help="The entry's name in the config.")
@click.option("--project", is_flag=True, help="Use the config in DIR, not the user's.")
@click.option("--print", "print_only", is_flag=True, help="Print the entry and change nothing.")
@click.option("--remove", is_flag=True, help="Take the entry out.")
@click.option("--replace", is_flag=True, help="Replace an entry of that name even if it serves another folder.")
@click.option("--wsl", "in_wsl", is_flag=True, help="Run inside WSL: the Windows client starts the server there.")
@settings_options
def command(
    client_name: str,
    folders: tuple[Path, ...],
    name: str,
    project: bool,
    print_only: bool,
    remove: bool,
    replace: bool,
    in_wsl: bool,
    flags: Flags,
    agent: str | None,
) -> None:
    """Add a server for DIR to the config of CLIENT: claude-desktop, claude-code, cursor, vscode, codex or gemini."""
    if print_only + remove + replace > 1:
        raise click.UsageError("Choose one of --print, --remove and --replace.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise click.UsageError("For --name, clients take up to 64 ASCII letters, digits, dashes and underscores.")
    client = CLIENTS[client_name]
    wsl = Wsl.find() if in_wsl else None
    installation = _installation(client, name, folders[0] if project else None, wsl)
    if remove:
        show("\n".join(installation.remove(folders[0])))
        return
    configuration, settings = resolve(folders, flags, agent)
    publish(settings)  # Finds a wrong tool name before any entry is printed or started.
    launch = launch_entry(configuration.roots, flags, agent)
    entry = entry_for(client, wsl.wrap(launch) if wsl else launch)
    if print_only:
        show(f"For {installation.path}:", err=True)
        show(snippet(client, name, entry), exact=True)
    else:
        show("\n".join(installation.add(entry, replace)))
    show("\n".join(_cautions(installation, settings, project)), err=True)


def _installation(client: Client, name: str, project: Path | None, wsl: Wsl | None) -> Installation:
    if project is None:
        path = client.user_config(wsl.machine if wsl else None)
        return Installation(client, name, path, path.with_name(f"{path.name}.bak"), wsl)
    root = Path(os.path.realpath(project.expanduser()))
    if not (config := client.project_config(root)):
        raise click.UsageError(f"{client.title} has no config for one project. Leave out --project.")
    # A project may be a stranger's, and its links may lead to any file of the user's.
    if Path(os.path.realpath(config)) != config:
        raise SetupError(f"{config} is reached through a link, which --project does not follow.")
    # In the project, a backup would be open to agents and to `git add`.
    return Installation(client, name, config, state_folder(root) / "configs" / f"{client.name}.bak", wsl)


def _cautions(installation: Installation, settings: AgentSettings, project: bool) -> list[str]:
    config, said = Path(os.path.realpath(installation.path)), []
    if settings.search.brave_key:
        where = "the entry's `env`" + (", and its name to WSLENV there" if installation.wsl else "")
        said.append(f"BRAVE_API_KEY is not copied into configs. For search_web, add it to {where}.")
    if installation.wsl:
        said += installation.wsl.cautions(settings.roots)
    if any(part.startswith("archive-v") for part in Path(sys.prefix).parts):
        said.append("This copy lives in uv's cache, which gets cleaned. Use `uv tool install`, then install again.")
    if folder := guarded_folder(settings.roots, Machine()):
        said.append(f"macOS guards ~/{folder}. If tools report that permission is denied, {MACOS_CONSENT}.")
    if project:
        said.append("The entry holds this machine's paths, so keep it out of version control.")
    elif any(config.is_relative_to(root) for root in settings.roots):
        said.append(f"{config} is in the served folder, where agents can change it. Cover it with deny_paths.")
    return said
