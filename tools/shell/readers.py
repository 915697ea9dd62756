"""Puts the programs that read the workspace's files for the server inside the kernel's sandbox.

A document worker gets no network, and no files but its own code and fonts. ripgrep gets one folder to read.
The layers below are handed these functions, and know nothing of how they confine.
"""

import contextlib
import os
import sys

import tools

_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache", "/nix/store"),
    *("/usr/share/fonts", "/usr/local/share/fonts"),
)
_MACOS = ("/System/Library", "/Library/Fonts", "/opt/homebrew/Cellar", "/usr/local/Cellar", "/opt/local/lib")


def worker_command() -> list[str]:
    return [sys.executable, "-I", "-m", __name__]


def confine_worker() -> None:
    """Confine this process in every way that the system offers. Windows offers none."""
    if sys.platform == "linux":
        from tools.shell.runner import kernel
        from tools.shell.runner.confinement import landlock, namespaces, seccomp

        readable = _readable(_SYSTEM)
        with contextlib.suppress(OSError):
            namespaces.enter_read_only_root(readable)
        with contextlib.suppress(OSError):
            kernel.drop_privileges()
            seccomp.isolate()
        if landlock.abi():
            landlock.confine_to_reading([os.path.realpath(path) for path in readable])
    elif sys.platform == "darwin":
        import ctypes

        # As `sandbox-exec` does, but after Python has started, which takes far more rights than parsing does.
        profile = os.fsencode(seatbelt_profile([os.path.realpath(path) for path in _readable((*_SYSTEM, *_MACOS))]))
        ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p()))


def confine_thread(program: str, folder: str) -> None:
    """Keep this thread, and what it starts, to running `program` and reading `folder`. Raises OSError if it cannot."""
    if sys.platform != "linux":
        raise OSError("only Landlock can confine one thread")
    from tools.shell.runner import kernel
    from tools.shell.runner.confinement import landlock

    kernel.forbid_new_privileges()
    landlock.confine_to_reading([folder], programs=[os.path.realpath(path) for path in (program, *_SYSTEM)])


def seatbelt_profile(readable: list[str]) -> str:
    assert sys.platform != "win32"
    from tools.shell.modes.seatbelt.syntax import rule, where
    from tools.shell.modes.seatbelt.system import closed_rules

    reading = rule("allow", "file-read* file-map-executable", (where("subpath", path) for path in readable))
    return "\n".join([*closed_rules(), "(allow sysctl-read file-read-metadata)", reading])


def _readable(system: tuple[str, ...]) -> list[str]:
    """Not all of `sys.path`: an editable install puts a whole checkout there."""
    packages = [path for path in sys.path if path.endswith("-packages")]
    python = [os.path.dirname(os.__file__), os.path.join(sys.base_prefix, "lib"), *packages, *tools.__path__]
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return sorted({path for path in (*python, *libraries, *system) if os.path.isabs(path) and os.path.exists(path)})


if __name__ == "__main__":
    from tools.documents.worker.__main__ import main

    main(confine_worker)
