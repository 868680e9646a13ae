"""Parse a column of times in any common format to UTC timestamps. A time without an offset is UTC."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.tables.date_order import resolve_dates
from mention_jax.data.tables.numeric_times import TIME_TYPE, convert_numbers, expand_compact_digits
from mention_jax.data.tables.time_fields import TimeFields, parse_fields
from mention_jax.data.tables.time_zones import compute_offsets
from mention_jax.errors import MentionError

_MISSING_VALUES = (
    *("", "\\N", "NULL", "null", "(null)", "None", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NaT"),
    *("0000-00-00", "0000-00-00 00:00:00"),
)
_NUMBER = r"^\d+([.,]\d+)?([eE]\+?\d\d?)?$"
_GROUPED_NUMBER = r"^(\d{1,3}([,.'\pZ]\d{3}){3,}|[2-7]\d,\d{3}(\.\d+)?|/Date\(\d+([+-]\d{4})?\)/)$"
_ROUNDED_NUMBER = r"^\d([.,]\d{1,6})?[eE]\+?\d+$"
_UP_TO_HOUR = r"^(?P<before>(?:.*?[^\d.+\-])??)(?P<hour>[01]?\d|2[0-3])$"
_FROM_MINUTE = r"^(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?(?P<after>(?:[^\d:.,].*|,\D.*)?)$"
_PLACEHOLDER_CLOCK, _PLACEHOLDER_TEXT = (1, 2, 3.0), "01:02:03"
_EPOCH = date(1970, 1, 1)
_HINT = "write times as 2024-01-31T09:30:00Z"


def parse_times(column: pa.ChunkedArray, date_examples: list[str] | None = None) -> pa.ChunkedArray:
    """Return UTC timestamps. Across batches of one column, `date_examples` stores the dates that fix day order."""
    date_examples = [] if date_examples is None else date_examples
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return column.cast(TIME_TYPE, safe=False)
    strings = pc.utf8_trim_whitespace(column.cast(pa.string()))
    if (pc.min(pc.binary_length(strings)).as_py() or 0) < 20:
        strings = pc.if_else(pc.is_in(strings, pa.array(_MISSING_VALUES)), None, strings)
    if (times := _cast_iso_strings(strings)) is not None:
        return times
    is_number = pc.match_substring_regex(strings, _NUMBER)
    if pc.all(is_number).as_py():
        return _parse_numbers(strings, date_examples, is_exact=pa.types.is_floating(column.type), allow_relative=True)
    if pc.any(is_grouped := pc.match_substring_regex(strings, _GROUPED_NUMBER)).as_py():
        digits = pc.replace_substring_regex(strings, r"^([2-7]\d),(\d{3}(?:\.\d+)?)$|[+-]\d{4}\)/$|\D", r"\1\2")
        strings, is_number = pc.if_else(is_grouped, digits, strings), pc.or_(is_number, is_grouped)
    if not pc.any(is_number).as_py():
        return _parse_date_strings(strings, date_examples)
    # A spreadsheet converts only the cells that it recognizes to serial dates.
    numeric_times = _parse_numbers(pc.if_else(is_number, strings, None), date_examples)
    return pc.coalesce(numeric_times, _parse_date_strings(pc.if_else(is_number, None, strings), date_examples))


def _cast_iso_strings(strings: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for iso_type in (TIME_TYPE, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            strings[:100].cast(iso_type)  # fail early: a failing cast still processes every row
            return strings.cast(iso_type).cast(TIME_TYPE)
    return None


def _parse_numbers(
    strings: pa.ChunkedArray, date_examples: list[str], is_exact: bool = False, allow_relative: bool = False
) -> pa.ChunkedArray:
    """Parse numeric `strings`. Unless `is_exact`, a short mantissa shows that a spreadsheet has rounded them."""
    strings = pc.replace_substring(strings, ",", ".")
    numbers = strings.cast(pa.float64())
    first_value = strings.drop_null()[0].as_py()
    if "e" in first_value.lower():
        if not is_exact and pc.all(pc.match_substring_regex(strings, _ROUNDED_NUMBER)).as_py():
            raise MentionError(f"the time {first_value!r} has been rounded as a number; export that column as text")
        strings = pc.coalesce(
            pc.if_else(pc.equal(pc.floor(numbers), numbers), numbers, None)
            .cast(pa.decimal256(60, 0), safe=False)
            .cast(pa.string()),
            strings,
        )
    if (expanded := expand_compact_digits(strings, numbers)) is None:
        return convert_numbers(numbers, allow_relative)
    times = _cast_iso_strings(expanded)
    return _parse_date_strings(expanded, date_examples, strings) if times is None else times


def _parse_date_strings(
    strings: pa.ChunkedArray, date_examples: list[str], originals: pa.ChunkedArray | None = None
) -> pa.ChunkedArray:
    """Parse each distinct day once, with a placeholder for the time of day, which is then added in bulk.

    `originals` has the values to name in an error, if `strings` were rewritten.
    """
    originals = strings if originals is None else originals
    halves = pc.split_pattern(pc.binary_join_element_wise(strings, "", ":"), ":", max_splits=1)
    before, hour = _extract_groups(pc.list_element(halves, 0), _UP_TO_HOUR)
    minute, second, after = _extract_groups(pc.utf8_rtrim(pc.list_element(halves, 1), ":"), _FROM_MINUTE)
    days = pc.coalesce(pc.binary_join_element_wise(before, after, _PLACEHOLDER_TEXT), strings)
    distinct_days = pc.unique(days)
    day_indexes = pc.index_in(days, distinct_days).to_numpy()
    day_fields = _select_fields(distinct_days.to_pylist())
    dates = resolve_dates((fields.date for fields in day_fields if fields), date_examples)
    midnights = np.array([_compute_midnight(fields, dates) for fields in day_fields])[day_indexes]
    written_clocks = np.array([fields.clock if fields else (0, 0, 0) for fields in day_fields], float)
    clocks, has_placeholder = written_clocks[day_indexes].T, pc.and_(hour.is_valid(), minute.is_valid()).to_numpy()
    # The placeholder may have been parsed as an offset, as in "2024-01-31 UTC + 02:00".
    midnights[has_placeholder & (written_clocks != _PLACEHOLDER_CLOCK).any(axis=1)[day_indexes]] = np.nan
    for clock, part in zip(clocks, (hour, minute, second), strict=True):
        np.copyto(clock, pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(), where=has_placeholder)
    periods = {period: index for index, period in enumerate({fields.period_hours for fields in day_fields if fields})}
    hour_table = np.array([[_convert_hour(hour, period) for hour in range(25)] for period in (*periods, frozenset())])
    period_indexes = np.array([periods[fields.period_hours] if fields else -1 for fields in day_fields])[day_indexes]
    hours = hour_table[period_indexes, np.minimum(clocks[0], 24).astype(int)]
    seconds = midnights + hours * 3_600 + clocks[1] * 60
    is_null = pc.is_null(strings).to_numpy()
    is_irregular = (np.isnan(seconds) | (clocks[0] > 23) | (clocks[1] > 59) | (clocks[2] >= 60)) & ~is_null
    if len(rows := np.flatnonzero(is_irregular)):
        values = zip(strings.take(rows).to_pylist(), originals.take(rows).to_pylist(), strict=True)
        seconds[rows], clocks[2, rows] = np.array([_parse_value(*pair, date_examples, dates) for pair in values]).T
    microseconds = np.nan_to_num(seconds).astype(np.int64) * 1_000_000 + np.round(clocks[2] * 1e6).astype(np.int64)
    return pa.chunked_array([pa.array(microseconds, TIME_TYPE, mask=is_null)])


def _extract_groups(strings: pa.ChunkedArray, pattern: str) -> list[pa.ChunkedArray]:
    """Return a column for each group of `pattern`. Capturing is slow, so each distinct string is matched once."""
    encoded = strings.combine_chunks().dictionary_encode()
    groups = pc.extract_regex(encoded.dictionary, pattern).flatten()
    return [pa.chunked_array([group.take(encoded.indices)]) for group in groups]


def _select_fields(values: Iterable[str | None]) -> list[TimeFields | None]:
    """Return the fields of each value, or None unless it has one interpretation in the locales that fit all values."""
    interpretations = [parse_fields(value) if value else {} for value in values]
    locale_sets = [locales for each in interpretations if (locales := frozenset[str]().union(*each.values()))]
    common_locales = frozenset.intersection(*locale_sets) if locale_sets else frozenset()
    selections = (
        [fields for fields, locales in each.items() if len(each) == 1 or locales & common_locales]
        for each in interpretations
    )
    return [selection[0] if len(selection) == 1 else None for selection in selections]


def _compute_midnight(fields: TimeFields | None, dates: dict[str, date]) -> float:
    """Return the Unix time at which the day starts, or NaN if the day is invalid or has no single UTC offset."""
    if fields is None or fields.date not in dates:
        return np.nan
    day = dates[fields.date]
    if isinstance(fields.zone, timedelta):
        return (day - _EPOCH - fields.zone).total_seconds()
    offsets = {
        offset
        for clock in (time.min, time.max)
        for offset in compute_offsets(fields.zone, datetime.combine(day, clock))
    }
    return (day - _EPOCH - offsets.pop()).total_seconds() if len(offsets) == 1 else np.nan


def _convert_hour(hour: int, period_hours: frozenset[int]) -> float:
    """Return `hour` on the 24-hour clock, or NaN if it is outside the day period."""
    if not period_hours:
        return hour
    candidates = period_hours.intersection((hour,) if hour > 12 else (hour % 12, hour % 12 + 12))
    return min(candidates) if len(candidates) == 1 else np.nan


def _parse_value(value: str, original: str, date_examples: list[str], dates: dict[str, date]) -> tuple[float, float]:
    """Return the Unix time of the minute of `value`, and the seconds in it, or raise an error that names `original`."""
    unreadable_error = MentionError(f"cannot read the time {original[:80]!r}; {_HINT}")
    if len(interpretations := parse_fields(value)) > 1:
        raise MentionError(f"the time {original!r} is ambiguous: its words have several meanings; {_HINT}")
    if not interpretations:
        raise unreadable_error
    (fields,) = interpretations
    if fields.date not in dates:
        dates |= resolve_dates([fields.date], date_examples)
    hour, minute, second = _convert_hour(fields.clock[0], fields.period_hours), *fields.clock[1:]
    is_valid_clock = (hour < 24 and minute < 60 and second < 61) or (hour, minute, second) == (24, 0, 0)
    if fields.date not in dates or not is_valid_clock:
        raise unreadable_error
    day, clock = dates[fields.date], timedelta(hours=hour, minutes=minute)
    if isinstance(fields.zone, timedelta):
        offsets = {fields.zone}
    elif len(offsets := compute_offsets(fields.zone, datetime.combine(day, time.min) + clock)) != 1:
        raise MentionError(f"the time zone of {original!r} is ambiguous at that time; write an offset such as -05:00")
    return (day - _EPOCH + clock - offsets.pop()).total_seconds(), second
