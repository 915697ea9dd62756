"""Just enough of rm, mv, cp, touch and sed -i for the tests under Wine, whose bash comes without them."""

import os
import shutil
import stat
import sys
from pathlib import Path


def rm(*names):
    for path in (Path(name) for name in names if name != "-r"):
        # Git's objects are read-only, and Windows removes no such file.
        for file in path.rglob("*"):
            file.chmod(stat.S_IRWXU)
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def mv(source, target):
    # Wine ignores a rename that changes only the case.
    os.rename(source, "mv.tmp")
    os.rename("mv.tmp", target)


def sed(_, script, name):
    _, old, new, _ = script.encode().split(b"/")
    Path("sed.tmp").write_bytes(Path(name).read_bytes().replace(old, new, 1))
    os.replace("sed.tmp", name)


PROGRAMS = {"rm": rm, "mv": mv, "cp": shutil.copyfile, "touch": lambda name: Path(name).touch(), "sed": sed}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]](*sys.argv[2:])
