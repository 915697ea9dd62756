"""Claude Desktop starts a server without some of Windows' own variables, which every program there counts on."""

import contextlib
import os
import sys

if sys.platform != "win32":
    raise ImportError("only for Windows")

import winreg

_MACHINE_VARIABLES = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
# Without PATHEXT, PowerShell does not take `git.exe` for a program.
_NEEDED = ("PATHEXT", "WINDIR", "COMSPEC", "OS", "PSMODULEPATH", "NUMBER_OF_PROCESSORS")


def restore_missing() -> None:
    for name in _NEEDED:
        if name not in os.environ:
            with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _MACHINE_VARIABLES) as key:
                os.environ[name] = winreg.ExpandEnvironmentStrings(winreg.QueryValueEx(key, name)[0])
