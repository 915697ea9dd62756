"""The variables that commands get: a few of the server's, a useful PATH, and private caches."""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from tools.base.safety import SANDBOX_MARK, Safety
from tools.base.session import session_environment
from tools.shell.access import caches

# Each names the folder of one toolchain, which commands may read.
TOOLCHAIN_VARIABLES = (
    *("PYENV_ROOT", "RBENV_ROOT", "RUSTUP_HOME", "NVM_DIR", "JAVA_HOME"),
    *("GOROOT", "DOTNET_ROOT", "SDKROOT", "DEVELOPER_DIR"),
)
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "GIT_SSL_CAINFO"),
)
_IDENTITY = (
    *("HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "PYENV_VERSION", "RUSTUP_TOOLCHAIN"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_ADDRESSES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_UNATTENDED = {
    "TERM": "dumb",
    SANDBOX_MARK: "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    # A job's output should arrive as it is printed.
    "PYTHONUNBUFFERED": "1",
}
# Where the toolchains' shared cache folder is the agent's own. On macOS these do not follow XDG_CACHE_HOME.
_CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "YARN_CACHE_FOLDER": "yarn",
    "GOCACHE": "go-build",
    "CCACHE_DIR": "ccache",
    "COREPACK_HOME": "node/corepack",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "CYPRESS_CACHE_FOLDER": "Cypress",
}
# The user's key is out of reach, and an agent's commit should not carry it.
_UNSIGNED = {"commit.gpgsign": "false", "tag.gpgsign": "false", "tag.forcesignannotated": "false"}
_HOME_PROGRAMS = (
    *(".local/bin", ".cargo/bin", ".pyenv/shims", ".rbenv/shims", ".volta/bin", ".bun/bin", ".deno/bin", "go/bin"),
    *(".asdf/shims", ".local/share/mise/shims", ".local/share/fnm/aliases/default/bin", ".nix-profile/bin"),
    *(".local/share/pnpm", "Library/pnpm", "Library/Application Support/fnm/aliases/default/bin"),
)
# What the user has installed comes before the system's own, as in their shell.
_LOCAL_PROGRAMS = ("/opt/homebrew/bin", "/usr/local/bin") if sys.platform == "darwin" else ()
SYSTEM_PROGRAMS = (
    *("/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin", "/usr/local/go/bin"),
    *("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"),
)


def inherited(safety: Safety) -> dict[str, str]:
    """What a command gets in every mode."""
    names = (*_IDENTITY, *TOOLCHAIN_VARIABLES, *CERTIFICATE_VARIABLES)
    chosen = {name: value for name, value in os.environ.items() if name in names or name.startswith("LC_")}
    if safety.allow_network:
        # An address with a password in it must be named in pass_env.
        chosen |= {name: value for name, value in os.environ.items() if name.upper() in _ADDRESSES and "@" not in value}
    defaults = {"HOME": str(Path.home()), "LANG": "C.UTF-8" if os.path.isdir("/proc") else "en_US.UTF-8"}
    return defaults | _UNATTENDED | chosen | {"PATH": os.pathsep.join(_search_path())} | passed(safety)


def of_the_user() -> dict[str, str]:
    """For a command that the user lets run outside the sandbox, which may need their tokens and their SSH agent."""
    return {name: value for name, value in session_environment().items() if name != "BRAVE_API_KEY"}


def passed(safety: Safety) -> dict[str, str]:
    return {name: os.environ[name] for name in safety.pass_env if name in os.environ}


def redirected(temp: str, cache: Path, config: Path, stand_ins: Collection[str]) -> Mapping[str, str]:
    """Sends what programs would write in home, or in the shared /tmp, to the agent's own folders.

    `stand_ins` are the toolchains' homes that are the agent's own already, at their usual paths.
    """

    def place(home: caches.Home) -> Path:
        return Path(home.path) if home.path in stand_ins else cache / home.own

    variables = {home.variable: str(place(home)) for home in caches.HOMES if home.variable}
    if caches.SHARED.path not in stand_ins:
        variables |= {name: str(cache / folder) for name, folder in _CACHES.items()}
    if sys.platform == "linux":
        # No hard link leads from a cache into the workspace, about which uv would warn.
        variables["UV_LINK_MODE"] = "copy"
    if caches.GRADLE.path not in stand_ins and os.path.isdir(f"{caches.GRADLE.path}/caches/modules-2"):
        variables["GRADLE_RO_DEP_CACHE"] = f"{caches.GRADLE.path}/caches"
    # Java does not read HOME, and Maven's script splits its options at spaces.
    if " " not in str(maven := place(caches.MAVEN)):
        variables |= {"MAVEN_OPTS": f"-Duser.home={maven.parent}", "MAVEN_USER_HOME": str(maven)}
    variables |= {"TMPDIR": temp, "TMPPREFIX": f"{temp}/zsh", "XDG_CONFIG_HOME": str(config)}
    if temp != "/tmp":
        # Java ignores TMPDIR, and only this variable reaches the JVMs that a build forks.
        variables["JAVA_TOOL_OPTIONS"] = f'-Djava.io.tmpdir="{temp}"'
    variables["XDG_STATE_HOME"] = str(cache / "state")
    # As root, tar would try to give files away, and fail.
    return variables | {"TAR_OPTIONS": "--no-same-owner", "npm_config_update_notifier": "false"}


def for_git(safety: Safety, temp: str) -> dict[str, str]:
    # Even `git status` has git-lfs write to its store.
    settings = _UNSIGNED | ({"lfs.storage": f"{temp}/lfs"} if safety.read_only else {})
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _search_path() -> list[str]:
    home = Path.home()
    given = [entry for entry in os.environ.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    personal = [*_nvm_default(home), *(str(home / folder) for folder in _HOME_PROGRAMS)]
    # A PATH with nothing of the user's comes from a desktop. Their own shell would put their toolchains first.
    from_a_shell = any(Path(entry).is_relative_to(home) for entry in given)
    entries = [*given, *personal] if from_a_shell else [*personal, *_LOCAL_PROGRAMS, *given]
    return [entry for entry in dict.fromkeys([*entries, *SYSTEM_PROGRAMS]) if os.path.isdir(entry)]


def _nvm_default(home: Path) -> list[str]:
    nvm = Path(os.environ.get("NVM_DIR") or home / ".nvm")
    wanted = "default"
    # An alias may name another, as `default` names `lts/*`.
    with contextlib.suppress(OSError, ValueError):
        for _ in range(4):
            wanted = (nvm / "alias" / wanted).read_text().strip()

    def rank(folder: Path) -> tuple[bool, list[int]]:
        is_wanted = f"{folder.name}.".startswith(f"v{wanted.removeprefix('v')}.")
        return is_wanted, [int(part) for part in re.findall(r"\d+", folder.name)]

    return [str(folder / "bin") for folder in sorted(nvm.glob("versions/node/v*"), key=rank)[-1:]]
