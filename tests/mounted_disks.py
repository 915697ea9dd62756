"""Real disks of other kinds, mounted from images."""

import contextlib
import os
import shutil
import subprocess

import pytest

NTFS_DRIVERS = {"short names": ["ntfs-3g"], "any case": ["lowntfs-3g", "-o", "ignore_case"]}


@contextlib.contextmanager
def mounted(command, folder):
    folder.mkdir(exist_ok=True)
    if not shutil.which(command[0]) or subprocess.run([*command, folder], capture_output=True, check=False).returncode:
        pytest.skip(f"needs {command[0]}, and the right to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def ntfs_project(parent, driver):
    """A folder with `.env` and `.git/hooks`, under the short names that Windows would have given them."""
    if not (mkntfs := shutil.which("mkntfs", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs ntfs-3g")
    image = parent / "ntfs.img"
    image.touch()
    os.truncate(image, 8 * 1024 * 1024)
    subprocess.run([mkntfs, "--force", "--quick", image], capture_output=True, check=True)
    with mounted([*NTFS_DRIVERS[driver], image], parent / "ntfs") as disk:
        project = disk / "project"
        (project / ".git/hooks").mkdir(parents=True)
        (project / ".env").write_text("canary")
        (project / "long notes.txt").write_text("plain")
        for name, short in {".git": b"GIT~1", ".env": b"ENV~1", "long notes.txt": b"LONGNO~1.TXT"}.items():
            os.setxattr(project / name, "system.ntfs_dos_name", short)
        yield project
