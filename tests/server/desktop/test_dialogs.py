import os

import anyio
import pytest

from server.desktop.dialogs import AppleScript, DialogError, Zenity

pytestmark = pytest.mark.anyio

TEXT = '-e "& (do shell script "x") <b>é</b> \\n $(x)'
EVERY_CHOICE = ("once", "hour", "always")


async def ask(screen, kind, choices, *presses):
    dialog = kind(str(screen.folder / ("zenity" if kind is Zenity else "osascript")), os.environ)
    shown = []

    async def user():
        for button in presses:
            shown.append(await anyio.to_thread.run_sync(screen.answer, button))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(user)
        chosen = await dialog.ask(TEXT, choices, 60)
    assert [(one["text"], one["default"]) for one in shown] == [(TEXT, "Deny")] * len(presses)
    return chosen


@pytest.mark.parametrize("kind", [Zenity, AppleScript])
async def test_each_button_gives_its_answer(screen, kind):
    assert await ask(screen, kind, ("always",), "Allow") == "always"
    assert await ask(screen, kind, ("always",), "Deny") is False
    assert await ask(screen, kind, ("always",), "nothing") is None
    assert await ask(screen, kind, ("once", "always"), "Always allow this command") == "always"
    with pytest.raises(ExceptionGroup) as failure:
        await ask(screen, kind, ("always",), "no display")
    assert failure.group_contains(DialogError)


async def test_choices_that_do_not_fit_are_in_a_second_dialog(screen):
    hour = "Allow all commands for an hour"
    assert await ask(screen, Zenity, EVERY_CHOICE, hour) == "hour"
    assert await ask(screen, AppleScript, EVERY_CHOICE, "Other choices", hour) == "hour"
