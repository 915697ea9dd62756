"""The folders, the settings file and the flags, resolved once into what each agent gets."""

import itertools
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from server.settings.schema import DEFAULT_AGENT, AgentSection, NamedAgentSection, ToolEntry, read_settings
from tools.base.errors import RefusedError, SetupError, cause_of
from tools.base.limits import HISTORY_BYTES
from tools.base.safety import Safety, SandboxName
from tools.base.state import state_folder, state_home
from tools.base.wording import readable
from tools.tool import SearchBackend

# Over HTTP the client is whoever holds a key, and not the person who started the server.
_HTTP_SAFETY = {"requests_answered_by": "owner", "unsandboxed": "never"}


class Flags(NamedTuple):
    config: Path | None = None
    tools: tuple[str, ...] | None = None
    read_only: bool = False
    allow_network: bool = False
    sandbox: SandboxName | None = None
    over_http: bool = False
    # The file that holds the private key for TLS.
    private_key: Path | None = None


@dataclass(frozen=True)
class AgentSettings:
    name: str
    # Real paths; the first is the working folder. Empty when only the definitions are wanted.
    roots: tuple[Path, ...]
    # None for all.
    tools: tuple[ToolEntry, ...] | None
    safety: Safety
    search: SearchBackend
    model: str | None
    base_url: str | None
    max_steps: int
    # Whether commands may go on as background jobs.
    jobs: bool = True

    def root_above(self, other: "AgentSettings") -> Path | None:
        """The folder of this agent's that holds a folder of `other`'s, unless both were given that one."""
        unshared = [theirs for theirs in other.roots if theirs not in self.roots]
        return next((root for root in self.roots for theirs in unshared if theirs.is_relative_to(root)), None)


@dataclass(frozen=True)
class Configuration:
    roots: tuple[Path, ...]
    default: AgentSettings
    # None where the settings name no agents, so that any name gets the defaults.
    named: Mapping[str, AgentSettings] | None
    # The settings file and the server's own program, which no agent may change.
    own_files: tuple[Path, ...]
    warnings: tuple[str, ...]
    has_file: bool = False
    history_bytes: float = HISTORY_BYTES
    dialogs: bool = True
    private_key: Path | None = None

    @property
    def state(self) -> Path:
        """Keys, history and the audit log are filed under the first DIR, whichever folder an agent works in."""
        return state_folder(self.roots[0])

    def agent(self, name: str | None) -> AgentSettings:
        if name is None:
            return self.default
        if self.named is None:
            return replace(self.default, name=name)
        if name not in self.named:
            raise RefusedError(f"The settings have no agent {name!r}. They name: {', '.join(self.named) or 'none'}.")
        return self.named[name]

    def lets_commands_write(self, file: Path) -> bool:
        """Whether `write_paths` opens this real path to some agent. Only inside a workspace is a file kept from it."""
        return any(
            file.is_relative_to(os.path.realpath(place)) and not any(map(file.is_relative_to, agent.roots))
            for agent in (self.default, *(self.named or {}).values())
            for place in agent.safety.write_paths
        )

    def others_roots(self, agent: AgentSettings) -> tuple[Path, ...]:
        """The workspaces of other agents, less those that this one's own was set to overlap."""
        every = dict.fromkeys(root for other in (self.default, *(self.named or {}).values()) for root in other.roots)
        return tuple(
            root
            for root in every
            if not any(root.is_relative_to(own) or own.is_relative_to(root) for own in agent.roots)
        )


def configure(folders: Sequence[Path], flags: Flags) -> Configuration:
    warnings = []
    roots: list[Path] = []
    for folder in folders:
        if roots and not folder.expanduser().exists():
            warnings.append(f"{readable(str(folder))} does not exist and is left out.")
        else:
            roots.append(served_folder(folder))
    served = tuple(dict.fromkeys(roots))
    config = flags.config.expanduser() if flags.config else None
    file = read_settings(config) if config else None
    base = config.absolute().parent if config else Path()
    # Without a file, skip building its validators: start-up time is paid on every `call`.
    shared = file.agent if file else AgentSection.model_construct()
    search = SearchBackend(file.search.searxng_url if file else None, os.environ.get("BRAVE_API_KEY") or None)
    shared_safety = shared.safety.model_copy(update=(_HTTP_SAFETY if flags.over_http else {}) | _given(shared.safety))

    def resolve(name: str, section: AgentSection, own_roots: tuple[Path, ...]) -> AgentSettings:
        merged = shared.model_copy(update=_given(section))
        safety = _with_flags(shared_safety.model_copy(update=_given(section.safety)), flags, base, own_roots)
        tools = _chosen(merged.tools, flags.tools)
        return AgentSettings(name, own_roots, tools, safety, search, merged.model, merged.base_url, merged.max_steps)

    def roots_of(name: str, section: NamedAgentSection) -> tuple[Path, ...]:
        if section.workspace is None or not served:
            return served
        try:
            return (_own_workspace(base / os.path.expanduser(section.workspace), served),)
        except SetupError as error:
            raise SetupError(f"agents.{name}.workspace: {error}") from None

    named = None
    if file and file.agents is not None:
        named = {name: resolve(name, section, roots_of(name, section)) for name, section in file.agents.items()}
        _refuse_nesting(named)
    default = resolve(DEFAULT_AGENT, shared, served)
    every_root = [root for agent in (default, *(named or {}).values()) for root in agent.roots]
    size = file.history.max_size if file else HISTORY_BYTES
    history_bytes = math.inf if size == "unlimited" else int(size)
    own_files = _own_files(config, every_root)
    dialogs = (file.dialogs if file else True) and not os.environ.get("WORKSPACE_TOOLS_NO_DIALOGS")
    return Configuration(
        served,
        default,
        named,
        own_files,
        tuple(warnings),
        config is not None,
        history_bytes,
        dialogs,
        flags.private_key,
    )


def served_folder(folder: Path) -> Path:
    """The real path of a folder that is safe to serve."""
    name = readable(str(folder))
    try:
        root = folder.expanduser().resolve(strict=True)
    except PermissionError as error:
        raise SetupError(f"Cannot use the folder {name}: {cause_of(error)}.") from None
    except (OSError, RuntimeError, ValueError):
        raise SetupError(f"The folder {name} does not exist.") from None
    if not root.is_dir():
        raise SetupError(f"{name} is a file. Name the folder to serve.")
    for what, private in (("your home folder", Path.home().resolve()), ("the state folder", state_home())):
        if any(place.exists() and place.samefile(root) for place in (private, *private.parents)):
            raise SetupError(f"{name} is or holds {what}, {private}, with its keys and settings. Serve one project.")
    if root.is_relative_to(state_home()):
        raise SetupError(f"{name} is inside the state folder, {state_home()}. Serve one project.")
    return root


def recorded_folder(folder: Path) -> Path:
    """As `served_folder`, but a folder's keys and log outlive it, and a server may still be using them."""
    root = Path(os.path.realpath(os.path.expanduser(folder)))
    return root if os.path.isdir(state_folder(root)) else served_folder(folder)


def _own_workspace(folder: Path, served: Sequence[Path]) -> Path:
    root = served_folder(folder)
    for step in (folder, *folder.parents):
        if step.is_symlink() and any(step.parent.resolve().is_relative_to(shared) for shared in served):
            raise SetupError(
                f"{readable(str(step))} is a link in a served folder, where an agent could point it anywhere. "
                "Name the real folder."
            )
    return root


def _refuse_nesting(named: Mapping[str, AgentSettings]) -> None:
    """Agents with the very same folder share it on purpose."""
    for inner, outer in itertools.permutations(named.values(), 2):
        if root := outer.root_above(inner):
            raise SetupError(
                f"Agent {inner.name}'s workspace lies inside {readable(str(root))}, where agent {outer.name} works, "
                f"so {outer.name} could reach it. Give them folders side by side, or the same folder with deny_paths."
            )


def _given(section: AgentSection | Safety) -> dict[str, object]:
    return {key: getattr(section, key) for key in section.model_fields_set}


def _with_flags(safety: Safety, flags: Flags, base: Path, roots: Sequence[Path]) -> Safety:
    def absolute(paths: tuple[str, ...], start: Path = base) -> tuple[str, ...]:
        return tuple(os.path.abspath(start / os.path.expanduser(path)) for path in paths)

    working = roots[0] if roots else base

    return safety.model_copy(
        update={
            "read_only": flags.read_only or safety.read_only,
            "allow_network": flags.allow_network or safety.allow_network,
            "sandbox": flags.sandbox or safety.sandbox,
            "deny_paths": tuple(line for rule in safety.deny_paths for line in _anchored(rule, roots)),
            "read_paths": absolute(safety.read_paths),
            "write_paths": absolute(safety.write_paths),
            "use_paths": absolute(safety.use_paths, working),
            "empty_paths": absolute(safety.empty_paths, working),
        }
    )


def _anchored(rule: str, roots: Sequence[Path]) -> list[str]:
    """People write whole paths too, where gitignore syntax starts `/` at the workspace."""
    body = rule.removeprefix("!")
    path = os.path.expanduser(body) if body.startswith("~/") else body
    if not os.path.isabs(path) or "\0" in path:
        return [rule]
    real = Path(os.path.realpath(os.path.dirname(path.rstrip("/"))), os.path.basename(path.rstrip("/")))
    inside = [real.relative_to(root).as_posix() for root in roots if root in real.parents]
    negation, folder_mark = "!" if body != rule else "", "/" if rule.endswith("/") else ""
    return [rule, *(f"{negation}/{name}{folder_mark}" for name in inside)]


def _chosen(entries: tuple[ToolEntry, ...] | None, names: tuple[str, ...] | None) -> tuple[ToolEntry, ...] | None:
    if names is None:
        return entries
    described = {entry.name: entry for entry in entries or ()}
    return tuple(described.get(name) or ToolEntry.model_construct(name=name) for name in names)


def _own_files(config: Path | None, roots: Sequence[Path]) -> tuple[Path, ...]:
    packages = Path(__file__).parents[2]
    # A virtual environment's `.pth` files and interpreter link run at the next start, as the packages do.
    program = [packages / name for name in ("server", "tools", "token_budget")] + [Path(sys.prefix)]
    own = [path.resolve() for path in ([config] if config else []) + program]
    # A system Python's prefix may be /usr, with the workspace at /usr/src/app.
    return tuple(path for path in own if not any(root.is_relative_to(path) for root in roots))
