"""What a client has recorded about the servers in a project's own config, which may be a stranger's."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from token_budget.sources.clients import Client, claude_code_folder, read_config, read_existing
from token_budget.sources.values import table, texts

Verdict = Literal["approved", "pending", "refused"]


def approvals(client: Client, project: Path, user: Mapping[str, Any], names: Iterable[str]) -> dict[str, Verdict]:
    """`user` is the user's config. Where the client has never run, as in CI, every server is approved."""
    if client.name == "claude-code":
        return _claude_code(project, user, names)
    trusted = True
    if client.name == "codex" and "projects" in user:
        trusted = project_record(user, project).get("trust_level") == "trusted"
    elif client.name == "gemini" and (record := client.user_config().with_name("trustedFolders.json")).exists():
        trusted = _gemini_trusts(project, read_config(record, "json"))
    return dict.fromkeys(names, "approved" if trusted else "pending")


def project_record(user: Mapping[str, Any], project: Path) -> dict[str, Any]:
    """What Claude Code or Codex keeps about this folder, or else about its repository."""
    repository = next((folder for folder in (project, *project.parents) if os.path.exists(folder / ".git")), project)
    keys = (key for folder in (project, repository) for key in (str(folder), folder.as_posix()))
    return next(filter(None, (table(table(user, "projects"), key) for key in keys)), {})


def _claude_code(project: Path, user: Mapping[str, Any], names: Iterable[str]) -> dict[str, Verdict]:
    def read(folder: Path, *names: str) -> list[dict[str, Any]]:
        return [settings for _, settings in read_existing(*(folder / name for name in names))]

    record, users = project_record(user, project), read(claude_code_folder(), "settings.json")
    projects = [record, *read(claude_code_folder(project), "settings.json", "settings.local.json")]
    # A project's settings count only once the user trusts it: a repository could approve its own servers.
    trusted = users + projects if record.get("hasTrustDialogAccepted") else users
    refused = {name for settings in users + projects for name in texts(settings, "disabledMcpjsonServers")}
    approved = {name for settings in trusted for name in texts(settings, "enabledMcpjsonServers")}
    all_approved = "projects" not in user or any(settings.get("enableAllProjectMcpServers") for settings in trusted)
    return {
        name: "refused" if name in refused else "approved" if all_approved or name in approved else "pending"
        for name in names
    }


def _gemini_trusts(project: Path, rules: Mapping[str, Any]) -> bool:
    """The longest rule that covers the folder decides."""
    for path in sorted(rules, key=len, reverse=True):
        if project.is_relative_to(Path(path).parent if rules[path] == "TRUST_PARENT" else path):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
