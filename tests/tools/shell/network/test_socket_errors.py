import pytest

from tools.shell.network.socket_errors import read_socket_errors


@pytest.mark.parametrize(
    "output",
    [
        "Error: connect ECONNREFUSED 127.0.0.1:5432",
        "Error: connect EPERM ::1:5432 - Local (:::0)",
        "dial tcp [::1]:5432: connect: connection refused",
        'connection to server at "localhost" (127.0.0.1), port 5432 failed: Connection refused',
        "PSQLException: Connection to localhost:5432 refused. Check that the hostname and port are correct",
        "HTTPConnectionPool(host='localhost', port=5432): Max retries exceeded ([Errno 111] Connection refused)",
        "OSError: [Errno 111] Connect call failed ('127.0.0.1', 5432)",
        "ERROR 2003 (HY000): Can't connect to MySQL server on '127.0.0.1:5432' (111)",
        "Connecting to localhost (localhost)|127.0.0.1|:5432... failed: Connection refused.",
        "bash: line 1: /dev/tcp/127.0.0.1/5432: Operation not permitted",
    ],
)
def test_the_port_that_an_error_names_is_found(output):
    errors = read_socket_errors("serve localhost:1", f"Listening on localhost:2\n{output}\n", failed=True)
    assert errors.local_ports == {5432}


@pytest.mark.parametrize(
    ("output", "failed", "ports"),
    [("", True, {80}), ("Connection refused", True, {80}), ("", False, set()), ("No such file", True, set())],
)
def test_the_commands_own_port_counts_only_when_nothing_else_explains_its_failure(output, failed, ports):
    assert read_socket_errors("get localhost:80 localhost:99999", output, failed=failed).local_ports == ports
