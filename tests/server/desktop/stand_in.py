"""Stands in for `zenity`, `osascript` and a browser. Its first argument says which, and the second names a folder.

A dialog writes what it shows to N.shown there, and waits for N.press, which names a button.

The `osascript` part follows Apple's manual page and the AppleScript Language Guide's `display dialog`: `-e` lines make
the script, the other arguments go to its run handler, a dialog has at most three buttons, and the result is printed.
"""

import getopt
import json
import os
import re
import sys
import time
import urllib.request
from pathlib import Path


def show(folder, text, buttons, default):
    name = folder / str(time.time_ns())
    name.with_suffix(".new").write_text(
        json.dumps({"text": text, "buttons": buttons, "default": default, "pid": os.getpid()})
    )
    name.with_suffix(".new").rename(name.with_suffix(".shown"))
    while not (name.with_suffix(".press").exists() and (pressed := name.with_suffix(".press").read_text())):
        time.sleep(0.02)
    assert pressed in (*buttons, "nothing", "no display")
    return pressed


def zenity(folder, arguments):
    options = [word.partition("=")[::2] for word in arguments]
    named, extra = dict(options), [value for name, value in options if name == "--extra-button"]
    assert "--no-markup" in named
    yes, no = named["--ok-label"], named["--cancel-label"]
    pressed = show(folder, named["--text"], [no, yes, *extra], no if "--default-cancel" in named else yes)
    if pressed in extra:
        print(pressed)
    if pressed == "no display":
        print("Gtk-WARNING **: cannot open display: :7", file=sys.stderr)
    return {yes: 0, "nothing": 5}.get(pressed, 1)


def osascript(folder, arguments):
    lines, argv = getopt.getopt(arguments, "e:")
    script = "\n".join(line for _, line in lines)
    found = re.fullmatch(
        r"on run argv\nset reply to display dialog \(item (\d) of argv\) with title \(item \d of argv\) "
        r"buttons \(items (\d) thru -1 of argv\) default button (\d) with icon caution "
        r"giving up after \(\(item (\d) of argv\) as integer\)\n"
        r'if gave up of reply then return ""\nreturn button returned of reply\nend run',
        script,
    )
    text, first, default, seconds = (int(number) - 1 for number in found.groups())
    buttons = argv[first:]
    assert int(argv[seconds]) > 0
    assert 1 <= len(buttons) <= 3
    pressed = show(folder, argv[text], buttons, buttons[default])
    if pressed == "no display":
        print("execution error: No user interaction allowed. (-1713)", file=sys.stderr)
        return 1
    print("" if pressed == "nothing" else pressed)
    return 0


def browser(folder, arguments):
    """Follows the file to the page, and tells the server once that the page is on the screen."""
    with urllib.request.urlopen(arguments[0]) as file:
        url = re.search(r'href="(.*?)"', file.read().decode())[1]
    with (folder / "opened").open("a") as opened:
        print(url, file=opened)
    call_page(url, "overview", visible=True)
    return 0


def call_page(url, action, **query):
    address, secret = url.split("#")
    request = urllib.request.Request(
        f"{address}api/{action}", json.dumps(query).encode(), {"Authorization": f"Bearer {secret}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


if __name__ == "__main__":
    sys.exit(globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:]))
