import pytest

from tests.mounted_disks import NTFS_DRIVERS, ntfs_project
from tests.tools.shell.helpers import LINUX_ONLY, allow, output_of, requests
from tools.base.errors import RefusedError

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


@pytest.mark.parametrize("driver", NTFS_DRIVERS)
@pytest.mark.parametrize("sandbox", ["auto", "namespaces"])
async def test_commands_are_refused_while_a_mount_cannot_hide_a_denied_file(open_shell, tmp_path, driver, sandbox):
    with ntfs_project(tmp_path, driver) as project:
        shell = open_shell(sandbox, roots=(project,))
        with pytest.raises(RefusedError, match=r"\.env is in deny_paths.*short name"):
            await shell.run("cat .ENV ENV~1 > copy")
        assert not (project / "copy").exists()
        assert requests(shell) == [("use", ".env")]
        allow(shell, "use", project / ".env")
        assert await output_of(shell, "cat long*") == "plain"
        await shell.aclose()
