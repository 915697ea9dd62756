"""Points Apple's own programs at the agent's temp folder. They would use /var/folders, which is out of reach."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from tools.base.state import make_private

# Apple's mktemp uses $TMPDIR only if it cannot learn the folder in /var/folders (shell_cmds, mktemp/mktemp.c). That
# matters with `-t` or with no template; the shim turns those two into a template of its own.
_MKTEMP = """#!/bin/sh
flags= prefix=
while getopts :dqut:-: option; do
    case $option:$OPTARG in
        [dqu]:*) flags="$flags -$option" ;;
        -:directory | -:quiet | -:dry-run) flags="$flags --$OPTARG" ;;
        t:*) prefix=$OPTARG ;;
        *) exec /usr/bin/mktemp "$@" ;;
    esac
done
if [ -z "$TMPDIR" ] || { [ -z "$prefix" ] && [ $# -ge $OPTIND ]; }; then
    exec /usr/bin/mktemp "$@"
fi
shift $((OPTIND - 1))
exec /usr/bin/mktemp $flags "${TMPDIR%/}/${prefix:-tmp}.XXXXXXXXXX" "$@"
"""


def with_shims(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Writes the shims into `folder`, which commands must be able to read and not to write."""
    shim = make_private(folder) / "mktemp"
    # Replaced in one step, since another server's command may be running it.
    fresh = shim.with_name(f".{secrets.token_hex(4)}")
    fresh.write_text(_MKTEMP)
    fresh.chmod(0o700)
    fresh.replace(shim)
    search_path = variables["PATH"].split(os.pathsep)
    # Just before Apple's, so that a GNU mktemp that the user put first stays first.
    search_path.insert(search_path.index("/usr/bin") if "/usr/bin" in search_path else len(search_path), str(folder))
    # The `git`, `make` and `python3` in /usr/bin find the real ones through this cache (openai/codex#25991). The
    # user's own is never granted: their git outside would run whatever a command wrote in it.
    return {**variables, "PATH": os.pathsep.join(search_path), "xcrun_db": f"{variables['TMPDIR']}/xcrun_db"}
