"""Split one written time into its fields. Every word and number must be recognized, or the time is rejected."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from mention_jax.data.tables.time_names import (
    AM_HOURS,
    PM_HOURS,
    WORD,
    Meaning,
    Vocabulary,
    get_locale_names,
    load_vocabulary,
    normalize_text,
)
from mention_jax.data.tables.time_zones import get_zone_keys, is_zone_abbreviation

_MAX_LENGTH = 200
_MAX_COMBINATIONS = 64
_ERA_OFFSETS = {"令和": 2018, "平成": 1988, "民國": 1911, "民国": 1911}
_UNIVERSAL_NAMES = {"t": {Meaning()}, "am": {Meaning(hours=AM_HOURS)}, "pm": {Meaning(hours=PM_HOURS)}}
_ZONE_KEY = re.compile(r"[a-z]{2,}(?:/[a-z][a-z_]*+(?:-[a-z][a-z_]*+)*+(?:[+-]\d++)?)++")
_OFFSET = re.compile(
    r"(?:(?:gmt|utc?)\s*+(?=[+-])|(?=\+)|(?<=[\s(])(?=-\d))([+-])\s*+(\d\d?)(?::?([0-5]\d))?(?!\d|[:./-]\d)"
)
_CLOCK = re.compile(r"(?<!\d)(\d\d?):(\d\d?)(?::(\d\d?)(?:(?:[.,]|:(?=\d{3}(?!\d)))(\d++))?)?(?![\d:])")
_TRAILING_CLOCK = re.compile(r"(\d\d?)(?:[ .-]?(\d\d)(?:[ .-]?(\d\d)(?:[.,]?(\d{3,9})|[.,](\d\d?))?)?)?")
_NUMERIC_DATE = re.compile(r"(\d++) ?([./-]| ) ?(\d\d?) ?\2 ?(\d++)")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r" m=[+-][\d.]++$", ""),  # Go's monotonic clock reading
        (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),  # Exif
        (r"(?<=\d{4}):(?=\d\d:\d\d:\d\d)", " "),  # web server logs and SAS
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?=\D|$|\d{4})", r"\1-\2-\3 "),
        (r"(\d++) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일号號]?", lambda match: _format_cjk_date(*match.groups())),
        (r"(?:ngày )?(\d\d?) (?:tháng|thg) (\d\d?),? (?:năm )?(\d{4})", r"\3-\2-\1"),
        (
            r"(?<![\d:])(\d\d?) ?(?:[時时点點시]|h(?![a-z])|giờ)"
            r"(?: ?(\d\d?) ?(?:[分분]|min|m\b)?(?: ?(\d\d?) ?[秒초s])?)?",
            lambda match: " {}:{}:{} ".format(*match.groups("00")),
        ),
        (r"(:\d\d) ?([ap])(?=$| [a-z]{3})", r"\1 \2m"),
        (r"(\d:\d\d[\d:.,]*+(?: ?[ap]m)?|t\d{4}[\d.,]*+|\d-\d\d-\d\d \d{4,6})(-\d)", r"\1 \2"),
    )
]


class TimeFields(NamedTuple):
    date: str  # three numbers with one separator; with a month name, in the order of ISO 8601
    clock: tuple[int, int, float]  # hour, minute and second as written
    period_hours: frozenset[int]  # empty for a 24-hour clock
    zone: timedelta | str  # an offset or a name


@lru_cache(1 << 14)
def parse_fields(value: str) -> dict[TimeFields, frozenset[str]]:
    """Return each interpretation of `value` with the locales that give it, or none if `value` is unreadable."""
    if len(value) > _MAX_LENGTH:
        return {}
    text = " ".join(normalize_text(value).split())
    try:
        text, zone = _extract_zone(_rewrite_notations(text))
    except ValueError:
        return {}
    clock = None
    if match := _CLOCK.search(text):
        clock = (int(match[1]), int(match[2]), float(f"{match[3] or 0}.{match[4] or 0}"))
        text = f"{text[: match.start()]} , {text[match.end() :]}"
    if re.search(r"[+?<>=~%$#]|\d:\d", text):
        return {}
    if fields := set(_interpret_text(text, clock, zone, _UNIVERSAL_NAMES)):
        return dict.fromkeys(fields, frozenset())
    if not WORD.search(text):
        return {}
    if fields := set(_interpret_text(text, clock, zone, load_vocabulary("en"))):
        return dict.fromkeys(fields, frozenset())
    interpretations = dict[TimeFields, frozenset[str]]()
    for locale in _find_locales(tuple(WORD.findall(text))):
        for each in _interpret_text(text, clock, zone, load_vocabulary(locale)):
            interpretations[each] = interpretations.get(each, frozenset()) | {locale}
    return interpretations


def expand_year(digits: str) -> int:
    """Return the Gregorian year of two digits, by the POSIX rule, or of four, which may be in Thailand's era."""
    year = int(digits)
    if len(digits) == 2:
        return year + (2000 if year < 69 else 1900)
    if len(digits) != 4 or year < 1900:  # such as a year of the Persian or the Islamic calendar
        raise ValueError(f"{digits} is not a Gregorian year")
    return year - 543 if 2513 <= year < 2643 else year


def _format_cjk_date(year: str, month: str, day: str) -> str:
    return f" {expand_year(year)}-{month}-{day} "


def _rewrite_notations(text: str) -> str:
    """Rewrite eras, unit characters and other notations with the separators of ISO 8601."""
    if match := re.search(rf"({'|'.join(_ERA_OFFSETS)}) ?(\d+|元)", text):
        text = text.replace(match[0], str(_ERA_OFFSETS[match[1]] + int(match[2].replace("元", "1"))))
    if match := re.match(r"\d{4}-?w\d\d-?\d", text):
        text = text.replace(match[0], date.fromisoformat(match[0].upper()).isoformat())
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]  # a template or a function
    return text


def _extract_zone(text: str) -> tuple[str, timedelta | str | None]:
    """Remove an offset and a key of the tz database from `text`. The offset takes precedence."""
    zone: timedelta | str | None = None
    if (match := _ZONE_KEY.search(text)) and match[0] in get_zone_keys():
        text, zone = text.replace(match[0], " "), match[0]
    if match := _OFFSET.search(text):
        if int(match[2]) > 15:
            raise ValueError(f"the offset {match[0]} is out of range")
        zone = timedelta(hours=int(match[2]), minutes=int(match[3] or 0)) * (-1 if match[1] == "-" else 1)
        # JavaScript appends the zone's name in parentheses, and Go its abbreviation, which may be numeric.
        suffix = re.sub(r"^ ?\(.*\)$|^ [+-]\d{2,4}$", "", text[match.end() :])
        text = f"{text[: match.start()]} , {suffix}"
    elif zone and re.search(r"\dz\b", text):
        zone = None
    return text, zone


@lru_cache(1 << 10)
def _find_locales(words: tuple[str, ...]) -> list[str]:
    return [locale for locale in get_locale_names() if _look_up_words(words, load_vocabulary(locale)) is not None]


def _look_up_words(words: tuple[str, ...], vocabulary: Vocabulary) -> list[set[Meaning]] | None:
    """Return the possible meanings of each name in `words`, by longest match, or None if a word is unknown."""
    meanings, start = [], 0
    while start < len(words):
        for end in range(len(words), start, -1):
            name = "".join(words[start:end])
            found = vocabulary.get(name)
            if (not found or any(each.zone for each in found)) and end == start + 1 and is_zone_abbreviation(name):
                found = {Meaning(zone=name)}
            if found:
                meanings.append(found)
                start = end
                break
        else:
            return None
    return meanings


def _interpret_text(
    text: str, clock: tuple[int, int, float] | None, zone: timedelta | str | None, vocabulary: Vocabulary
) -> Iterator[TimeFields]:
    if (meanings := _look_up_words(tuple(WORD.findall(text)), vocabulary)) is None:
        return
    for combination in islice(product(*meanings), _MAX_COMBINATIONS):
        months = [each.month for each in combination if each.month]
        periods = {each.hours for each in combination if each.hours}
        zones = {each.zone for each in combination if each.zone}
        if len(months) > 1 or len(periods) > 1 or len(zones) > 1:
            continue
        try:
            date_text, remainder = _extract_date(text, months[0] if months else 0)
            if clock and remainder:
                continue
            yield TimeFields(
                date_text,
                clock or _parse_trailing_clock(remainder, is_required=bool(periods)),
                next(iter(periods), frozenset()),
                next(iter(zones), timedelta()) if zone is None else zone,
            )
        except ValueError:
            continue


def _extract_date(text: str, month: int) -> tuple[str, str]:
    """Return the date that the first numbers of `text` form, and the text from the next number to the last."""
    numbers = list(re.finditer(r"\d+", text))
    number_count = 2 if month else 3
    if len(numbers) < number_count:
        raise ValueError("the date is incomplete")
    remainder = text[numbers[number_count].start() : numbers[-1].end()] if numbers[number_count:] else ""
    if month:
        # As in "mar 13/02/2024", where "mar" is a weekday, and "Jan 13 09.15", which has no year.
        if remainder and text[numbers[1].end() : numbers[2].start()] in ("/", ".", "-"):
            raise ValueError("the second number is not a day or a year")
        day, year = sorted((numbers[0][0], numbers[1][0]), key=lambda digits: len(digits) > 2)
        return date(expand_year(year), month, int(day)).isoformat(), remainder
    if not (match := _NUMERIC_DATE.fullmatch(text, numbers[0].start(), numbers[2].end())):
        raise ValueError("the date has different separators")
    first, separator, second, third = match.groups()
    if len(first) == 2 == len(third) and re.search("오[전후]", text):  # Korean dotted dates are year first
        first = str(expand_year(first))
    return separator.join((first, second, third)), remainder


def _parse_trailing_clock(text: str, is_required: bool) -> tuple[int, int, float]:
    """Parse a time of day without colons, such as 9.30, 09-30-00 or 093000."""
    if not (text or is_required):
        return 0, 0, 0.0
    if not (match := _TRAILING_CLOCK.fullmatch(text)) or (text.isdecimal() and len(text) in (5, 7)):
        raise ValueError("the time of day is unreadable")
    return int(match[1]), int(match[2] or 0), float(f"{match[3] or 0}.{match[4] or match[5] or 0}")
