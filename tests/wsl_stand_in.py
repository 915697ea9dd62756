"""Stand-ins for WSL's programs, written from Microsoft's docs. They have not been compared with the real ones.

The sources are `wsl.exe --help`, "Working across file systems" (MicrosoftDocs/WSL) and interop.md (microsoft/WSL).
"""

import contextlib
import os
import socketserver
import sys
import tempfile
import threading
from pathlib import Path

USER = "Zoë 李"
DISTRIBUTION = "Ubuntu-24.04"

# A Windows program starts only if the interop socket answers.
_INTEROP = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as interop:
    interop.connect(os.environ["WSL_INTEROP"])
    assert interop.recv(1)
arguments = sys.argv[1:]
"""
_CMD = r"""
switches, command = arguments[: arguments.index("/c")], arguments[arguments.index("/c") + 1 :]
home = "C:\\Users\\" + USER
lines = [" ".join(command[1:])] if command[0] == "echo" else [
    f"APPDATA={home}\\AppData\\Roaming", f"LOCALAPPDATA={home}\\AppData\\Local", "SystemRoot=C:\\Windows",
    f"USERPROFILE={home}",
]
print("UNC paths are not supported.  Defaulting to Windows directory.", file=sys.stderr)
text = "".join(line + "\r\n" for line in lines)
sys.stdout.buffer.write(text.encode("utf-16-le" if "/u" in switches else "cp437", "replace"))
"""
_WSL = """
options = arguments[: arguments.index("--exec")]
command, options = arguments[len(options) + 1 :], dict(zip(options[::2], options[1::2], strict=True))
assert options.keys() <= {"-d", "-u", "--cd"} and options["--cd"] == "~"
if options["-d"] != DISTRIBUTION:
    sys.exit("There is no distribution with the supplied name.")
names = [item.partition("/")[0] for item in os.environ.get("WSLENV", "").split(":") if not item.endswith("/w")]
shared = {name: os.environ[name] for name in names if name in os.environ}
os.chdir(HOME)
os.execve(command[0], command, {"HOME": HOME, "PATH": os.defpath, "WSL_DISTRO_NAME": DISTRIBUTION, **shared})
"""
_WSLPATH = r"""
import sys
direction, path = sys.argv[1:]
if direction == "-u":
    print(DRIVE + path.removeprefix("C:").replace("\\", "/"))
else:
    top = "C:" if path.startswith(DRIVE) else "\\\\wsl.localhost\\" + DISTRIBUTION
    print(top + path.removeprefix(DRIVE).replace("/", "\\"))
"""


class _Interop(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"+")


@contextlib.contextmanager
def inside_wsl(folder, home, monkeypatch):
    """Gives the folder that stands for /mnt/c."""
    drive = folder.resolve() / "c"
    programs = drive / "Windows" / "System32"
    programs.mkdir(parents=True)
    known = {"USER": USER, "DISTRIBUTION": DISTRIBUTION, "DRIVE": str(drive), "HOME": str(home)}
    start = f"#!{os.path.realpath(sys.executable)} -I\n" + "".join(
        f"{key} = {value!r}\n" for key, value in known.items()
    )
    for name, code in {"cmd.exe": _INTEROP + _CMD, "wsl.exe": _INTEROP + _WSL, "wslpath": _WSLPATH}.items():
        (programs / name).write_text(start + code, "utf-8")
        (programs / name).chmod(0o755)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as run,
        socketserver.UnixStreamServer(str(Path(run, "1_interop")), _Interop) as server,
    ):
        monkeypatch.setenv("WSL_INTEROP", server.server_address)
        monkeypatch.setenv("WSL_DISTRO_NAME", DISTRIBUTION)
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield drive
        finally:
            server.shutdown()
