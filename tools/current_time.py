"""current_time: the time here or in a named zone."""

import functools
import zoneinfo
from datetime import datetime

import anyio.to_thread

from tools.base.errors import ToolError
from tools.base.result import Result
from tools.tool import READ_ONLY, Arguments, Context, Tool

# Not strftime, which follows the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class CurrentTime(Arguments):
    timezone: str | None = None


@functools.cache
def _zones_by_lower_name() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


async def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        zones = await anyio.to_thread.run_sync(_zones_by_lower_name)
    if known := zones.get(name.strip().lower().replace(" ", "_")):
        return zoneinfo.ZoneInfo(known)
    raise ToolError(f"Unknown time zone {name[:80]!r}. Use an IANA name, Area/City, such as Asia/Shanghai, or UTC.")


async def current_time(arguments: CurrentTime, context: Context) -> Result:
    zone = await _zone(arguments.timezone) if arguments.timezone else None
    now = datetime.now(zone) if zone else datetime.now().astimezone()
    return Result(f"{now.isoformat(timespec='seconds')} {_WEEKDAYS[now.weekday()]} {zone or now.tzname()}")


TOOL = Tool("current_time", "Date and time; IANA timezone", CurrentTime, current_time, READ_ONLY, brief=True)
