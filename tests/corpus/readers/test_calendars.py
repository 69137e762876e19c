"""Future stamps keep the calendar of the history."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError
from corpus.readers.time import calendars
from corpus.readers.time.frequency import future_stamps, stamps


def table(index):
    return pd.DataFrame({"date": index, "v": np.arange(len(index)) + 0.5}).to_csv(index=False)


def opening_hours(zone=None):
    index = (
        pd.date_range("2024-03-06 09:30", "2024-04-30", freq="h")
        .tz_localize(zone, nonexistent="NaT")
        .dropna()
    )
    return index[(index.day_of_week < 5) & (index.hour >= 9) & (index.hour < 16)]


def short_saturdays():
    index = pd.date_range("2024-01-01", "2024-03-15", freq="30min")
    return index[
        (index.day_of_week < 6) & (index.hour >= 8) & (index.hour < np.where(index.day_of_week == 5, 13, 19))
    ]


KEPT = {
    **{days: pd.bdate_range("2024-01-01", periods=60, freq="C", weekmask=days) for days in (
        "Mon Tue Wed Thu Fri Sat", "Sun Mon Tue Wed Thu", "Tue Wed Thu Fri Sat Sun", "Mon Wed Fri", "Sat Sun",
    )},
    "opening hours": opening_hours(),
    "opening hours through a clock change": opening_hours("America/New_York"),
    "short Saturdays": short_saturdays(),
    "SMS": pd.date_range("2023", periods=60, freq="SMS"),
    "SME": pd.date_range("2023", periods=60, freq="SME"),
}  # fmt: skip


@pytest.mark.parametrize("name", KEPT)
def test_series_continues_on_its_calendar_and_a_holiday_is_a_gap(read_text, name):
    index = KEPT[name]
    lines = table(index[:-20]).splitlines(keepends=True)
    [series] = read_text("".join(lines[:8] + lines[9:])).values()
    assert_array_equal(series.values, [np.nan if n == 7 else n + 0.5 for n in range(len(index) - 20)])
    assert list(future_stamps(series, 20)) == list(index[-20:])


@pytest.mark.parametrize("seed", range(20))
def test_random_gaps_make_no_calendar(read_text, seed):
    random = np.random.default_rng(seed)
    index = pd.date_range("2024", periods=random.integers(30, 600), freq=random.choice(["h", "D", "3h"]))
    present = np.r_[True, random.random(len(index) - 2) > random.uniform(0.05, 0.35), True]
    [series] = read_text(table(index[present])).values()
    assert list(stamps(series, 0, len(series.values))) == list(index)


def test_naming_the_step_keeps_closed_days_as_gaps(read_text):
    series = read_text(table(KEPT["Mon Tue Wed Thu Fri Sat"]), freq="D")["v"]
    assert (len(series.values), np.isnan(series.values[6::7]).all()) == (69, True)


def test_a_new_series_takes_its_tables_calendar(read_text):
    days = KEPT["Mon Tue Wed Thu Fri Sat"]
    frame = pd.concat(
        [
            pd.DataFrame({"id": name, "ds": days[-count:], "y": 1})
            for name, count in (("old", 60), ("new", 10))
        ]
    )
    old, new = read_text(frame.to_csv(index=False)).values()
    assert list(future_stamps(new, 7)) == list(future_stamps(old, 7))
    assert calendars.season(new.calendar) == 6


@pytest.mark.parametrize(("months", "day"), [(1, 0), (1, 14), (1, 27), (2, 20), (3, 5)])
def test_bills_that_come_around_one_day_are_monthly(read_text, months, day):
    due = pd.date_range("2021", periods=27, freq=f"{months}MS") + pd.Timedelta(days=day)
    [series] = read_text(
        table(due[:24] + pd.to_timedelta(np.random.default_rng(day).integers(-4, 5, 24), "D"))
    ).values()
    assert_array_equal(series.values, np.arange(24) + 0.5)
    assert abs(future_stamps(series, 3) - due[24:]).max() <= pd.Timedelta(days=5)


def test_half_months_moved_by_weekends_are_refused_until_resampled(read_text):
    paydays = pd.DatetimeIndex([pd.offsets.BDay().rollback(day) for day in KEPT["SME"]])
    with pytest.raises(UserError, match="--freq"):
        read_text(table(paydays))
    assert_array_equal(read_text(table(paydays), freq="SME")["v"].values, np.arange(60) + 0.5)


def test_resampling_rounds_where_only_that_keeps_the_rows_apart(read_text):
    index = pd.date_range("2024-05-01 08:00", periods=8, freq="30min")
    series = read_text(table(index + pd.to_timedelta([-1, 1, -14, 1, 13, 1, -1, 1], "min")), freq="30min")[
        "v"
    ]
    assert series.start == index[0]
    assert_array_equal(series.values, np.arange(8) + 0.5)
