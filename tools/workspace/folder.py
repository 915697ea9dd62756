"""This platform's path syntax, and its open folder.

Each operation of a `Folder` takes one name in it and never follows a link, so the kernel keeps it there.
"""

import sys

if sys.platform == "win32":
    from tools.workspace.windows_folder import Entry, Folder
    from tools.workspace.windows_paths import may_look_at, split_path
else:
    from tools.workspace.posix_folder import Entry, Folder
    from tools.workspace.posix_paths import may_look_at, split_path

__all__ = ["Entry", "Folder", "may_look_at", "split_path"]
