"""How paths are written on Linux and macOS."""


def split_path(path: str, root: str) -> tuple[str, list[str]]:
    """The top that an absolute path starts from, or "", and the steps from there."""
    return "/" if path.startswith("/") else "", [step for step in path.split("/") if step not in ("", ".")]


def may_stat(place: str, root: str) -> bool:
    return True
