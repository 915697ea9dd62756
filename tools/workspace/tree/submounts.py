"""The disks that are mounted inside a workspace. They come and go, and one that stalls must hold up nothing else."""

import errno
import os
import sys
import threading
import time
from collections.abc import Iterable

from tools.workspace.paths.disks import Disks

_PATIENCE_SECONDS = 2.0


class _Probe(threading.Thread):
    """In a thread of its own, which a stalled disk may never give back."""

    def __init__(self, point: str) -> None:
        super().__init__(name="disk probe", daemon=True)
        self._point = point
        self.deadline = time.monotonic() + _PATIENCE_SECONDS
        # None while the disk has not answered, or if it is dead.
        self.device: int | None = None
        self.start()

    def run(self) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("only Linux lists its mounts")
        try:
            os.statvfs(self._point)
            self.device = os.lstat(self._point).st_dev
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENOENT):
                self.device = 0


class Submounts:
    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = list(roots)
        self._disks = Disks(self._roots)
        self._table: dict[str, bool] | None = None
        self._probes: dict[str, _Probe] = {}
        # The disk at each mount point, or None if it does not answer.
        self.devices: dict[str, int | None] = {}
        # Mount points whose disk does not answer.
        self.stalled: frozenset[str] = frozenset()

    def are_local(self) -> bool:
        return all(self._disks.mounts().values())

    def may_have_changed(self) -> bool:
        """It touches no disk."""
        return (table := self._disks.mounts()) is not self._table or not all(table.values())

    def check(self) -> set[str]:
        """Blocks for two seconds at most. Returns the mount points at which something else is to be found now."""
        if not self.may_have_changed():
            return set()
        self._table = self._disks.mounts()
        earlier = {point: probe for point, probe in self._probes.items() if probe.is_alive()}
        self._probes = {point: earlier.get(point) or _Probe(point) for point in self._table if point not in self._roots}
        for probe in self._probes.values():
            probe.join(max(0, probe.deadline - time.monotonic()))
        before, self.devices = self.devices, {point: probe.device for point, probe in self._probes.items()}
        self.stalled = frozenset(point for point, device in self.devices.items() if device is None)
        return {point for point, _ in before.items() ^ self.devices.items()}

    def close(self) -> None:
        self._disks.close()
