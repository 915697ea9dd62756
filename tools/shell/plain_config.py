"""Lets undo take back the git settings that the sandbox lets any command change."""

from tools.base import git_config


def is_plain_change(name: str, old: bytes, new: bytes) -> bool:
    """Whether `name` is a git config, and its two contents differ in no setting that can name a program."""
    if not git_config.is_config(name):
        return False
    try:
        before, after = (git_config.parse(data.decode(errors="surrogateescape")) for data in (old, new))
    except ValueError:
        return False
    return not git_config.needing_grants(before, after, name, ())
