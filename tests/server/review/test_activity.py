import contextlib
import threading

import pytest

from server.agent.audit import AuditLog, log_files
from server.review.activity import Activity


def test_a_count_that_an_error_cuts_short_loses_no_call(tmp_path):
    with contextlib.closing(AuditLog(tmp_path)) as log:
        log.record("a", "read_file", "ok", 0)
    activity = Activity(tmp_path)
    (unreadable := log_files(tmp_path)[0].with_stem(log_files(tmp_path)[0].stem[:-1] + "2")).mkdir()
    with pytest.raises((IsADirectoryError, PermissionError)):
        activity.count(threading.Event())
    unreadable.rmdir()
    activity.count(threading.Event())
    assert activity.totals["a"].calls == 1
