"""Which columns are ids, time and values, in tables as meters, grids and statistics offices write them."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from corpus.errors import UserError

DAYS, HOURS = pd.date_range("2023-12-10", periods=60), pd.date_range("2024-05-13", periods=72, freq="h")
WEEKS, MONTHS = (
    pd.date_range("2020-09-07", periods=70, freq="7D"),
    pd.date_range("2021", periods=36, freq="MS"),
)
HALVES = pd.date_range("2024-05-13", periods=96, freq="30min")
QUARTERS = pd.date_range("2021", periods=12, freq="QS")
HOUR, WEEK = pd.Timedelta(hours=1), pd.Timedelta(days=6)


def text(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def interval(starts, length, left, right):
    return starts.strftime(left) + (starts + length).strftime(right)


def iso(stamps):
    return stamps.isocalendar().reset_index(drop=True)


TIMES = {
    "from and until": (
        HOURS,
        {
            "end day": (HOURS + HOUR).strftime("%d/%m/%Y"),
            "end time": (HOURS + HOUR).strftime("%H:%M"),
            "start day": HOURS.strftime("%d/%m/%Y"),
            "start time": HOURS.strftime("%H:%M"),
        },
    ),
    "from and until in any language": (
        HOURS,
        {
            "alku pvm": HOURS.strftime("%d.%m.%Y"),
            "alku klo": HOURS.strftime("%H:%M"),
            "loppu pvm": (HOURS + HOUR).strftime("%d.%m.%Y"),
            "loppu klo": (HOURS + HOUR).strftime("%H:%M"),
        },
    ),
    "a date, von and bis": (
        HOURS,
        {
            "Datum": HOURS.strftime("%d.%m.%Y"),
            "von": HOURS.strftime("%H:%M"),
            "bis": (HOURS + HOUR).strftime("%H:%M"),
        },
    ),
    "start and end stamps": (HOURS, {"interval_end": HOURS + HOUR, "interval_start": HOURS}),
    "intervals": (HOURS, {"MTU": interval(HOURS, HOUR, "%d.%m.%Y %H:%M - ", "%d.%m.%Y %H:%M")}),
    "ISO intervals": (HOURS, {"span": interval(HOURS, HOUR, "%Y-%m-%dT%H:%M/", "%Y-%m-%dT%H:%M")}),
    "intervals within a date": (HOURS, {"span": interval(HOURS, HOUR, "%Y-%m-%d %H:%M-", "%H:%M")}),
    "a date and intervals": (HOURS, {"day": HOURS.date, "slot": interval(HOURS, HOUR, "%H:%M - ", "%H:%M")}),
    "a date and tight intervals": (
        HOURS,
        {"day": HOURS.date, "slot": interval(HOURS, HOUR, "%H:%M-", "%H:%M")},
    ),
    "ranges of days": (WEEKS, {"Week": interval(WEEKS, WEEK, "%b %d - ", "%b %d, %Y")}),
    "ranges with the day first": (WEEKS, {"Week": interval(WEEKS, WEEK, "%d %b \u2013 ", "%d %b %Y")}),
    "dotted ranges": (WEEKS, {"Zeitraum": interval(WEEKS, WEEK, "%d.%m. - ", "%d.%m.%Y")}),
    "ranges of whole dates": (WEEKS, {"when": interval(WEEKS, WEEK, "%Y-%m-%d to ", "%Y-%m-%d")}),
    "week of": (WEEKS, {"when": WEEKS.strftime("Week of %B %d, %Y")}),
    "year and week": (WEEKS, {"ISO_YEAR": iso(WEEKS).year, "WeekNo": iso(WEEKS).week}),
    "week before year": (WEEKS, {"KW": iso(WEEKS).week, "Jahr": iso(WEEKS).year}),
    "year and week as one number": (WEEKS, {"yearweek": WEEKS.strftime("%G%V")}),
    "week and year as text": (WEEKS, {"period": WEEKS.strftime("W%V %G")}),
    "year and day of the year": (DAYS, {"yr": DAYS.year, "day_of_year": DAYS.day_of_year}),
    "year and a day that counts on": (DAYS, {"year": DAYS.year, "day": DAYS.day_of_year}),
    "short names": (HOURS, {"YEAR": HOURS.year, "MO": HOURS.month, "DY": HOURS.day, "HR": HOURS.hour}),
    "month and minute both mm": (
        HALVES,
        {"YY": HALVES.year, "MM": HALVES.month, "DD": HALVES.day, "hh": HALVES.hour, "mm": HALVES.minute},
    ),
    "parts and a clock": (
        HOURS,
        {"Year": HOURS.year, "Month": HOURS.month, "Day": HOURS.day, "Time": HOURS.strftime("%H:%M")},
    ),
    "parts beside a date": (
        DAYS,
        {"year": DAYS.year, "month": DAYS.month, "date": DAYS, "weekday": DAYS.day_of_week},
    ),
    "year and period": (MONTHS, {"Year": MONTHS.year, "Period": MONTHS.strftime("M%m")}),
    "year and a numbered period": (MONTHS, {"Year": MONTHS.year, "Period": MONTHS.month}),
    "year and quarters under any name": (
        QUARTERS,
        {"year": QUARTERS.year, "x": [f"Q{n}" for n in QUARTERS.quarter]},
    ),
    "year and month names under any name": (MONTHS, {"anno": MONTHS.year, "x": MONTHS.strftime("%b")}),
    "hour ending": (HOURS + HOUR, {"Date": HOURS.date, "HE": HOURS.hour + 1}),
    "midnight closes the day": (HOURS + HOUR, {"Date": HOURS.date, "Time": (HOURS + HOUR).strftime("%H:%M")}),
    "settlement periods": (
        HALVES,
        {"SETTLEMENT_DATE": HALVES.date, "SETTLEMENT_PERIOD": np.tile(np.arange(1, 49), 2)},
    ),
    "compact date and hour": (HOURS, {"YYYYMMDD": HOURS.strftime("%Y%m%d"), "HH": HOURS.hour}),
    "compact date and clock": (HALVES, {"date": HALVES.strftime("%Y%m%d"), "time": HALVES.strftime("%H%M")}),
    "compact dates under any name": (DAYS, {"MESS": DAYS.strftime("%Y%m%d")}),
}


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("form", TIMES)
def test_time_is_found_however_it_is_spread(read_text, form, newest_first):
    stamps, columns = TIMES[form]
    frame = pd.DataFrame(columns).assign(load=np.arange(len(stamps)) + 0.5)
    if newest_first and form == "midnight closes the day":
        frame = frame.replace("00:00", "24:00")
    [series] = read_text(frame[:: -1 if newest_first else 1].to_csv(index=False)).values()
    assert (series.item_id, series.start) == ("load", stamps[0])
    assert_array_equal(series.values, np.arange(len(stamps)) + 0.5)


def test_epidemiological_weeks_have_their_own_53rd(read_text):
    weeks = [*range(48, 54), *range(1, 5)]
    series = read_text(text(YEAR=[2014] * 6 + [2015] * 4, WEEK=weeks, ill=np.arange(10) + 0.5))["ill"]
    assert (series.start, series.freq, len(series.values)) == (datetime(2014, 11, 23), "W-SUN", 10)


def test_periods_of_a_clock_change_need_the_zone(read_text):
    stamps = pd.date_range("2024-10-26", periods=146, freq="30min", tz="Europe/London")
    table = text(
        date=stamps.date, period=pd.Series(0, stamps).groupby(stamps.date).cumcount() + 1, mw=range(146)
    )
    with pytest.raises(UserError, match="--timezone"):
        read_text(table)
    assert_array_equal(read_text(table, timezone="Europe/London")["mw"].values, np.arange(146))


@pytest.mark.parametrize(
    ("first", "headers", "start", "freq"),
    [
        ({"Year": [2019, 2020]}, [*MONTHS[:12].strftime("%b"), "Annual"], "2019", "MS"),
        ({"Year": [2019, 2020]}, ["Q1", "Q2", "Q3", "Q4", "Total"], "2019", "QS-JAN"),
        ({"date": DAYS[:2]}, [*HOURS[:24].strftime("%H:%M"), "Total"], "2023-12-10", "h"),
        ({"date": DAYS[:2]}, [*(f"h{n}" for n in range(1, 25)), "Total"], "2023-12-10", "h"),
    ],
)
def test_months_or_hours_across_are_one_series_that_ends_at_its_last_value(
    read_text, first, headers, start, freq
):
    cells = np.arange(2.0 * (len(headers) - 1)).reshape(2, -1)
    cells[-1, -2:] = np.nan
    frame = pd.concat([pd.DataFrame(first), pd.DataFrame(np.c_[cells, [-1, -1]], columns=headers)], axis=1)
    [series] = read_text(frame.to_csv(index=False)).values()
    assert (series.start, series.freq) == (pd.Timestamp(start), freq)
    assert_array_equal(series.values, cells.ravel()[:-2])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Week", ["third", "second", "first"]),
        ("x", ["2024 spring", "2024 summer", "2024 autumn"]),
        ("Month", ["Mar", "Feb", "Jan"]),
    ],
)
def test_time_that_is_not_understood_is_not_replaced_by_row_order(read_text, name, cells):
    table = text(**{name: cells}, units=[3, 2, 1])
    with pytest.raises(UserError, match=f"{name}.*--ignore-column"):
        read_text(table)
    assert_array_equal(read_text(table, ignore_columns=name)["units"].values, [3, 2, 1])


def two_things(stamps, labels=("left", "right"), gap=0, order=None):
    noise = np.random.default_rng(0).normal(size=(2, len(stamps[0])))
    frames = [pd.DataFrame({"at": stamps[n], "what": labels[n], "v": noise[n] + gap * n}) for n in range(2)]
    frame = pd.concat(frames)
    return (frame.sort_values(order) if order else frame).to_csv(index=False)


IRREGULAR = [
    HOURS[0] + pd.to_timedelta(np.sort(np.random.default_rng(n).integers(6 * 3600, size=60)), "s")
    for n in range(2)
]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (two_things([HOURS, HOURS + HOUR / 2]), {}),
        (two_things([HOURS, HOURS + HOUR / 2], order="at"), {}),
        (two_things([HOURS, HOURS + HOUR / 100], order="at"), {}),
        (two_things(IRREGULAR), {"freq": "h"}),
        (two_things(IRREGULAR, order="at"), {"freq": "h", "aggregate": "mean"}),
        (two_things([DAYS[:30], DAYS[30:]], gap=500), {}),
        (two_things([DAYS[:30], DAYS[30:]], labels=("A7", "B9")), {}),
    ],
    ids=range(7),
)
def test_things_are_kept_apart_though_their_stamps_never_coincide(read_text, table, options):
    assert set(read_text(table, **options)) in ({"left", "right"}, {"A7", "B9"})


@pytest.mark.parametrize(
    "label",
    [
        DAYS.day_name(),
        [["ma", "ti", "ke", "to", "pe", "la", "su"][day] for day in DAYS.day_of_week],
        DAYS.strftime("FY%y"),
        DAYS.strftime("%Y-%m"),
        np.random.default_rng(0).choice(["sun", "rain", "fog"], 60),
        np.where(DAYS.day_of_week == 6, "closed", "open"),
        ["final"] * 50 + ["provisional"] * 10,
    ],
)
def test_the_states_of_one_thing_are_no_ids_and_are_accounted_for(read_text, label):
    notes, sales = [], np.where(DAYS.day_of_week == 6, 0, 500.5 + np.arange(60))
    found = read_text(text(date=DAYS, x=label, sales=sales), notes=notes)
    assert_array_equal(found["sales"].values, sales)
    assert "columns not used: x (not numbers)" in notes


def test_most_rows_are_never_averaged_away_unasked(read_text):
    table = text(year=[2023] * 10 + [2024] * 10, visits=np.arange(20) + 0.5)
    with pytest.raises(UserError, match="--aggregate"):
        read_text(table)
    assert_array_equal(read_text(table, aggregate="mean")["visits"].values, [5, 15])


def test_a_table_with_one_stamp_for_each_id_is_refused(read_text):
    with pytest.raises(UserError, match="only one stamp"):
        read_text(text(station=list("abcd"), time=HOURS[:4], v=[1.5, 2, 3, 4]))
    with pytest.raises(UserError, match="`target` is not a list"):
        read_text('{"item_id": "a", "start": "2024-01-01", "target": 3.5}', "x.jsonl")


def test_columns_that_describe_are_no_series_but_look_alikes_are(read_text):
    described = {
        "Unnamed: 0": np.arange(60) * 2,
        "year": DAYS.year,
        "Meter Number": "0004711",
        "MPAN": 1200023305967,
        "lat": 51.5,
    }
    measured = {
        "Sunspot Number": np.arange(60) % 7,
        "unsold": 0,
        "min": np.arange(60) % 9,
        "MO": np.arange(60) % 5,
    }
    assert list(read_text(text(date=DAYS, **described, **measured))) == list(measured)


def test_an_id_that_is_named_like_a_total_keeps_its_last_rows(read_text):
    found = read_text(
        text(
            variable=np.repeat(["Max wind", "Mean temperature"], 36),
            month=[*MONTHS.strftime("%b %Y")] * 2,
            v=1.5,
        )
    )
    assert [len(series.values) for series in found.values()] == [36, 36]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["500 MiB", "501 MiB", "502 MiB"], [500, 501, 502]),
        (["512 MiB", "1 GiB", "1.5 GiB", "0"], [2**29, 2**30, 1.5 * 2**30, 0]),
        (["900 ms", "1.2 s", "950 ms"], [0.9, 1.2, 0.95]),
        (["850.5K", "1.2M", "3B", "17"], [850_500, 1.2e6, 3e9, 17]),
        (["100", "101 b", ": c", "103 ep", "104*"], [100, 101, np.nan, 103, 104]),
        (["20", "<1", "22", ">100"], [20, 0.5, 22, 100]),
    ],
)
def test_units_flags_and_limits_are_understood(read_text, cells, values):
    assert_allclose(read_text(text(date=DAYS[: len(cells)], v=cells))["v"].values, values)


def test_one_message_names_every_unknown_word_and_its_remedy_works(read_text):
    table = text(date=DAYS[:7], a=[1, "M", 3, 4, 5, 6, 7], b=[1, 2, "T", "5O", 5, 6, 7])
    with pytest.raises(UserError, match=r"'a', 'b'.*'M', 'T', '5O'.*--missing-value"):
        read_text(table)
    assert np.isnan(read_text(table, missing_values=["M", "T", "5O"])["b"].values).sum() == 2


ROWS = "".join(f"2024-03-0{day},{day}.5,{day}0\n" for day in range(4, 8))


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("Price,Close,Close\nTicker,AAA,7203\nDate,,\n" + ROWS, ["Close/AAA", "Close/7203"]),
        ("Price,Close,Open\nTicker,7203,7203\nDate,,\n" + ROWS, ["Close", "Open"]),
        (",North,South\ndate,load,load\n" + ROWS, ["North/load", "South/load"]),
        ("date,level\n" + ROWS, ["level", "#2"]),
        ("level,spread\n" + ROWS, ["level", "spread"]),
        ("#group,x,y\ndate,a,b\n" + ROWS.replace("50\n", "50\n\n#group,x,y\ndate,a,b\n"), ["a", "b"]),
        (
            "date,a,b\n" + ROWS + ",,\nExported by Meter 2.1,,\nAsk us, any day, by mail, or call\n",
            ["a", "b"],
        ),
        (ROWS.replace("-", ""), ["#1", "#2"]),
        (
            "".join(f"0077 {row} A\n" for row in ROWS.replace("-", ",").split()).replace(",", "  "),
            ["#4", "#5"],
        ),
    ],
)
def test_headers_and_remarks_leave_each_name_on_its_column(read_text, table, names):
    found = read_text(table)
    assert list(found) == names
    assert found[names[0]].start == datetime(2024, 3, 4)
    assert_array_equal([found[name].values for name in names], [[4.5, 5.5, 6.5, 7.5], [40, 50, 60, 70]])


def test_an_empty_line_in_a_single_column_is_a_gap(read_text):
    assert_array_equal(read_text("v\n1\n2\n\n4\n5\n\n")["v"].values, [1, 2, np.nan, 4, 5])
    assert_array_equal(read_text("v\n\n1\n\n2\n\n3\n\n")["v"].values, [1, 2, 3])


def test_an_id_that_the_first_rows_do_not_show_is_found_in_a_table_that_is_cut(tmp_path, read_pieces):
    (tmp_path / "x.csv").write_text(two_things([HOURS, HOURS + HOUR / 2]))
    plan, found = read_pieces(tmp_path / "x.csv", 100)
    assert len(plan.pieces) > 1
    assert {name: len(series.values) for name, series in found.items()} == {"left": 72, "right": 72}
