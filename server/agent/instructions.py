"""What the model is told once, at the start, that it would otherwise learn from a failed call."""

import sys

from server.agent.catalog import Catalog
from server.settings.configuration import AgentSettings
from tools.base.wording import readable

_LISTED = 4


def instructions_for(settings: AgentSettings, catalog: Catalog) -> str:
    safety = settings.safety
    folders = ", ".join(readable(str(root)) for root in settings.roots) or "one folder"
    said = [f"Tools for {folders}{' (read-only)' if safety.read_only else ''}."]
    if catalog.setup.has_commands:
        said.append("Chain commands.")
        if sys.platform != "win32":
            # Only one sandbox gives commands a /tmp, and which is in use is not known until the first command.
            said.append("Use $TMPDIR, not /tmp.")
        if blocked := safety.blocked_commands:
            said.append(f"Blocked: {', '.join(blocked[:_LISTED])}{', ...' if len(blocked) > _LISTED else ''}")
    return " ".join(said)
