"""The times of a cron line in a time zone, with Debian cron's rules for daylight saving."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError


def is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False


def flaw(line: str) -> str | None:
    try:
        return None if after(line, "UTC", 0) else "no date fits it"
    except CronSimError as error:
        return str(error).lower()


def after(line: str, zone: str, moment: float) -> float | None:
    times = CronSim(line, datetime.fromtimestamp(moment, ZoneInfo(zone)))
    # From inside an hour that comes twice, it may give a time of the first one.
    return next((at for each in times if (at := each.timestamp()) > moment), None)


def latest(line: str, zone: str, since: float, now: float) -> float | None:
    """The last time after `since` that is not after `now`. A long gap costs no more."""
    span = 1.0
    while not ((found := after(line, zone, max(since, now - span))) and found <= now):
        if now - span <= since:
            return None
        span *= 4
    while (following := after(line, zone, found)) and following <= now:
        found = following
    return found


def written(moment: float, zone: str) -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).isoformat()
