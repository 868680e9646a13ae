"""Month, weekday, day period and time zone names, from the Unicode CLDR and the tz database."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

AM_HOURS, PM_HOURS = frozenset(range(12)), frozenset(range(12, 24))
WORD = re.compile(r"[^\s\d!-/:-@\[-`{-~،、־’]+")  # not \w, which excludes the combining vowel signs of Indic scripts
# Locales whose names differ from those of their base language.
_REGIONAL_LOCALES = ("ar_DZ", "ar_MA", "ar_SY", "de_AT", "es_MX", "es_PE", "fr_CA", "pt_PT", "sr_Latn", "zh_Hant")
# Babel lacks the CLDR patterns that join a date and a time, and spreadsheets add ordinal suffixes.
_CONNECTORS = "t at on of the st nd rd th er o a à às as la las les alle ore um uhr om uur kl klo v в о godz saat pukul"


class Meaning(NamedTuple):
    """What a name denotes. All fields are empty for a weekday or a connecting word."""

    month: int = 0
    hours: frozenset[int] = frozenset()  # of a day period such as PM
    zone: str = (
        ""  # an abbreviation, a tz database key, or a CLDR metazone and variant, as in "Europe_Central daylight"
    )


Vocabulary = Mapping[str, set[Meaning]]


def normalize_text(text: str) -> str:
    """Return `text` in NFKC and lower case, with ASCII digits and hyphens, and without format characters."""
    if text.isascii():
        return text.lower()
    text = re.sub("[‐-―−]", "-", unicodedata.normalize("NFKC", text).replace("İ", "i").casefold())
    return "".join(
        str(unicodedata.decimal(character, character)) for character in text if unicodedata.category(character) != "Cf"
    )


@cache
def get_locale_names() -> list[str]:
    """Return a locale for each language that is official in some territory."""
    from babel import localedata
    from babel.core import get_global

    languages = {
        language.partition("_")[0]
        for territory in get_global("territory_languages").values()
        for language, status in territory.items()
        if status.get("official_status") in ("official", "de_facto_official")
    }
    return [*filter(localedata.exists, sorted(languages)), *_REGIONAL_LOCALES]


@cache
def load_vocabulary(locale_name: str) -> Vocabulary:
    """Return the meanings of a locale's names. A key is the concatenation of a name's normalized words."""
    from babel import Locale
    from babel.core import get_global

    vocabulary = defaultdict[str, set[Meaning]](set)
    for name, meaning in _iterate_names(Locale.parse(locale_name)):
        if not re.search(r"\d", name):
            vocabulary["".join(WORD.findall(normalize_text(name)))].add(meaning)
    for name, meanings in vocabulary.items():
        # One name can denote several day periods, such as PM and the afternoon.
        if hours := frozenset[int]().union(*(each.hours for each in meanings)):
            half_days = [half_day for half_day in (AM_HOURS, PM_HOURS) if Meaning(hours=half_day) in meanings]
            merged = Meaning(hours=half_days[0] if len(half_days) == 1 else hours)
            vocabulary[name] = {each for each in meanings if not each.hours} | {merged}
    if locale_name == "en":
        for name, key in get_global("windows_zone_mapping").items():
            if "/" in key and not re.search(r"\d", name):
                vocabulary.setdefault("".join(WORD.findall(name.lower())), {Meaning(zone=key.lower())})
    for connector in _CONNECTORS.split():  # "at" is not Atlantic Time
        vocabulary[connector] = {each for each in vocabulary[connector] if not each.zone} or {Meaning()}
    # Programs write these in every locale.
    return dict(vocabulary) | {"am": vocabulary.get("am") or {Meaning(hours=AM_HOURS)}, "pm": {Meaning(hours=PM_HOURS)}}


def _iterate_names(locale: Any) -> Iterator[tuple[str, Meaning]]:
    period_hours = {"am": AM_HOURS, "pm": PM_HOURS} | {
        period: frozenset(hour for hour in range(24) if any(_includes_hour(rule, hour) for rule in rules))
        for period, rules in locale.day_period_rules.get(None, {}).items()
    }
    month_prefix = "ב" if locale.language == "he" else ""  # Hebrew attaches a preposition
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for month, name in locale.months[context][width].items():
                yield from ((prefix + name, Meaning(month)) for prefix in {"", month_prefix})
            for name in locale.days[context][width].values():
                yield name, Meaning()
            for period, name in locale.day_periods[context][width].items():
                if period_hours.get(period):
                    yield name, Meaning(hours=period_hours[period])
    for month, name in locale.months["format"]["wide"].items():
        if name.isascii() and name.isalpha():  # the C library and spreadsheets truncate where the CLDR does not
            yield from ((name[:length], Meaning(month)) for length in (3, 4))
    for pattern in (*locale.date_formats.values(), *locale.time_formats.values(), *locale.datetime_formats.values()):
        for index, part in enumerate(str(getattr(pattern, "pattern", pattern)).split("'")):
            for literal in WORD.findall(part if index % 2 else re.sub("[A-Za-z]", " ", part)):
                yield literal, Meaning()
    if locale.language == "en":
        yield from (("tues", Meaning()), ("thur", Meaning()), ("thurs", Meaning()))
    yield locale.zone_formats["gmt"].replace("%s", ""), Meaning(zone="utc")
    yield locale.time_zones.get("Etc/UTC", {}).get("long", {}).get("standard", "utc"), Meaning(zone="utc")
    yield locale.time_zones.get("Europe/London", {}).get("long", {}).get("daylight", "bst"), Meaning(zone="bst")
    for metazone, widths in locale.meta_zones.items():
        for width in ("long", "short"):
            for variant, name in widths.get(width, {}).items():
                yield name, Meaning(zone="utc" if metazone == "GMT" else f"{metazone} {variant}")


def _includes_hour(rule: Mapping[str, int], hour: int) -> bool:
    if "at" in rule:
        return rule["at"] == hour * 3_600
    return (hour * 3_600 - rule["from"]) % 86_400 < (rule["before"] - rule["from"]) % 86_400
