"""Small scripts that stand in front of `mktemp` and `git`, which would otherwise fail under the profile."""

import os
import secrets
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from tools.base.private_folders import make_private
from tools.base.protection import CLIENT_CONFIGS

# Apple's mktemp uses $TMPDIR only if it cannot learn the folder in /var/folders (shell_cmds, mktemp/mktemp.c), which
# is out of reach. That matters with `-t` or with no template; the shim turns those two into a template of its own.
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
# A clone that cannot create one file checks out all others, and then fails without an index (git, builtin/clone.c).
# If only protected files are missing, the shim finishes it. Git's trace names the clone's folder, in shell quotes.
_GIT = """#!/bin/sh
git={git}
case " $* " in
    *" clone "*) trace=$(/usr/bin/mktemp "${{TMPDIR:-/tmp}}/clone.XXXXXX" 2>/dev/null) || exec "$git" "$@" ;;
    *) exec "$git" "$@" ;;
esac
trap 'rm -f "$trace"' EXIT
GIT_TRACE2_BRIEF=1 GIT_TRACE2=$trace "$git" "$@" && exit
status=$?
clone=$(sed -n '/^cmd_name clone /,$s/^worktree //p' "$trace" | head -n 1 | xargs printf %s)
[ -n "$clone" ] && cd "$clone" 2>/dev/null && [ -d .git ] && ! [ -e .git/index ] && "$git" reset -q || exit $status
[ -n "$("$git" ls-files --deleted)" ] && [ -z "$("$git" ls-files --deleted -- . {protected})" ] || exit $status
echo "The clone is complete, but for these, which programs outside the sandbox would obey:" >&2
"$git" ls-files --deleted >&2
[ -z "$("$git" config --local submodule.active)" ] || "$git" submodule update --init --recursive
"""


def with_shims(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Writes the shims into `folder`, which commands must be able to read and not to write."""
    search_path = variables["PATH"].split(os.pathsep)
    # Just before Apple's, so that a GNU mktemp that the user put first stays first.
    at = search_path.index("/usr/bin") if "/usr/bin" in search_path else len(search_path)
    search_path.insert(at, _write(folder, "mktemp", _MKTEMP))
    if git := shutil.which("git", path=variables["PATH"]):
        protected = shlex.join(f":(exclude,glob,icase)**/{name}" for name in CLIENT_CONFIGS)
        script = _GIT.format(git=shlex.quote(git), protected=protected)
        at = list(map(os.path.normpath, search_path)).index(os.path.normpath(os.path.dirname(git)))
        search_path.insert(at, _write(folder, "git", script))
    # The `git`, `make` and `python3` in /usr/bin find the real ones through this cache (openai/codex#25991). The
    # user's own is never granted: their git outside would run whatever a command wrote in it.
    return {**variables, "PATH": os.pathsep.join(search_path), "xcrun_db": f"{variables['TMPDIR']}/xcrun_db"}


def _write(folder: Path, name: str, script: str) -> str:
    """Returns a folder that holds only this shim, so that each can have its own place on the PATH."""
    shim = make_private(make_private(folder) / f"for-{name}") / name
    # Replaced in one step, since another server's command may be running it.
    fresh = shim.with_name(f".{secrets.token_hex(4)}")
    fresh.write_text(script)
    fresh.chmod(0o700)
    fresh.replace(shim)
    return str(shim.parent)
