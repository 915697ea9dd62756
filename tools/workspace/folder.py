"""An open folder. Each operation takes one name in it and never follows a link, so the kernel keeps it there."""

import sys

if sys.platform == "win32":
    from tools.workspace.windows_folder import Folder
else:
    from tools.workspace.posix_folder import Folder

__all__ = ["Folder"]
