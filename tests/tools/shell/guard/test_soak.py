import pytest

from tests.tools.shell.guard.soak import soak
from tests.tools.shell.helpers import LINUX_ONLY, needs

pytestmark = [LINUX_ONLY, needs("git")]


@pytest.mark.parametrize("feed", ["inotify"], indirect=True)
def test_the_users_files_stay_and_planted_ones_do_not(tmp_path, home, mode):
    outcome = soak(tmp_path, mode, planted=32, saves=20)
    assert (outcome.altered, outcome.planted, outcome.live) == ([], 32, [])
