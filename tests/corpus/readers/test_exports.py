"""The clutter and the spellings of real exports: each is read right, or refused with a remedy that works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from corpus import read_series
from corpus.errors import UserError
from corpus.readers.time.frequency import stamps

HOURS = pd.date_range("2024-05-13 18:00", periods=40, freq="h")
DAYS, WEEKS = pd.date_range("2024-01-01", periods=42), pd.date_range("2024-11-04", periods=14, freq="7D")
MONTHS, QUARTERS = (pd.date_range("2021", periods=24, freq=freq) for freq in ("MS", "QS"))
YEARS = pd.date_range("2005", periods=14, freq="YS")
VALUES = np.arange(96) + 100.5


def table(header, times, spelling, footer=""):
    """The spelling is a format of a stamp `t` and a value `v`, or a function of them."""
    spell = spelling if callable(spelling) else lambda t, v: spelling.format(t=t, v=v)
    return "\n".join([header, *map(spell, times, VALUES), footer])


def grid(header, labels, cells):
    return "\n".join(
        [header, *(",".join(map(str, [label, *row])) for label, row in zip(labels, cells, strict=True))]
    )


PLAIN = "{t:%Y-%m-%d},{v}"
COARSE = "\n".join(["Title,v", "Release date,17-01-2024", "2021,1", "2022,2", "2021 Q1,3", "2021 Q2,4"])
READ = {
    "a table about the site above": (DAYS, "lat,lon\n52.5,13.4\n\ndate,v", PLAIN),
    "a wider one, with dates": (DAYS, "meter,from,to\n7,2024-01-01,2024-02-11\ndate,v", PLAIN),
    "codes and totals under the header": (DAYS, "date,v\nTransform:,5\nService total,9999", PLAIN),
    "a corner named for its row": (DAYS, "Id,v\nStatus,Complete", PLAIN),
    "a bar within quotes": (DAYS, '"date","area","v"', '"{t:%F}","BZN|FR","{v}"'),
    "a total without a label": (DAYS, "date,v", PLAIN, ",9999\n"),
    "subtotals": (DAYS, "date,v", lambda t, v: f"{t:%F},{v}" + "\nJanuary total,9" * (t.day == 31)),
    "a word after the last cell": (
        DAYS,
        "date,v",
        lambda t, v: f"{t:%F},{v}" + ",Provisional" * (t.day > 30),
    ),
    "a note beside the table": (
        DAYS,
        "date,v,,",
        lambda t, v: f"{t:%F},{v}," + ("Mean,7" if t.day == 20 else ","),
    ),
    "a thirteenth month": (
        MONTHS,
        "year,period,v",
        lambda t, v: f"{t:%Y,M%m},{v}" + f"\n{t:%Y},M13,9" * (t.month == 12),
    ),
    "a thirteenth month in one number": (
        MONTHS,
        "YYYYMM,v",
        lambda t, v: f"{t:%Y%m},{v}" + f"\n{t:%Y}13,9" * (t.month == 12),
    ),
    "years and quarters above the months": (MONTHS, COARSE, "{t:%Y %b},{v}"),
    "a year written once": (
        MONTHS,
        "Year,Month,v",
        lambda t, v: f"{t.year if t.month == 1 else ''},{t:%B},{v}",
    ),
    "a nameless year and month": (MONTHS, ";;v", "{t:%Y;%B};{v}", "____\nAs of today"),
    "parts with one stem": (MONTHS, "order_year,order_month,v", "{t:%Y,%m},{v}"),
    "weeks beside the calendar's year": (WEEKS, "year,week,v", "{t:%Y,%V},{v}"),
    "weeks that look like months": (WEEKS[8:], "week,v", "{t:%G-%V},{v}"),
    "the day of the download": (YEARS, "LAST UPDATE,TIME_PERIOD,v", "17/01/24 11:00:00,{t:%Y},{v}"),
    "the time of publishing": (
        HOURS,
        "PublishTime,StartTime,v",
        lambda t, v: f"{t + pd.Timedelta('1h')},{t},{v}",
    ),
    "a date beside Unix time": (HOURS, "date,timestamp,v", lambda t, v: f"{t:%F},{t.timestamp():.0f},{v}"),
    "other columns of time": (
        HOURS,
        "time,SettlementPeriod,close_time,v",
        lambda t, v: f"{t},{t.hour + 1},{t.timestamp():.0f},{v}",
    ),
    "a zone named only at times": (
        HOURS,
        "MTU,v",
        lambda t, v: f"{t:%d/%m/%Y %H:%M}{' (CET)' * (t.hour == 2)},{v}",
    ),
    "a minute that never changes": (
        HOURS + pd.Timedelta("50min"),
        "#YY MM DD hh mm v\n#yr mo dy hr mn m/s",
        "{t:%Y %m %d %H %M} {v}",
    ),
    "months as twelfths": (MONTHS, "time,v", lambda t, v: f"{t.year + (t.month - 1) / 12:.4f},{v}"),
    "quarters as a last digit": (QUARTERS, "quarter,v", "{t.year}{t.quarter},{v}"),
    "split years": (YEARS, "season,v", lambda t, v: f"{t:%Y}-{t.year % 100 + 1:02},{v}"),
    "AM and PM apart": (HOURS, "Date,Time,half,v", "{t:%F,%I:%M,%p},{v}"),
    "a currency with letters": (DAYS, "date,v", "{t:%F},CA${v}"),
    "a flag in brackets": (DAYS, "date,v", lambda t, v: f"{t:%F},{v}" + "(P)" * (t.day > 30)),
    "codes of a state": (DAYS, "date,StateHoliday,v", lambda t, v: f"{t:%F},{'a' if t.day == 1 else 0},{v}"),
}
SPELLINGS = {
    "%a %b %d %Y %H:%M:%S GMT+0200 (Central European Summer Time)": HOURS, "%d/%b/%Y:%H:%M:%S +0000": HOURS,
    "%d-%b-%y %I.%M.%S.000 %p": HOURS, "%F %T +0000 UTC": HOURS, "%FT%H:%M+02:00[Europe/Paris]": HOURS,
    "%Y%m%dT%HZ": HOURS, "%d.%m.%Y %H:%M Uhr": HOURS, "%F %T\xa0to\xa0%F %H:59": HOURS,
    "%F,%H.%M.%S": HOURS, "%F,%H - %H": HOURS, "%F,%H%M%S": HOURS, "%F,%I %p": HOURS,
    "Mo %d.%m.%Y": DAYS, "%YMM%m": MONTHS, "%Y.%m": MONTHS, "%m.%Y": MONTHS, "FY%Y": YEARS,
}  # fmt: skip
READ |= {
    spelling: (times, "Date,Time,v" if "," in spelling else "Date,v", f"{{t:{spelling}}},{{v}}")
    for spelling, times in SPELLINGS.items()
}
READ |= {
    spelling: (QUARTERS, "when,v", spelling + ",{v}")
    for spelling in ("Q{t.quarter} '{t:%y}", "{t.quarter}Q{t:%y}", "{t:%Y}K{t.quarter}")
}


def assert_is(series, times):
    assert_array_equal(series.values, VALUES[: len(times)])
    assert list(stamps(series, 0, len(times)).tz_localize(None)) == list(times)


@pytest.mark.parametrize("form", READ)
def test_export_gives_its_one_series(read_text, form):
    times, header, *rest = READ[form]
    found = read_text(table(header, times, *rest))
    assert list(found) == ["v"]
    assert_is(found["v"], times)


JANUARY_FEBRUARY = [VALUES[:31], [*VALUES[31:60], -9999, -9999]]
TWO_DAYS = pd.date_range("2024", periods=48, freq="h")
HOURS_DOWN = np.c_[VALUES[:48].reshape(2, 24).T, [np.nan] * 24]
GRIDS = [
    (grid("Time,2024-01-01,2024-01-02,2024-01-03", TWO_DAYS[:24].strftime("%H:%M"), HOURS_DOWN), TWO_DAYS),
    (grid("Hour,2024-01-01,2024-01-02,2024-01-03", range(24), HOURS_DOWN), TWO_DAYS),
    (
        grid(
            "Month,2021,2022,2023",
            [*MONTHS[:12].strftime("%b"), "Total"],
            [*np.c_[VALUES[:24].reshape(2, 12).T, [np.nan] * 12], [1, 2, 3]],
        ),
        MONTHS,
    ),
    (grid("Week,Mon,Tue,Wed,Thu,Fri,Sat,Sun", DAYS[6::7].date, VALUES[:42].reshape(6, 7)), DAYS),
    (
        grid("Year,Month," + ",".join(map(str, range(1, 32))), ["2024,1", "2024,2"], JANUARY_FEBRUARY),
        pd.date_range("2024", periods=60),
    ),
    (
        grid("Date," + ",".join(HOURS[6:30].strftime("%I %p")), DAYS[:2].date, VALUES[:48].reshape(2, 24)),
        TWO_DAYS,
    ),
    (
        grid("Area," + ",".join(YEARS.strftime("Y%Y,Y%YF")), ["Chad"], [[f"{v},A" for v in VALUES[:14]]]),
        YEARS,
    ),
    (grid("Area," + ",".join(YEARS.strftime("%Y [YR%Y]")), ["Chad"], [VALUES[:14]]), YEARS),
]


@pytest.mark.parametrize(("text", "times"), GRIDS, ids=range(len(GRIDS)))
def test_a_grid_is_one_series(read_text, text, times):
    [series] = read_text(text).values()
    assert_is(series, times)


def test_thirty_one_monthly_series_are_not_the_days_of_a_month(read_text):
    text = grid("month," + ",".join(map(str, range(1, 32))), MONTHS.date, np.arange(24 * 31).reshape(24, 31))
    assert len(read_text(text)) == 31


FISCAL = table("Year,Month,v", MONTHS.shift(6), lambda t, v: f"{t.year + (t.month > 6)},{t:%b},{v}")
SIDE_BY_SIDE = table("Date,gold,Date,v", DAYS, lambda t, v: f"{t - pd.Timedelta('9D'):%F},1.5,{t:%F},{v}")


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (table("Date,v", DAYS, "{t:%b %d},{v}"), "no year.*--date-format", {"date_format": "%b %d"}),
        (table("Date,v", DAYS, "{t:%d-%b},{v}"), "no year.*--ignore-column", {"ignore_columns": "Date"}),
        (table("Date,v", DAYS, "{t:%y%m%d},{v}"), "look like dates.*%y%m%d", {"date_format": "%y%m%d"}),
        (FISCAL, "fiscal year.*--ignore-column", {"ignore_columns": ["Year", "Month"]}),
        (SIDE_BY_SIDE, "side by side.*--time-column", {"time_column": "Date#2", "value_columns": "v"}),
        (
            table("Date,saat,v", pd.date_range("2024", periods=72, freq="h"), "{t:%F,%H},{v}"),
            r"--time-column 'Date\+saat'",
            {"time_column": "Date+saat"},
        ),
    ],
    ids=range(6),
)
def test_time_in_doubt_is_refused_and_the_remedy_works(read_text, text, message, options):
    with pytest.raises(UserError, match=message):
        read_text(text)
    assert_array_equal(read_text(text, **options)["v"].values, VALUES[: text.count("\n") - 1])


def test_a_second_table_and_a_fiscal_grid_are_named(read_text):
    with pytest.raises(UserError, match="another table begins"):
        read_text(table("t,v", range(9), "{t},{v}") + table("t,w", range(9), "{t},{v}"))
    with pytest.raises(UserError, match="fiscal year"):
        read_text(
            grid("Year," + ",".join(MONTHS[6:18].strftime("%b")), [2021, 2022], VALUES[:24].reshape(2, 12))
        )


def test_numbered_rows_under_dates_stay_series_of_their_own(read_text):
    assert len(read_text(grid("store,2024-01-01,2024-01-02,2024-01-03", range(1, 25), HOURS_DOWN))) == 24


def test_a_closing_remark_in_an_ignored_column_adds_no_step(read_text):
    text = table("Month,v", range(9), "1-0{t},{v}", "Sales of shampoo\n")
    assert_array_equal(read_text(text, ignore_columns="Month")["v"].values, VALUES[:9])


def test_times_of_day_alone_run_on_past_midnight(read_text):
    assert_array_equal(read_text(table("Time,v", HOURS[:18], "{t:%H:%M},{v}"))["v"].values, VALUES[:18])


@pytest.mark.parametrize(
    ("dates", "cells", "values"),
    [
        ("%F", ["987", "1,230", "2,345"], [987, 1230, 2345]),
        ("%F", ["$1,234", "$-", "$2,345"], [1234, 0, 2345]),
        ("%m/%d/%Y", ["1,234", "1,235", "2,345"], [1234, 1235, 2345]),
        ("%F", ["1 234,50 kr", "12,25 kr", "7,00 kr"], [1234.5, 12.25, 7]),
    ],
)
def test_habits_settle_the_decimal_mark(read_text, dates, cells, values):
    text = pd.DataFrame({"date": DAYS[20:23].strftime(dates), "v": cells}).to_csv(index=False)
    assert_allclose(read_text(text)["v"].values, values)


@pytest.mark.parametrize(("key", "label"), [("branch", "sky"), ("store_id", "store_name")])
@pytest.mark.parametrize("seed", range(4))
def test_a_label_does_not_split_the_series_of_a_numbered_id(read_text, key, label, seed):
    labels = np.random.default_rng(seed).choice(["sun", "rain"], 84)
    frame = pd.DataFrame({"date": [*DAYS] * 2, key: np.repeat([1, 2], 42), label: labels, "v": VALUES[:84]})
    assert list(read_text(frame.to_csv(index=False))) == ["1", "2"]


def test_a_constant_is_a_series_unless_it_looks_like_a_serial_number(tmp_path):
    pd.DataFrame({"date": DAYS, "NMI": 61020000001, "cap": 1_000_000, "v": 1.5}).to_parquet(
        tmp_path / "x.parquet"
    )
    assert [series.item_id for series in read_series(tmp_path / "x.parquet")] == ["cap", "v"]


def test_text_that_is_named_as_a_workbook_is_read(read_text):
    assert_is(read_text(table("date\tv", DAYS, "{t:%F}\t{v}"), "x.xls")["v"], DAYS)


def test_files_named_for_months_are_one_table(tmp_path):
    for month, rows in pd.DataFrame({"date": DAYS, "v": VALUES[:42]}).groupby(DAYS.strftime("%b")):
        rows.to_csv(tmp_path / f"sales_{month}.csv", index=False)
    [series] = read_series(tmp_path)
    assert_is(series, DAYS)
