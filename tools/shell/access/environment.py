"""The variables that commands get: a few of the server's, a useful PATH, and private caches."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from tools.base.safety import SANDBOX_MARK, Safety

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
_CACHES = {
    "XDG_CACHE_HOME": "",
    "XDG_STATE_HOME": "state",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "PNPM_HOME": "pnpm",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "CCACHE_DIR": "ccache",
}
_HOME_PROGRAMS = (
    *(".local/bin", ".cargo/bin", ".pyenv/shims", ".rbenv/shims", ".volta/bin", ".bun/bin", ".deno/bin", "go/bin"),
    *(".asdf/shims", ".local/share/mise/shims", ".local/share/fnm/aliases/default/bin", ".nix-profile/bin"),
)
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


def passed(safety: Safety) -> dict[str, str]:
    return {name: os.environ[name] for name in safety.pass_env if name in os.environ}


def redirected(temp: str, cache: Path, config: Path) -> Mapping[str, str]:
    """Sends what programs would write in home, or in the shared /tmp, to the agent's own folders."""
    variables = {name: str(cache / folder) for name, folder in _CACHES.items()}
    variables |= {"TMPDIR": temp, "TMPPREFIX": f"{temp}/zsh", "XDG_CONFIG_HOME": str(config)}
    # As root, tar would try to give files away, and fail.
    return variables | {"TAR_OPTIONS": "--no-same-owner", "npm_config_update_notifier": "false"}


def _search_path() -> list[str]:
    home = Path.home()
    given = [entry for entry in os.environ.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    personal = [*_nvm_default(home), *(str(home / folder) for folder in _HOME_PROGRAMS)]
    # A PATH with nothing of the user's comes from a desktop. Their own shell would put their toolchains first.
    from_a_shell = any(Path(entry).is_relative_to(home) for entry in given)
    entries = [*given, *personal] if from_a_shell else [*personal, *given]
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
