import pytest

from tools.shell.read_only import is_read_only


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *(
            (text, True)
            for text in ("ls -la src/*", "cat a | grep -n x 2>&1", "cd d && find . -name '*.py' 2>/dev/null")
        ),
        *((text, False) for text in ("cat a > b", "echo $(rm a)", "find . -delete", "find . -{delete,}", "ls; rm a")),
        *((text, False) for text in ("cat <(rm a)", "PATH=. ls", "./ls", "ls() { rm a; }; ls", "ls >& b", "ls 'x")),
    ],
)
def test_only_commands_that_surely_write_nothing_skip_the_snapshot(command, expected):
    assert is_read_only(command) == expected
