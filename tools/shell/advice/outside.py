"""Failures that no grant can cure, since the command needs the user's credentials or one of their services."""

import re

from tools.base.grants import Grants
from tools.shell.backend import CommandReport

_CREDENTIALS = "The sandbox has none of the user's credentials."
_SERVICES = "The sandbox cannot reach the user's services."
# A program in the command, what it prints, and the cause. Both must match, as a file's text may hold the words too.
_SIGNS = tuple(
    (re.compile(rf"(?<![\w-])(?:{programs})(?![\w-])"), re.compile(printed, re.IGNORECASE), cause)
    for programs, printed, cause in (
        (
            "git|ssh|scp|rsync",
            r"could not read (?:Username|Password)|Authentication failed for|Permission denied \(publickey"
            r"|Host key verification failed|ssh: Could not resolve hostname|gpg failed to sign",
            _CREDENTIALS,
        ),
        ("gh|glab", r"(?:gh|glab) auth login", _CREDENTIALS),
        ("npm|pnpm|yarn", r"\bENEEDAUTH\b", _CREDENTIALS),
        ("aws|gcloud|az", r"Unable to locate credentials|gcloud auth login|run 'az login'", _CREDENTIALS),
        (
            "docker|docker-compose|podman|make",
            r"connect to (?:the )?(?:Docker (?:daemon|API)|Podman)|dial unix \S*(?:docker|podman)\.sock",
            _SERVICES,
        ),
        ("systemctl|journalctl|busctl", r"Failed to connect to (?:\w+ scope )?bus", _SERVICES),
    )
)


def offer(grants: Grants) -> str:
    """The way on, where the settings leave it open."""
    if not grants.may_ask_for_unsandboxed:
        return "Ask the user to run it."
    return "To ask the user to let this command run outside the sandbox, repeat it with unsandboxed=true."


def explain(report: CommandReport, grants: Grants) -> str:
    for programs, printed, cause in _SIGNS:
        if programs.search(report.command) and printed.search(report.output):
            return f"{cause} {offer(grants)}"
    return ""
