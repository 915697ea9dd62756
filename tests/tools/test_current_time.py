import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import StdioServer, text_of

pytestmark = pytest.mark.anyio


@pytest.mark.skipif(sys.platform == "win32", reason="Windows takes its zone from the registry, not TZ")
@pytest.mark.parametrize(("setting", "zone"), [("CST-8", "Asia/Shanghai"), ("EST5EDT", "America/New_York")])
def test_local_time_follows_tz(ws, setting, zone):
    with StdioServer(ws, env={"TZ": setting}) as server:
        stamp, weekday, name = text_of(server.call("current_time")).split()
    time = datetime.fromisoformat(stamp)
    there = time.astimezone(ZoneInfo(zone))
    assert abs(time - datetime.now(UTC)) < timedelta(minutes=5)
    assert (time.utcoffset(), weekday, name) == (there.utcoffset(), there.strftime("%A"), there.tzname())


async def test_a_zone_is_found_in_any_letter_case(tools):
    stamp, _, zone = (await tools.current_time(timezone="asia/shanghai")).text.split()
    assert (stamp[-6:], zone.lower()) == ("+08:00", "asia/shanghai")


@pytest.mark.parametrize("zone", ["Mars/Base", "../../etc/passwd", "Asia", "a\0b", "zone.tab"])
async def test_an_unknown_zone_shows_the_form(tools, zone):
    result = await tools.current_time(timezone=zone)
    assert result.failed
    assert "Asia/Shanghai" in result.text
