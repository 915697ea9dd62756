"""What one agent's tools run on: its grants, shell and workspace, put together from its settings."""

import sys

from server import VERSION
from server.agent.journal import Journal
from server.agent.keys import KEY_START
from server.agent.results import agent_folder
from server.agent.running import RunningCommands
from server.settings.configuration import AgentSettings, Configuration
from tools.base.grant_kinds import KINDS
from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.documents.converter import Converter
from tools.scheduling import Scheduler
from tools.shell import readers
from tools.shell.recorder import Recorder
from tools.shell.shell import Shell
from tools.tool import Context, Setup
from tools.workspace.search.index.index import Index
from tools.workspace.workspace import Workspace

# These keys of `safety` are read afresh at each use. A change of any other needs a new sandbox.
_LIVE_KEYS = frozenset(
    ["require_confirmation", "requests_answered_by", "unsandboxed", *(kind.key for kind in KINDS.values())]
)


def sandbox_settings(configuration: Configuration, settings: AgentSettings, setup: Setup) -> object:
    """All that a `Runtime` is built on. While it stays equal, a reload of the settings can keep the jobs running."""
    fixed = settings.safety.model_dump(exclude=set(_LIVE_KEYS))
    places = settings.roots, configuration.others_roots(settings), configuration.own_files
    return fixed, places, setup.has_commands, setup.has_jobs, configuration.history_bytes


class Runtime:
    def __init__(self, configuration: Configuration, settings: AgentSettings, setup: Setup, journal: Journal) -> None:
        safety, state = settings.safety, configuration.state
        protection = Protection(safety.deny_paths, configuration.own_files)
        folder = agent_folder(state, settings.name)
        hidden = configuration.others_roots(settings)
        self.grants = Grants(
            safety,
            settings.roots,
            agent=settings.name,
            folder=configuration.roots[0],
            hidden=hidden,
            own_files=configuration.own_files,
            private_key=configuration.private_key,
            on_request=journal.request,
        )
        self.shell = Shell(
            settings.roots,
            safety,
            protection,
            folder,
            jobs=setup.has_jobs,
            hidden=hidden,
            log_alert=journal.alert,
            grants=self.grants,
        )
        converter = Converter(readers.worker_command())
        self.workspace = Workspace(
            settings.roots, protection, state, self.shell.output_folder, self.grants, converter, readers.confine_thread
        )
        if setup.has_commands:
            self.workspace.granted.find_temp = self.shell.find_temp
        index = Index(self.workspace, safety.deny_paths, readers.worker_command(), configuration.history_bytes, VERSION)
        self.context = Context(self.workspace, self.shell, settings.search, index)
        self.scheduler = Scheduler(self.workspace)
        self._running = RunningCommands(state, settings.name, journal)
        self._recorder = Recorder(
            self.workspace, safety, configuration.history_bytes, has_commands=setup.has_commands, secrets=KEY_START
        )
        self.shell.hooks += [self._running, self._recorder]
        if sys.platform != "win32" and hidden and setup.has_commands and not safety.read_only:
            from tools.shell.branches import BranchWatch

            self.shell.hooks += filter(None, (BranchWatch.of(root, journal.branch_alert) for root in settings.roots))

    async def aclose(self) -> None:
        self.grants.close()
        self.context.search_index.close()
        await self.shell.aclose()
        self._running.close()
        await self._recorder.aclose()
        self.workspace.close()
