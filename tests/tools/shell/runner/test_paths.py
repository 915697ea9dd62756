import os

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, lay
from tools.shell.runner.paths import parent_of, read_small, within, within_any

pytestmark = LINUX_ONLY


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [("/a", "/a", True), ("/a/b", "/a", True), ("/ab", "/a", False), ("/a", "/a/b", False), ("/a", "/", True)],
)
def test_a_path_is_within_a_folder_only_by_whole_names(path, folder, expected):
    assert within(path, folder) is within_any(path, ["/other", folder]) is expected


def test_no_folder_is_created_through_a_link(ws, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (ws / "link").symlink_to(outside)
    with pytest.raises(NotADirectoryError), parent_of("link/new/file", below=str(ws), create=True):
        pass
    assert not os.listdir(outside)
    with parent_of("real/new/file", below=str(ws), create=True) as (folder, name):
        assert os.path.samestat(os.fstat(folder), (ws / "real/new").stat())
        assert name == "file"


def test_only_a_small_regular_file_is_read(ws):
    assert read_small(lay(ws / "small", "text")) == "text"
    assert [read_small(ws / "small", start=start) for start in (2, 9)] == ["xt", ""]
    with pytest.raises(OSError, match="small"):
        read_small(ws / "small", most_bytes=3)
    (ws / "link").symlink_to("small")
    os.mkfifo(ws / "pipe")
    os.truncate(lay(ws / "huge"), 2**30)
    for name in ("link", "pipe", "huge"):
        with pytest.raises(OSError, match=name):
            read_small(ws / name)
