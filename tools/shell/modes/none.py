"""No sandbox. It is used only when the user names it."""

from tools.shell.modes.mode import Mode

SUMMARY = "none: commands are NOT confined; only the blocklist and a scrubbed environment apply"


class Unconfined(Mode):
    name = "none"
    confines = False
