"""What differs for files on macOS, with the platform's name stood in for."""

import errno
import os
import sys

import pytest

from tools.base.durability import flush_to_disk
from tools.base.errors import cause_of


def test_a_refusal_by_the_privacy_settings_is_not_blamed_on_the_mode(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "Privacy & Security" in cause_of(OSError(errno.EPERM, ""))
    assert "uv or Python, not Claude" in cause_of(OSError(errno.EPERM, ""))
    assert "owner and mode" in cause_of(OSError(errno.EACCES, ""))


@pytest.mark.parametrize(("is_supported", "expected"), [(True, [51]), (False, [51, "plain"])])
def test_a_flush_empties_the_drives_cache_where_the_disk_can(monkeypatch, is_supported, expected):
    fcntl, calls = pytest.importorskip("fcntl"), []

    def control(_, command):
        calls.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "")

    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr(os, "fdatasync", lambda _: calls.append("plain"), raising=False)
        flush_to_disk(0)
    assert calls == expected
