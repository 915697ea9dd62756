"""Which places commands may read and write, the same in every sandbox."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tools.base.outside import resolve_links
from tools.base.protection import unprotected_places
from tools.base.state import state_home
from tools.shell.access import caches, git
from tools.shell.access.environment import CERTIFICATE_VARIABLES, TOOLCHAIN_VARIABLES
from tools.shell.policy import Access, Policy
from tools.shell.runner.paths import within, within_any

_LINUX = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix", "/gnu", "/snap"),
    *("/run/current-system", "/home/linuxbrew/.linuxbrew", "/var/lib/dpkg", "/var/cache/fontconfig", "/var/lib/texmf"),
    *("/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup", "/sys/kernel/mm"),
    # These are often links out of /etc.
    *("/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/ssl/certs", "/etc/ssl/ca-bundle.pem"),
)
_MACOS = (
    *("/usr", "/bin", "/sbin", "/opt", "/nix", "/etc", "/etc/resolv.conf", "/var/db/timezone", "/var/select"),
    *("/var/db/dyld", "/var/db/xcode_select_link", "/Applications/Xcode.app", "/System/Library", "/System/iOSSupport"),
    *("/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple", "/Library/Developer"),
    *("/Library/Frameworks", "/Library/Java", "/Library/Perl", "/Library/Ruby", "/Library/Preferences"),
)
_CONDAS = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda/envs", ".local/share/mamba")
# Not the whole prefix: its .condarc and etc/conda may hold tokens.
_IN_CONDA_PREFIX = ("lib", "lib64", "libexec", "include", "share", "ssl", "go", "x86_64-conda-linux-gnu")
_IN_HOME = (
    *(".pyenv", ".rbenv", ".rustup", ".cargo/bin", ".nvm", ".volta", ".asdf", ".bun/bin", ".deno/bin", "go/bin"),
    *(".sdkman/candidates", ".npm-global", ".nix-profile", ".tool-versions", ".local/bin", ".local/lib"),
    *(".local/pipx/venvs", ".local/share/pipx/venvs", ".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/fnm", ".local/share/mise/installs", ".local/share/mise/shims", *_CONDAS),
    *("Library/Python", "Library/Java/JavaVirtualMachines", "Library/Application Support/fnm", "Library/Android/sdk"),
)
# System folders in which people also keep projects.
_SHARED = ("/opt", "/usr/src", "/usr/local/src")
_PROGRAM_FOLDERS = ("bin", "sbin", ".bin", "shims", "condabin")


def interpreter() -> str:
    """The Python behind the server's environment. The environment itself may lie in the workspace."""
    return os.path.realpath(getattr(sys, "_base_executable", None) or sys.executable)


def own_files(policy: Policy) -> list[str]:
    """The real paths of the server's settings and program, and of the Python that the keeper runs on."""
    return [*map(str, policy.protection.own_files), interpreter(), os.path.dirname(os.path.realpath(os.__file__))]


def outside_repositories(roots: Sequence[Path]) -> list[str]:
    """The repositories of those roots that are linked worktrees or submodules."""
    found = (str(repository) for root in roots if (repository := git.outside_folder(root)))
    home = os.path.realpath(Path.home())
    return [path for path in dict.fromkeys(found) if not within_any(path, map(str, roots)) and not within(home, path)]


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def resolve_access(
    policy: Policy, environment: Mapping[str, str], scratch: Iterable[Path], *, has_mounts: bool = False
) -> Access:
    roots = [str(root) for root in policy.roots]
    home = os.path.realpath(Path.home())
    forbidden = [str(state_home()), *(str(path) for path in policy.hidden if str(path) not in roots)]
    # One inside the workspace only lifts a file's protection, except where nothing else there can be written.
    inside = [] if policy.safety.read_only else unprotected_places(policy.safety.write_paths, policy.roots)
    named_to_write = [path for path in named_paths(policy.safety.write_paths, policy.roots[0]) if path not in inside]
    resolver = _GrantResolver([*roots, *map(os.path.realpath, named_to_write)], forbidden)

    git_folders = outside_repositories(policy.roots)
    work = [*roots, *git_folders]
    extra = resolver.find(named_to_write)
    system = resolver.find(_MACOS if sys.platform == "darwin" else _LINUX)
    tools = [path for path in resolver.find(_toolchains(environment)) if not within(home, path)]
    markers = policy.worktree_markers
    readable = [*system, *tools, *markers, *resolver.find(named_paths(policy.safety.read_paths, policy.roots[0]))]
    hidden = [*forbidden, home] if within_any(home, system) else forbidden
    stand_ins: dict[str, str] = {}
    for place in caches.HOMES:
        real = resolver.real(place.path)
        # A stand-in would bury what the user has granted there, and commands could rename the way to a workspace.
        is_free = not within_any(real, [*readable, *extra, *work, *stand_ins])
        if has_mounts and real and is_free and not any(within(path, real) for path in (*work, *forbidden, home)):
            stand_ins[real] = place.path
        else:
            readable += resolver.find([*caches.existing(place), *caches.open_settings(place)])

    own = [os.path.realpath(path) for path in scratch]
    access = Access([], [], hidden, [], extra, resolver.links, git_folders)
    wanted = dict.fromkeys([*readable, os.path.realpath(policy.output_folder)], "read")
    wanted |= dict.fromkeys([*extra, *own], "write")
    wanted |= dict.fromkeys(work, "read" if policy.safety.read_only else "write")
    for path, level in sorted(wanted.items()):
        if path in work or access.level(path) not in (level, "write"):
            (access.writable if level == "write" else access.readable).append(path)
    programs = resolver.find(_linked_programs(environment["PATH"]))
    access.readable.extend(path for path in dict.fromkeys(programs) if not access.level(path))
    named = [*work, *extra, *map(os.path.realpath, named_paths(policy.safety.read_paths, policy.roots[0]))]
    secrets = (path for path in _private_entries(os.path.realpath("/etc")) if path not in named)
    access.secrets.extend(path for path in secrets if not any(within(place, path) for place in named))
    needed = [*named, *tools, *markers, *programs, *hidden, *resolver.links]
    neighbours = {path for root in roots for top in _SHARED if within(root, top) for path in _neighbours(root, top)}
    access.secrets.extend(
        path for path in neighbours if not any(within(place, path) or within(path, place) for place in needed)
    )
    access.secrets.sort()
    return access._replace(stand_ins=stand_ins)


def is_in_readable_system_folder(path: str) -> bool:
    """Whether every agent's commands can read files in the folder of this real path.

    A private file in /etc is hidden by itself, but a new version of it is not, until the next sandbox starts.
    """
    folder = os.path.dirname(path)
    system = map(os.path.realpath, _MACOS if sys.platform == "darwin" else _LINUX)
    return within_any(folder, system) and not within_any(folder, _private_entries(os.path.realpath("/etc")))


def _neighbours(root: str, top: str) -> Iterator[str]:
    """What lies beside the way down to a workspace in a system folder, but for installed programs."""
    folder = top
    for step in Path(root).relative_to(top).parts:
        for entry in _entries(folder):
            # Vendors lay out the top of /opt as they please, so there a project must show itself.
            if not entry.is_symlink() and (folder != "/opt" or _holds(entry.path, ".git", ".env")):
                yield entry.path
        folder = os.path.join(folder, step)
        if _holds(folder, "bin") and _holds(folder, "lib"):
            return


def _holds(folder: str, *names: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def named_paths(paths: Iterable[str], root: Path) -> Iterator[str]:
    for path in paths:
        whole = os.path.normpath(root / os.path.expanduser(path))
        if whole == "/":
            yield from (f"/{name}" for name in os.listdir("/") if name not in ("proc", "dev", "tmp"))
        else:
            yield whole


def _toolchains(environment: Mapping[str, str]) -> Iterator[str]:
    home = Path.home()
    yield from (str(home / name) for name in _IN_HOME)
    yield from map(str, git_files := git.user_files(home, config_home()))
    yield from git.hook_folders(git_files)
    yield from (environment[name] for name in (*TOOLCHAIN_VARIABLES, *CERTIFICATE_VARIABLES) if name in environment)
    yield from (os.path.dirname(interpreter()), f"{sys.base_prefix}/lib", f"{sys.base_prefix}/include")
    for entry in map(Path, environment["PATH"].split(os.pathsep)):
        if entry.name in _PROGRAM_FOLDERS:
            yield str(entry)
            if os.path.exists(entry.parent / "conda-meta"):
                yield from (str(entry.parent / name) for name in _IN_CONDA_PREFIX)
            elif os.path.exists(entry.parent / "pyvenv.cfg"):
                yield from (str(entry.parent / name) for name in ("pyvenv.cfg", "lib", "lib64"))
            elif os.path.isdir(entry.parent / "pkg/tool") and os.path.isfile(entry / "go"):
                # Go and Node are often just unpacked somewhere in home.
                yield str(entry.parent)
            elif os.path.isfile(entry / "node"):
                yield from (str(entry.parent / name) for name in ("lib/node_modules", "include/node"))


def _linked_programs(search_path: str) -> Iterator[str]:
    """Programs that were put on the PATH by a link. The system's own folders have thousands, all within /usr."""
    for entry in search_path.split(os.pathsep):
        if os.path.basename(entry) in _PROGRAM_FOLDERS and not entry.startswith(
            ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
        ):
            for program in _entries(entry):
                if program.is_symlink() and os.path.isfile(program) and os.access(program, os.X_OK):
                    yield program.path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _private_entries(folder: str) -> Iterator[str]:
    """What this user can read there and others cannot. Root owns /etc/shadow even without capabilities."""
    for entry in _entries(folder):
        if entry.is_symlink():
            continue
        # Debian's /etc/ssl/private lets a group reach its keys by name, though not list them.
        is_ours_to_enter = entry.is_dir() and not entry.stat().st_mode & stat.S_IXOTH and os.access(entry, os.X_OK)
        if not is_ours_to_enter and not os.access(entry, os.R_OK):
            continue
        if not entry.stat().st_mode & stat.S_IROTH:
            yield entry.path
        elif entry.is_dir():
            yield from _private_entries(entry.path)


class _GrantResolver:
    """Resolves places to be granted, and keeps the links on the way for a root that must show them."""

    def __init__(self, changeable: list[str], forbidden: list[str]) -> None:
        self._changeable = changeable
        self._forbidden = forbidden
        self.links: dict[str, str] = {}

    def find(self, paths: Iterable[str]) -> list[str]:
        return [real for path in paths if os.path.exists(path) and (real := self.real(path))]

    def real(self, path: str) -> str:
        """Empty if it cannot be granted."""
        real, links = resolve_links(path) if os.path.isabs(path) else ("", {})
        # A command could have pointed a link in the workspace anywhere.
        if any(within_any(link, self._changeable) for link in links) or within_any(real, [*self._forbidden, "/proc"]):
            return ""
        self.links |= links
        return real
