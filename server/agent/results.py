"""The results of commands as the agent got them, kept so that the user can read them later.

They lie among the agent's saved output, whose limits on count, size and age also hold for them. Most are short, so
many share a file, with one line of JSON each. The audit log holds only a reference.
"""

import json
import os
import re
import secrets
import time
from pathlib import Path

from server.agent.keys import KEY_START
from tools.base.private_folders import make_private
from tools.base.storage import agent_tag
from tools.shell.output.store import STEP_BYTES, prune

FORMAT = 1
_REFERENCE = re.compile(r"(results-[0-9]+-[0-9]+)/([0-9a-f]+)")


def agent_folder(state: Path, agent: str) -> Path:
    return state / "agents" / agent_tag(agent)


def save_result(state: Path, agent: str, text: str, notice: str = "") -> str:
    """Returns the reference for `load_result`, or "" if it could not be saved."""
    key, folder = secrets.token_hex(6), agent_folder(state, agent) / "output"
    entry = {"format": FORMAT, "id": key, "text": text, "notice": notice}
    # The line end comes first, so that a line which a full disk has torn does not spoil the next.
    line = b"\n" + KEY_START.sub(b"[key]", json.dumps(entry, ensure_ascii=False).encode(errors="replace"))
    try:
        if not (path := _file_with_room(folder, len(line))):
            return ""
        with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line)
    except OSError:
        return ""
    return f"{path.stem}/{key}"


def _file_with_room(folder: Path, size: int) -> Path | None:
    """Each day has files of its own, so that old results expire however few new ones come."""
    day = f"results-{time.strftime('%Y%m%d')}-"
    names = [name.removeprefix(day).removesuffix(".jsonl") for name in os.listdir(make_private(folder))]
    last = max(map(int, filter(str.isdecimal, names)), default=0)
    if last and (path := folder / f"{day}{last}.jsonl").stat().st_size + size <= STEP_BYTES:
        return path
    return folder / f"{day}{last + 1}.jsonl" if prune(folder, new_files=1, new_bytes=STEP_BYTES) else None


def load_result(state: Path, agent: str, reference: str) -> tuple[str, str] | None:
    """The text and the notice, or None if they are no longer kept."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        return None
    try:
        lines = (agent_folder(state, agent) / "output" / f"{parts[1]}.jsonl").read_bytes().split(b"\n")
        start = json.dumps({"format": FORMAT, "id": parts[2]})[:-1].encode()
        entry = json.loads(next((line for line in lines if line.startswith(start)), b""))
    except (FileNotFoundError, ValueError):
        return None
    return entry["text"], entry["notice"]
