"""A Windows job object: a set of processes, which their children join and cannot leave."""

import ctypes
import sys
from ctypes import wintypes

if sys.platform != "win32":
    raise ImportError("only for Windows")

_ACCOUNTS, _LIMITS = 1, 9
_LIMIT_PROCESS_MEMORY = 0x100
# Without it, a crash would wait for someone to close a dialog.
_DIE_ON_UNHANDLED_EXCEPTION = 0x400
_KILL_ON_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("user_times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_sizes", ctypes.c_size_t * 2),
        ("active_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priority_and_scheduling", wintypes.DWORD * 2),
    )


class _Limits(ctypes.Structure):
    _fields_ = (
        ("basic", _BasicLimits),
        ("io_counters", ctypes.c_uint64 * 6),
        ("process_memory", ctypes.c_size_t),
        ("job_memory_and_peaks", ctypes.c_size_t * 3),
    )


class _Accounts(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("faults_and_total", wintypes.DWORD * 2),
        ("active", wintypes.DWORD),
        ("terminated", wintypes.DWORD),
    )


class JobObject:
    """Its processes end when it is closed, which the death of this process also does."""

    def __init__(self, process_memory: int = 0) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        limits = _Limits(process_memory=process_memory)
        limits.basic.flags = _DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_CLOSE
        limits.basic.flags |= _LIMIT_PROCESS_MEMORY if process_memory else 0
        _checked(_kernel.SetInformationJobObject(self._handle, _LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))

    def add(self, pid: int) -> None:
        process = wintypes.HANDLE(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
        try:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel.CloseHandle(process)

    def is_empty(self) -> bool:
        accounts = _Accounts()
        size = ctypes.sizeof(accounts)
        _checked(_kernel.QueryInformationJobObject(self._handle, _ACCOUNTS, ctypes.byref(accounts), size, None))
        return not accounts.active

    def terminate(self, code: int) -> None:
        _checked(_kernel.TerminateJobObject(self._handle, code))

    def close(self) -> None:
        _kernel.CloseHandle(self._handle)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
