"""One agent's network: gives each sandbox its link, follows the grants, and tells results of hosts and ports."""

import asyncio
import weakref
from collections.abc import Callable, Mapping

from tools.base.grants import Grants
from tools.base.hosts import Host
from tools.shell.hooks import Command, Hook, Remark
from tools.shell.modes.mode import Mode
from tools.shell.network.callers import Callers
from tools.shell.network.gate import Gate
from tools.shell.network.hosts import LOCALHOST
from tools.shell.network.links.brokered import BrokeredLink
from tools.shell.network.links.link import Link, Running
from tools.shell.network.links.private import PrivateLink
from tools.shell.network.links.shared import SharedLink
from tools.shell.network.socket_errors import read_socket_errors

# For one job. A dev server has two or three; a test suite may have hundreds.
MAX_EXPOSED_PORTS = 16
_ANSWER_SECONDS = 20.0
_WATCH_SECONDS = 1.0
_HOW_TO_ASK = "If it needs a service on the user's localhost, run `: </dev/tcp/127.0.0.1/PORT` to ask for that port."


class Network(Hook):
    is_part_of_sandbox = True

    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._gate = Gate(grants)
        self._callers = Callers(grants)
        self._links: dict[Link, Mapping[int, Running]] = {}
        self._unsubscribe: Callable[[], None] = lambda: None
        # The port on this machine that leads to each port of a job.
        self._outside: dict[Command, dict[int, int]] = {}
        # The same, as each job's last result knew it.
        self._announced: weakref.WeakKeyDictionary[Command, dict[int, int]] = weakref.WeakKeyDictionary()
        self._has_asked: weakref.WeakSet[Command] = weakref.WeakSet()

    def new_link(self, mode: Mode, *, is_open: bool) -> Link:
        """For a sandbox that is about to start. `is_open` says that it has the whole network."""
        if is_open or not mode.confines:
            return Link(self._gate, self._callers)
        if mode.has_namespaces:
            return PrivateLink(self._gate, self._callers)
        return (BrokeredLink if mode.uses_landlock else SharedLink)(self._gate, self._callers)

    async def attach(self, link: Link, running: Mapping[int, Running]) -> None:
        """Once the sandbox runs, and until the link is closed."""
        if not self._links:
            self._unsubscribe = self._grants.on_change(self._on_grants_change)
        self._links[link] = running
        link.on_close = lambda: self._detach(link)
        await link.start(running)

    def _detach(self, link: Link) -> None:
        self._links.pop(link, None)
        if not self._links:
            self._unsubscribe()

    def _on_grants_change(self) -> None:
        self._gate.cut_revoked()
        self._expose_jobs()
        if not self._grants.effective().open_ports:
            for link in self._links:
                link.cut_exposed()

    async def before_start(self, command: Command) -> None:
        self._callers.running.append(command)
        command.forwarded_ports = frozenset()
        self._watch_output(command, set())
        for link in list(self._links):
            await link.follow_grants()

    def on_ports(self, command: Command) -> None:
        self._expose_jobs()
        if command.id and command.ports and command not in self._outside and not command.is_gone:
            # The user need not wait for the agent's next call on this job.
            self._grants.request("ports", "", command.command)

    def _watch_output(self, command: Command, seen: set[int]) -> None:
        """Make a job's requests for local services as its errors appear, since no call may come to report them."""
        if command not in self._callers.running:
            return
        if command.id and any(link.refuses_unseen for link in self._links):
            ports = read_socket_errors(command.command, command.recent_output(), failed=False).local_ports
            self._ask_for_services(command, ports - seen)
            seen |= ports
        asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._watch_output, command, seen)

    def _ask_for_services(self, command: Command, ports: set[int]) -> None:
        links = [link for link in self._links if link.refuses_unseen]
        for service in (Host(LOCALHOST, port) for port in sorted(ports)):
            if not self._gate.allowed.covers(service) and any(link.hides_service(service) for link in links):
                self._callers.refuse([command], service, f"It seems to need {service}, which commands cannot reach")

    async def after_end(self, command: Command) -> None:
        if command in self._callers.running:
            self._callers.running.remove(command)
        for link in self._links:
            link.on_command_end()

    async def remark(self, command: Command, failed: bool) -> Remark:
        about_errors = self._ask_about_errors(command, failed)
        sentences = [*self._callers.take_sentences(command), about_errors, await self._about_ports(command)]
        return Remark(" ".join(filter(None, sentences)).replace("\n ", "\n").strip())

    def _ask_about_errors(self, command: Command, failed: bool) -> str:
        """Make the requests that socket errors in the output call for. Returns what else the result should say."""
        if not (links := [link for link in self._links if link.refuses_unseen]):
            return ""
        errors = read_socket_errors(command.command, command.recent_output(), failed=failed)
        self._ask_for_services(command, errors.local_ports)
        if not failed:
            return ""
        may_listen = self._grants.effective().open_ports or not any(link.restricts_listening for link in links)
        if errors.could_not_listen and not may_listen:
            return f"Commands cannot listen on a port. {self._grants.request('ports', '', command.command).sentence}"
        return _HOW_TO_ASK if errors.could_not_connect and not errors.local_ports else ""

    def _expose_jobs(self) -> None:
        is_granted = self._grants.effective().open_ports
        self._outside = {}
        for link, running in self._links.items():
            listeners = [process.listener for process in running.values()]
            jobs = [command for command in self._callers.running if command.id and command in listeners]
            ports = {job: sorted(job.ports)[:MAX_EXPOSED_PORTS] for job in jobs if is_granted or not link.is_private}
            outside = link.expose({port for some in ports.values() for port in some})
            for job, some in ports.items():
                self._outside[job] = {port: outside[port] for port in some if port in outside}
        for command in self._callers.running:
            command.forwarded_ports = frozenset(self._outside.get(command, {}).values())

    async def _about_ports(self, command: Command) -> str:
        if not (command.id and command.ports):
            return ""
        # It may have become a job only now.
        self._expose_jobs()
        if command not in self._outside and command not in self._has_asked:
            self._has_asked.add(command)
            request = self._grants.request("ports", "", command.command)
            # If the user answers now, this very result can give the address.
            if not await self._grants.wait(request, _ANSWER_SECONDS):
                return f"Only commands can reach it, not the user's programs. {request.sentence}"
        announced, outside = self._announced.get(command, {}), self._outside.get(command, {})
        self._announced[command] = outside
        # An open port says nothing of its protocol: it may be a database's.
        addresses = [
            f"localhost:{there}" if there == port else f"localhost:{there} (for port {port})"
            for port, there in outside.items()
            if announced.get(port) != there
        ]
        return f"The user can reach it at {' and '.join(addresses)}." if addresses else ""
