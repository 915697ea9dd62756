"""Moving one workspace's state into a folder that may hold some already, without losing either's."""

import errno
import filecmp
import itertools
import os
import shutil
from pathlib import Path


def merge_folder(source: Path, target: Path) -> None:
    """Moves all that is in `source`, if it exists. Repeating it after a failure does the rest."""
    if not source.is_dir():
        return
    target.mkdir(mode=0o700, exist_ok=True)
    for entry in sorted(source.iterdir()):
        place = target / entry.name
        is_folder = entry.is_dir() and not entry.is_symlink()
        if is_folder and place.is_dir() and not place.is_symlink():
            merge_folder(entry, place)
        elif entry.is_file() and place.is_file() and filecmp.cmp(entry, place, shallow=False):
            entry.unlink()
        else:
            _move(entry, _free_name(place), is_folder)
    source.rmdir()


def _free_name(place: Path) -> Path:
    """A file of a numbered series, as the audit log's are, takes the next number. Any other gets a suffix."""
    series, dash, digits = place.stem.rpartition("-")
    if digits.isdecimal():
        names = (place.with_stem(f"{series}{dash}{number:0{len(digits)}}") for number in itertools.count(int(digits)))
    else:
        names = (place.with_name(f"{place.name}.{count}") if count else place for count in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def _move(entry: Path, place: Path, is_folder: bool) -> None:
    try:
        entry.rename(place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if is_folder:
            merge_folder(entry, place)
        else:
            # Under its own name, half a copy would pass for the file.
            os.replace(shutil.copy2(entry, place.with_name(".copying"), follow_symlinks=False), place)
            entry.unlink()
