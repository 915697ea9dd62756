"""A real server and real message boxes, whose buttons the test presses."""

import ctypes
import os
import sys
import time

import pytest

from tests.support import UNDER_WINE, StdioServer, text_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "win32", reason="needs Windows"),
    pytest.mark.skipif(UNDER_WINE and not os.environ.get("DISPLAY"), reason="Wine needs a display for a window"),
]

CANCEL, YES, NO = 2, 6, 7
TEXT, WM_COMMAND, GWL_STYLE, BS_DEFPUSHBUTTON = 0xFFFF, 0x111, -16, 1


def press(button, about):
    """Waits for a box whose text holds `about`, so that no other server's is answered. Returns that text."""
    user32, text = ctypes.WinDLL("user32"), ctypes.create_unicode_buffer(4000)
    deadline = time.monotonic() + 40
    while about not in text.value:
        assert time.monotonic() < deadline
        time.sleep(0.05)
        if (box := user32.FindWindowW("#32770", "Workspace tools")) and user32.IsWindowVisible(box):
            user32.GetDlgItemTextW(box, TEXT, text, len(text))
    assert user32.GetWindowLongW(user32.GetDlgItem(box, NO), GWL_STYLE) & 0xF == BS_DEFPUSHBUTTON
    user32.PostMessageW(box, WM_COMMAND, button, 0)
    while user32.IsWindow(box):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return text.value


def test_a_command_is_denied_another_is_approved_and_a_deleted_file_comes_back(ws):
    (ws / "a.txt").write_text("kept")
    with StdioServer(ws, env={"WORKSPACE_TOOLS_NO_DIALOGS": ""}) as server:

        def result():
            return text_of(server.receive()["result"])

        server.start_call("run_command", command='echo "é & %PATH%" > denied.txt')
        assert 'echo "é & %PATH%" > denied.txt' in press(NO, str(ws))
        assert "said no" in result()

        server.start_call("run_command", command="echo ran")
        assert "all of your rights" in press(YES, str(ws))
        assert result() == "exit 0\nran\n"

        command = "rm a.txt"
        if "Run bash" in str(server.request("tools/list")):
            command = f"exec '{sys.executable}' -c \"import os; os.remove('a.txt')\""
        server.start_call("run_command", command=command)
        press(CANCEL, str(ws))
        assert "Yes: Allow all commands for an hour" in press(YES, str(ws))
        assert "eleted a.txt" in result()
        assert not os.listdir(ws)
        assert text_of(server.call("run_command", command="echo unasked")) == "exit 0\nunasked\n"
        server.call("undo")
    assert (ws / "a.txt").read_text() == "kept"
