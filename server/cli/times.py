"""Lengths of time and moments, as people type and read them."""

import re
from datetime import UTC, datetime, timedelta

import click

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_length(text: str) -> timedelta | None:
    """A length such as `30m` or `7d`. Raises OverflowError."""
    found = re.fullmatch(r"(\d{1,12}) ?([smhd])", text.lower())
    return timedelta(seconds=int(found[1]) * _UNIT_SECONDS[found[2]]) if found else None


def parse_moment(text: str) -> datetime:
    """The value of a `--since` option, which is an age or a time, in UTC."""
    try:
        if (ago := parse_length(text)) is not None:
            return datetime.now(UTC) - ago
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter("use an age such as 30m, 2h or 7d, or a time such as 2026-05-01T09:00.") from None


def rough_length(seconds: float) -> str:
    """In the largest unit of which it holds at least two."""
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    return f"{round(max(seconds, 0) / _UNIT_SECONDS[unit])}{unit}"


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
