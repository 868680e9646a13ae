"""Resolve a time zone's name or abbreviation to its UTC offsets at a local time."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

# RFC 5322 fixes these. Its CST is omitted, since systems in China write the same abbreviation.
_FIXED_HOURS = {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_FIXED_HOURS |= dict.fromkeys(("z", "ut", "utc", "gmt"), 0)
# The tz database has one meaning of each, but they also stand for Arabia and Singapore.
_SECOND_HOURS = {"ast": 3, "sst": 8}
_REFERENCE_YEAR = 2024


def is_zone_abbreviation(word: str) -> bool:
    return word in _FIXED_HOURS or (2 < len(word) < 6 and word in _group_zones_by_abbreviation())


@cache
def get_zone_keys() -> dict[str, str]:
    """Return the keys of the tz database, such as Europe/Paris, by their lower-case form."""
    return {key.lower(): key for key in available_timezones() if "/" in key}


def compute_offsets(name: str, time: datetime) -> set[timedelta]:
    """Return each offset that the zone `name` can have at the naive `time`: more than one if it is ambiguous."""
    if name in _FIXED_HOURS:
        return {timedelta(hours=_FIXED_HOURS[name])}
    if "/" in name:
        key = get_zone_keys().get(name)
        return _get_offsets(_localize_time(time, [ZoneInfo(key)] if key else []))
    if " " in name:
        return _compute_metazone_offsets(*name.split(), time=time)
    zones = _group_zones_by_abbreviation()[name]
    # The seasons of the same year cover an abbreviation that is out of season, such as CEST in January.
    for times in (_localize_time(time, zones), _sample_seasons(time.year, zones)):
        if offsets := _get_offsets([local for local in times if str(local.tzname()).lower() == name]):
            break
    else:
        return set()
    return offsets | ({timedelta(hours=_SECOND_HOURS[name])} if name in _SECOND_HOURS else set())


def _compute_metazone_offsets(metazone: str, variant: str, *, time: datetime) -> set[timedelta]:
    from babel.core import get_global

    keys = {
        key for key, name in get_global("meta_zones").items() if name == metazone and key.lower() in get_zone_keys()
    }
    # Windows lists the principal zones, which excludes small regions that have changed their metazone.
    zones = list(map(ZoneInfo, keys.intersection(get_global("windows_zone_mapping").values()) or keys))
    daylight_times = [local for local in _sample_seasons(time.year, zones) if local.dst()]
    if variant == "daylight":
        return _get_offsets(daylight_times)
    if variant == "generic":
        daylight_zones = [zone for zone in zones if any(local.tzinfo is zone for local in daylight_times)]
        return _get_offsets(_localize_time(time, daylight_zones or zones))
    # Windows also uses a standard name for daylight saving time, so in summer it has two offsets.
    times = _localize_time(time, zones)
    return _get_offsets(times) | {(local.utcoffset() or timedelta()) - (local.dst() or timedelta()) for local in times}


@cache
def _group_zones_by_abbreviation() -> dict[str, list[ZoneInfo]]:
    zones = defaultdict[str, list[ZoneInfo]](list)
    for zone in map(ZoneInfo, available_timezones()):
        for abbreviation in {str(local.tzname()).lower() for local in _sample_seasons(_REFERENCE_YEAR, [zone])}:
            zones[abbreviation].append(zone)
    return dict(zones)


def _localize_time(time: datetime, zones: list[ZoneInfo]) -> list[datetime]:
    return [time.replace(tzinfo=zone, fold=fold) for zone in zones for fold in (0, 1)]


def _sample_seasons(year: int, zones: list[ZoneInfo]) -> list[datetime]:
    return [datetime(year, month, 15, tzinfo=zone) for zone in zones for month in (1, 7)]


def _get_offsets(times: list[datetime]) -> set[timedelta]:
    return {time.utcoffset() or timedelta() for time in times}
