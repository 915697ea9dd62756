"""Caps the memory of the process that calls it, by whatever means the platform has."""

import os
import sys
import threading
import time

if sys.platform == "win32":
    from tools.base.windows_job import JobObject

    def cap_memory(limit: int) -> None:
        JobObject(process_memory=limit).add(os.getpid())

else:
    import resource

    def cap_memory(limit: int) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if sys.platform == "linux":
            inherited = resource.getrlimit(resource.RLIMIT_DATA)[0]
            lowest = limit if inherited == resource.RLIM_INFINITY else min(limit, inherited)
            resource.setrlimit(resource.RLIMIT_DATA, (lowest, lowest))
        else:
            # macOS does not hold mapped memory to that limit.
            threading.Thread(target=exit_past, args=(limit,), daemon=True).start()

    def exit_past(limit: int) -> None:
        unit = 1 if sys.platform == "darwin" else 1024
        while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit <= limit:
            time.sleep(0.02)
        os._exit(1)
