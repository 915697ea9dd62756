"""Calls that are sent together take effect in the order sent."""

from tests.support import StdioServer, text_of
from tests.tools.shell.helpers import require

# Too large to be read on the event loop, so that the read runs in a thread.
FILLER = "filler\n" * 50_000


def together(server, *calls):
    numbers = [server.start_call(tool, **arguments) for tool, arguments in calls]
    answers = {answer["id"]: answer["result"] for answer in (server.receive() for _ in calls)}
    return [text_of(answers[number]) for number in numbers]


def test_a_read_sees_the_change_before_it_and_not_the_one_after(ws):
    with StdioServer(ws) as server:
        for number in range(20):
            path = f"{number}.txt"
            write = ("write_file", {"path": path, "content": f"{FILLER * (number % 2)}written\n"})
            read = ("read_file", {"path": path, "offset": -1})
            append = ("write_file", {"path": path, "content": "appended\n", "append": True})
            move = ("move_file", {"path": path, "to": f"moved/{path}"})
            answers = together(server, write, read, append, read, move)
            assert "written" in answers[1]
            assert "appended" in answers[3]
            assert (ws / "moved" / path).exists()


def test_a_search_and_a_command_see_a_write_before_them(ws):
    require("namespaces")
    with StdioServer(ws) as server:
        server.call("run_command", command="true")
        for number in range(5):
            _, found, shown = together(
                server,
                ("write_file", {"path": f"in/{number}.txt", "content": f"{FILLER}needle{number}\n"}),
                ("search_files", {"text": f"needle{number}"}),
                ("run_command", {"command": f"tail -1 in/{number}.txt"}),
            )
            assert f"{number}.txt" in found
            assert shown.startswith(f"exit 0\nneedle{number}\n")
