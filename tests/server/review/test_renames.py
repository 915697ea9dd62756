import os
import stat

from server.review.renames import with_renames
from tools.workspace.changes.history.versions import Step, Version

FOLDER = Version(stat.S_IFDIR, inode=1)
FILE, OTHER = (Version(stat.S_IFREG, 5, 9, inode, digest=bytes([inode])) for inode in (2, 3))


def replaced(old_file, new_file):
    old, new = os.path.join("old", "a"), os.path.join("new", "a")
    return [Step(old, old_file, None), Step("old", FOLDER, None), Step("new", None, FOLDER), Step(new, None, new_file)]


def test_a_renamed_folder_stands_for_its_files():
    assert with_renames(replaced(FILE, FILE)) == [Step("new", None, FOLDER, "old")]


def test_a_new_folder_with_a_deleted_ones_inode_is_no_rename():
    assert with_renames(replaced(FILE, OTHER)) == replaced(FILE, OTHER)


def test_a_rename_is_found_before_its_file_has_been_copied():
    uncopied = FILE._replace(digest=None)
    assert with_renames([Step("a", FILE, None), Step("b", None, uncopied)]) == [Step("b", None, uncopied, "a")]
