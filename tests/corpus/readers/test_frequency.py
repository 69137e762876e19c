from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from corpus.errors import UserError
from corpus.readers.time.frequency import canonical, future_stamps, season
from corpus.series import Series


@pytest.mark.parametrize(
    ("aliases", "current", "steps"),
    [
        ("H h 1H hourly", "h", 24),
        ("10T 10min 10_minutes", "10min", 144),
        ("half_hourly 30T", "30min", 48),
        ("10S 10_seconds", "10s", 360),
        ("M ME", "ME", 12),
        ("MS monthly", "MS", 12),
        ("ms L", "ms", 1),
        ("Q Q-DEC QE", "QE-DEC", 4),
        ("A A-DEC Y YE-DEC", "YE-DEC", 1),
        ("W W-SUN weekly", "W-SUN", 1),
        ("B", "B", 5),
        ("7h", "7h", 1),
    ],
)
def test_old_and_new_aliases_mean_the_same(aliases, current, steps):
    assert {(canonical(alias), season(alias)) for alias in aliases.split()} == {(current, steps)}


@pytest.mark.parametrize("alias", ["", "fortnightly", "0h", "-1D"])
def test_unknown_frequency_is_refused(alias):
    with pytest.raises(UserError, match="not a frequency"):
        canonical(alias)


@pytest.mark.parametrize(
    ("start", "freq", "length", "expected"),
    [
        ("2023-11-30", "ME", 3, ["2024-02-29", "2024-03-31"]),
        ("2023-11-01", "MS", 3, ["2024-02-01", "2024-03-01"]),
        ("2023-11-01", "ME", 3, ["2024-02-01", "2024-03-01"]),
        ("2023-11-30", "MS", 3, ["2024-02-29", "2024-03-30"]),
        ("1750-01-01", "YE-DEC", 800, ["2550-01-01", "2551-01-01"]),
        ("2024-01-01", "B", 4, ["2024-01-05", "2024-01-08"]),
        ("2024-01-03", "W-SUN", 1, ["2024-01-10", "2024-01-17"]),
    ],
)
def test_future_continues_the_calendar(start, freq, length, expected):
    series = Series("a", datetime.fromisoformat(start), freq, np.zeros(length))
    assert list(future_stamps(series, 2).strftime("%Y-%m-%d")) == expected


@pytest.mark.parametrize("freq", ["15min", "h", "D", "B", "W-FRI", "ME", "QS-JAN", "BME", "BMS", "SME-15"])
@pytest.mark.parametrize("zone", [None, ZoneInfo("America/New_York")])
def test_future_equals_pandas_across_clock_changes(freq, zone):
    index = pd.date_range("2024-03-08", periods=400, freq=freq, tz=zone)
    series = Series("a", index[0].to_pydatetime(), freq, np.zeros(7))
    assert list(future_stamps(series, 393)) == list(index[7:])


def test_series_without_stamps_continues_its_step_numbers():
    assert list(future_stamps(Series("a", None, "D", np.zeros(3)), 2)) == [3, 4]
    assert list(future_stamps(Series("a", None, None, np.zeros(3), steps=range(10, 25, 5)), 2)) == [25, 30]
