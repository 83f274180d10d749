"""The names of time zones."""

import datetime as dt
import re
import zoneinfo

DATEUTIL_WRAPPER = re.compile(r"^tzfile\('(.*zoneinfo/)?|'\)$")
"""dateutil names a zone by its file, as in tzfile('/usr/share/zoneinfo/Europe/Paris')."""


def zone_name(zone: dt.tzinfo) -> str:
    """A name that pandas and matplotlib both read. It is UTC for a zone that has none."""
    fixed_offset = zone.utcoffset(None)
    if fixed_offset is not None:
        return str(dt.timezone(fixed_offset))
    try:
        return zoneinfo.ZoneInfo(DATEUTIL_WRAPPER.sub("", str(zone))).key
    except (LookupError, ValueError):
        return "UTC"
