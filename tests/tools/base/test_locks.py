import os
import subprocess
import sys

import pytest

from tools.base.locks import BusyError, is_locked, lock_descriptor, locked


def test_a_lock_is_held_for_its_block(tmp_path):
    with locked(tmp_path / "new", "name"):
        assert is_locked(tmp_path / "new", "name")
        assert not is_locked(tmp_path / "new", "other")
        with pytest.raises(BusyError, match="Try again"), locked(tmp_path / "new", "name", 0.01):
            pass
    assert not is_locked(tmp_path / "new", "name")


def test_the_lock_of_a_killed_process_is_free(tmp_path):
    code = (
        "import sys\nfrom tools.base.locks import locked\nwith locked(sys.argv[1], 'name'): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert is_locked(tmp_path, "name")
        holder.kill()
    with locked(tmp_path, "name"):
        assert is_locked(tmp_path, "name")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot lock a folder")
def test_a_folder_that_an_earlier_release_locked_is_busy(tmp_path):
    import fcntl

    earlier, ours = os.open(tmp_path, os.O_RDONLY), os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(earlier, fcntl.LOCK_EX)
    with pytest.raises(BusyError):
        lock_descriptor(ours, 0)
    os.close(earlier)
    lock_descriptor(ours, 0)
    os.close(ours)
