import re
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from babel.dates import format_date, format_time

import mention_jax as mj
from mention_jax.data.tables.times import parse_times

EXPECTED_TIME = datetime(2023, 10, 25, 14, 5, tzinfo=UTC)


def parse_values(*values, **options):
    return parse_times(pa.chunked_array([values]), **options).to_pylist()


@pytest.mark.parametrize(
    "value",
    [
        *(f"2023-10-25 16:05:00{zone}" for zone in (" UTC +02:00", " GMT+2", " (UTC+02:00)", " UTC + 2", "+02")),
        *(f"2023-10-25 16:05{zone}" for zone in (" CEST", " Europe/Paris", "+02:00[Europe/Paris]", " +0200 CEST")),
        *(f"2023-10-25 10:05{zone}" for zone in (" EDT", " ET", " Eastern Daylight Time", " UTC−04:00", " Etc/GMT+4")),
        "2023-10-25 09:05 EST",
        "2023-10-25T10:05:00,000-0400",
        "2023-10-25 14:05:00.000000000 +0000 UTC m=+0.01",
        "Wed Oct 25 2023 19:35:00 GMT+0530 (India Standard Time)",
        "Wed Oct 25 07:05:00 PDT 2023",
        "Wed, 25 Oct 2023 10:05:00 -0400",
        "October 25th, 2023 at 2:05 p.m.",
        "Oct 25 2023  2:05:00:000PM",
        "25-OCT-23 02.05.00.000000 PM",
        "25OCT2023:14:05:00",
        "25/Oct/2023:14:05:00 +0000",
        "2023-10-25-14.05.00.000000",
        "2023:10:25 14:05:00",
        "2023-10-25_14-05-00",
        "2023-W43-3T14:05",
        "10/25/23 2:05\u202fPM",
        "25/10/2023 - 14h05",
        "25/10/2023 2:05 p. m.",
        "14:05 25/10/2023",
        "25.10.23 14:05",
        "25.10.2023 klo 14.05",
        "Mittwoch, 25. Oktober 2023 um 16:05 MESZ",
        "25 de octubre de 2023, 14:05",
        "25 октября 2023 г., 14:05",
        "2023. 10. 25. 오후 2:05:00",
        "23. 10. 25. 오후 2:05",
        "2023年10月25日 下午2:05",
        "2023年10月25日(水) 14時05分",
        "2023年10月25日 晚上10:05 GMT+8",
        "25/10/2023 a las 12:05 -02:00",
        "10/25/2023 2:05p",
        "2023-10-25 16:05 W. Europe Standard Time",
        "令和5年10月25日 14:05",
        "25/10/2566 14:05",
        "٢٥/١٠/٢٠٢٣ ٢:٠٥ م",
        *("202310251405", "20231025140500", "20231025140500000", "20231025T140500Z", "20231025 1405", "251020231405"),
        *("1698242700", "1698242700000", "1698242700000000", "1698242700000000000", "1.6982427E9", "1,698,242,700"),
        *("45224.5868055556", "45224,5868055556", "2460243.0868055556", "638338395000000000", "/Date(1698242700000)/"),
        *(202310251405, 20231025140500.0, 1698242700.0),
    ],
)
def test_time_is_parsed(value):
    assert parse_values(value, None) == [EXPECTED_TIME, None]


@pytest.mark.parametrize(
    "locale",
    [
        "en",
        "de",
        "fr",
        "es",
        "pt",
        "it",
        "nl",
        "sv",
        "da",
        "fi",
        "pl",
        "cs",
        "hr",
        "ru",
        "uk",
        "tr",
        "el",
        "hu",
        "ro",
        "id",
        "vi",
        "hi",
        "ar",
        "he",
        "zh",
        "zh_Hant",
        "ja",
        "ko",
    ],
)
@pytest.mark.parametrize("width", ["medium", "long", "full"])
def test_localized_column_is_parsed(locale, width):
    times = [EXPECTED_TIME + timedelta(days=31 * index, hours=2 * index) for index in range(12)]
    values = [f"{format_date(time, width, locale)} {format_time(time, 'short', locale=locale)}" for time in times]
    assert parse_values(*values) == times


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((f"2023-10-25 14:05 {zone}", "ambiguous") for zone in ("CST", "IST", "AST")),
        ("2023-10-29 02:30 Europe/Paris", "ambiguous"),
        ("23-10-25", "ambiguous"),
        ("03/04/2023", "ambiguous"),
        ("25 listopada 2023", "ambiguous"),
        ("2023", "ambiguous"),
        ("1.69824E+12", "rounded"),
        *(
            (value, "cannot read")
            for value in ("October 2023", "25 October", "Oct 25 14.05", "2023-02-30", "20230230", "1402/08/03")
        ),
        *((f"2023-10-25 {clock}", "cannot read") for clock in ("25:00", "14:05 AM", "14:05 XYZ", "14:05 UTC+5.5")),
    ],
)
def test_error_names_ambiguous_or_unreadable_time(value, cause):
    with pytest.raises(mj.MentionError, match=re.escape(value)) as error:
        parse_values(value)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "time_format", ["%y-%m-%d", "%y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y.%m.%d", "%y%m%d", "%d%m%Y"]
)
def test_column_determines_order_of_date_fields(time_format):
    times = [datetime(2023, 10, day, tzinfo=UTC) for day in (11, 12, 13, 14)]
    assert parse_values(*(f"{time:{time_format}}" for time in times)) == times


def test_weekday_that_is_also_month_name_is_not_parsed_as_month():
    assert parse_values("mar 24/10/2023") == [datetime(2023, 10, 24, tzinfo=UTC)]


def test_date_order_carries_over_to_later_batches():
    date_examples = []
    parse_values("25/10/2023", date_examples=date_examples)
    assert parse_values("03/04/2023", date_examples=date_examples) == [datetime(2023, 4, 3, tzinfo=UTC)]


def test_offset_changes_within_day_of_daylight_saving_transition():
    times = parse_values("2023-03-26 01:30 Europe/Paris", "2023-03-26 03:30 Europe/Paris")
    assert times == [datetime(2023, 3, 26, hour, 30, tzinfo=UTC) for hour in (0, 1)]


def test_column_mixes_numbers_text_and_missing_values():
    assert parse_values("45224.5868055556", "25/10/2023 14:05", r"\N") == [EXPECTED_TIME, EXPECTED_TIME, None]
