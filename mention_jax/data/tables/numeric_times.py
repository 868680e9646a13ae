"""Parse times that are written as one number: compact digits, day counts, and counts of seconds or their fractions."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.corpus import SCHEMA
from mention_jax.data.tables.date_order import list_candidate_dates
from mention_jax.errors import MentionError

TIME_TYPE = SCHEMA.field("time").type
_HINT = "write times as 2024-01-31T09:30:00Z"
_YEAR_SECONDS = 31_556_952
# Minimum, maximum, the value at the Unix epoch, and seconds per unit. As Unix time, each range ends before 1991.
_SCALES = (
    (20_000, 80_000, 25_569, 86_400),  # spreadsheet serial dates, 1954 to 2119
    (2_440_587.5, 2_490_000, 2_440_587.5, 86_400),  # Julian days, as in SQLite
    (1.23e16, 1.48e16, 11_644_473_600e6, 1e-6),  # Chromium
    (1.23e17, 1.48e17, 11_644_473_600e7, 1e-7),  # Windows FILETIME
    (6.28e17, 6.53e17, 62_135_596_800e7, 1e-7),  # .NET ticks
)
_CLOCK = r"(?:[01]\d|2[0-3])[0-5]\d"
# Patterns with three date groups and a time of day, in order of precedence.
_COMPACT_LAYOUTS = (
    rf"^((?:19|20)\d\d)([01]\d)([0-3]\d)({_CLOCK}(?:[0-5]\d(?:\.\d+|\d{{3}}|\d{{6}})?)?)?$",
    r"^(20\d\d)([01]\d)([0-3]\d)([01]\d|2[0-3])$",
    rf"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)({_CLOCK}(?:[0-5]\d)?)?$",
    rf"^(\d\d)([0-3]\d)(\d\d)({_CLOCK}(?:[0-5]\d)?)?$",
)


def expand_compact_digits(strings: pa.ChunkedArray, numbers: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `strings` with separators if all are dates such as 20240131, and not also recent Unix times."""
    minimum, maximum = _get_range(numbers)
    now = datetime.now(UTC).timestamp()
    if any(
        minimum / unit >= 20 * _YEAR_SECONDS and maximum / unit <= now + _YEAR_SECONDS for unit in (1, 1e3, 1e6, 1e9)
    ):
        return None
    strings = pc.replace_substring_regex(strings, r"\.0+$", "")
    for layout in _COMPACT_LAYOUTS:
        if pc.all(pc.match_substring_regex(strings, layout)).as_py():
            dates = pc.unique(pc.replace_substring_regex(strings, layout, r"\1-\2-\3").drop_null()).to_pylist()
            if layout == _COMPACT_LAYOUTS[0] or all(map(list_candidate_dates, dates)):
                expanded = pc.replace_substring_regex(strings, layout, r"\1-\2-\3 \4")
                expanded = pc.replace_substring_regex(expanded, r" (\d\d)(\d\d)(\d\d)\.?(\d+)$", r" \1:\2:\3.\4")
                expanded = pc.replace_substring_regex(expanded, r" (\d\d)(\d\d)(\d\d)$", r" \1:\2:\3")
                return pc.utf8_rtrim_whitespace(pc.replace_substring_regex(expanded, r" (\d\d)(\d\d)$", r" \1:\2"))
    # One invalid date must not turn the others into Unix times.
    is_compact = pc.match_substring_regex(strings, _COMPACT_LAYOUTS[0])
    if pc.mean(is_compact.cast(pa.int8())).as_py() >= 0.5:
        raise MentionError(f"cannot read the time {strings.filter(pc.invert(is_compact))[0].as_py()!r}; {_HINT}")
    return None


def convert_numbers(numbers: pa.ChunkedArray, allow_relative: bool) -> pa.ChunkedArray:
    """Convert `numbers` by their magnitude. With `allow_relative`, small numbers are seconds from an arbitrary zero."""
    minimum, maximum = _get_range(numbers)
    for lower, upper, epoch, unit_seconds in _SCALES:
        if lower <= minimum and maximum <= upper:
            seconds = pc.multiply(pc.subtract(numbers, float(epoch)), float(unit_seconds))
            seconds = pc.if_else(pc.equal(numbers, 0), 0.0, pc.round(seconds, 3))
            break
    else:
        per_second = next((unit for unit in (1, 1e3, 1e6, 1e9) if maximum / unit < 1e10), None)
        if per_second is None or (minimum / per_second < 1e8 and (per_second > 1 or 20_000 <= minimum < 1e9 < maximum)):
            raise MentionError(f"times range from {minimum:.0f} to {maximum:.0f}, which fits no single Unix time unit")
        if (0 < minimum < 1e8 and not allow_relative) or 1970 <= minimum <= maximum <= 2100:
            raise MentionError(f"the time '{minimum:.15g}' is ambiguous: it has no known unit; {_HINT}")
        seconds = pc.divide(numbers, per_second)
    return pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(TIME_TYPE)


def _get_range(numbers: pa.ChunkedArray) -> tuple[float, float]:
    """Return the minimum and the maximum, ignoring 0, which is a default value in every unit."""
    bounds = pc.min_max(numbers.filter(pc.not_equal(numbers, 0))).as_py()
    return bounds["min"] or 0.0, bounds["max"] or 0.0
