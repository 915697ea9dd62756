"""This platform's path syntax, and its open folder.

Each operation of a `Folder` takes one name in it and never follows a link, so the kernel keeps it there.
"""

import sys

if sys.platform == "win32":
    from tools.workspace.paths.windows.folder import DirEntry, Folder
    from tools.workspace.paths.windows.syntax import may_stat, split_path
else:
    from tools.workspace.paths.posix.folder import DirEntry, Folder
    from tools.workspace.paths.posix.syntax import may_stat, split_path

__all__ = ["DirEntry", "Folder", "may_stat", "split_path"]
