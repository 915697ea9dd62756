import os
import sys

import pytest

from tests.tools.shell.guard.soak import soak
from tests.tools.shell.helpers import LINUX_ONLY, REPOSITORY, as_nobody, needs

pytestmark = [LINUX_ONLY, needs("git")]
# Parts of the names of the tests that run again as an ordinary user.
EVERYDAY = (
    *("remotes_tracking", "names_a_program", "outside_survives and True", "beside_a_job", "unsigned and ssh", "lfs"),
    *("lock_itself_out", "committed_denied", "by and job_reads", "other_names and inotify"),
    *("dev_server", "killed_server and False", "usual_paths", "after_a_failure", "pre_commit"),
    *("cargo_resolves", "maven_resolves", "pnpm", "committed_settings", "lends_commands", "one_host_granted"),
)


def test_the_users_files_stay_and_planted_ones_do_not(tmp_path, home, mode):
    outcome = soak(tmp_path, mode, planted=32)
    assert (outcome.altered, outcome.live) == ([], [])


@pytest.mark.timeout(600)
@needs("unshare", "setpriv", "mount")
def test_denied_files_git_and_caches_for_an_ordinary_user(home):
    if os.geteuid():
        pytest.skip("the other tests already run as an ordinary user")
    names = ("guard/test_git.py", "guard/test_denied.py", "guard/test_protection.py", "guard/test_deputy.py")
    others = ("access/test_caches.py", "network/test_hosts.py")
    files = [REPOSITORY / "tests/tools/shell" / name for name in (*names, *others)]
    chosen = " or ".join(f"({words})" for words in EVERYDAY)
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", home.parent / "inner", "-k", chosen]
    done = as_nobody(["env", "-C", home, sys.executable, "-B", "-m", "pytest", *options, *files], home)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
