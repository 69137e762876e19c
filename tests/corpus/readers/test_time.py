"""Stamps, frequencies and grids."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from corpus.errors import UserError
from corpus.readers import read_series
from corpus.readers.time.frequency import future_stamps, stamps


@pytest.fixture
def read_stamps(read_text):
    """The series whose values count the given stamps."""

    def read(cells, name="date", **options):
        frame = pd.DataFrame({name: list(map(str, cells)), "y": range(len(cells))})
        return read_text(frame.to_csv(index=False), **options)["y"]

    return read


@pytest.mark.parametrize(
    ("freq", "spelling"),
    [
        *[("D", each) for each in ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d")],
        *[
            ("D", each)
            for each in ("%Y%m%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y")
        ],
        *[("h", each) for each in ("%m/%d/%Y %I:%M %p", "%Y%m%dT%H%M%S", "%Y%m%d%H", "%a %b %d %H:%M:%S %Y")],
        *[
            ("MS", each)
            for each in ("%Y-%m", "%Y%m", "%b %Y", "%b-%y", "%m/%Y", "%YM%m", "%d/%m/%Y", "%m/%d/%Y")
        ],
        ("250ms", "%d.%m.%Y %H:%M:%S,%f"),
        ("W-MON", "%G-W%V"),
        ("YS-JAN", "%Y"),
    ],
)
def test_date_spelling_gives_the_same_grid(read_stamps, freq, spelling):
    index = pd.date_range("2024-01-01", periods=320 if freq == "h" else 40, freq=freq)
    series = read_stamps(index.strftime(spelling))
    assert (series.start, series.freq) == (index[0], freq)
    assert_array_equal(series.values, np.arange(len(index)))


@pytest.mark.parametrize(
    ("cells", "start", "freq"),
    [
        (["2023Q4", "2024Q1", "2024Q2"], "2023-10-01", "QS-JAN"),
        (["30. März 2024", "31. März 2024"], "2024-03-30", "D"),
        ([1704067200, 1704070800], "2024-01-01T00:00Z", "h"),
        ([1704067200000, 1704067260000], "2024-01-01T00:00Z", "min"),
        ([45292, 45293], "2024-01-01", "D"),
        (["2024-01-01 23:00", "2024-01-01 24:00", "2024-01-02 01:00"], "2024-01-01T23:00", "h"),
        (["Nov-68", "Dec-68", "Jan-69"], "1968-11-01", "MS"),
        (range(1750, 2550), "1750-01-01", "YS-JAN"),
    ],
)
def test_other_ways_to_write_time(read_stamps, cells, start, freq):
    series = read_stamps(cells)
    assert (series.start, series.freq, len(series.values)) == (
        datetime.fromisoformat(start),
        freq,
        len(cells),
    )


@pytest.mark.parametrize(
    ("text", "start", "freq"),
    [
        ("Date,Time,y\n13/01/2024,23:00,1\n14/01/2024,00:00,2\n14/01/2024,01:00,3\n", "2024-01-13T23", "h"),
        ("date,hour,y\n2024-01-13,0,1\n2024-01-13,1,2\n2024-01-13,2,3\n", "2024-01-13", "h"),
        ("year,month,y\n2023,12,1\n2024,1,2\n2024,2,3\n", "2023-12-01", "MS"),
        ("Year,Month,y\n2023,December,1\n2024,January,2\n2024,February,3\n", "2023-12-01", "MS"),
        ("year,month,day,hour,y\n2023,12,31,23,1\n2024,1,1,0,2\n2024,1,1,1,3\n", "2023-12-31T23", "h"),
        ("year,quarter,y\n2023,Q4,1\n2024,Q1,2\n2024,Q2,3\n", "2023-10-01", "QS-JAN"),
        ("rok,y\n1990,1\n1991,2\n1992,3\n", "1990-01-01", "YS-JAN"),
    ],
)
def test_time_columns_are_found_and_joined(read_text, text, start, freq):
    [series] = read_text(text).values()
    assert (series.start, series.freq, list(series.values)) == (
        datetime.fromisoformat(start),
        freq,
        [1, 2, 3],
    )


def test_unsettled_day_order_is_refused_until_it_is_given(read_stamps):
    cells = [f"{day:02}/02/2024" for day in range(1, 11)]
    with pytest.raises(UserError, match=r"ambiguous.*--day-first"):
        read_stamps(cells)
    assert read_stamps(cells, day_first=True).freq == "D"
    assert read_stamps(cells, day_first=False).freq == "MS"
    assert read_stamps(cells, date_format="%d/%m/%Y").start == datetime(2024, 2, 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "freq", ["10s", "7min", "h", "D", "B", "W-FRI", "2W-SUN", "MS", "ME", "BME", "QE-DEC", "QS-FEB", "YE-JUN"]
)
def test_shuffled_rows_with_gaps_land_in_place_and_continue(read_text, freq, seed):
    rng = np.random.default_rng(seed)
    index = pd.date_range(pd.Timestamp("1999") + pd.Timedelta(days=rng.integers(999)), periods=63, freq=freq)
    values = rng.normal(size=60)
    values[rng.choice(np.arange(1, 59), 3, replace=False)] = np.nan
    frame = pd.DataFrame({"when": index[:60], "y": values}).dropna().sample(frac=1, random_state=seed)
    series = read_text(frame.to_csv(index=False))["y"]
    assert series.freq == freq
    assert_array_equal(series.values, values)
    assert list(stamps(series, 0, 63)) == list(index)


@pytest.mark.parametrize("freq", ["h", "D"])
@pytest.mark.parametrize("start", ["2024-03-29", "2024-10-25"])
def test_clock_change_leaves_no_gap_and_no_repeat(read_stamps, tmp_path, freq, start):
    index = pd.date_range(start, periods=303, freq=freq, tz="Europe/Berlin")
    pd.DataFrame({"y": range(300)}, index[:300]).to_parquet(tmp_path / "zoned.parquet")
    naive = read_stamps(index[:300].tz_localize(None), timezone="Europe/Berlin")
    for series in (read_stamps(index[:300]), naive, *read_series(tmp_path / "zoned.parquet")):
        assert (series.freq, series.repeated_stamps, series.start) == (freq, 0, index[0])
        assert_array_equal(series.values, np.arange(300))
        assert list(map(str, future_stamps(series, 3))) == list(map(str, index[300:]))


@pytest.mark.parametrize(("freq", "seconds"), [("min", 4), ("h", 200), ("D", 3000)])
@pytest.mark.parametrize("low", [-1, 0])
def test_jitter_around_a_grid_gives_the_clean_series(read_stamps, freq, seconds, low):
    index = pd.date_range("2024-01-01", periods=200, freq=freq)
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(low * seconds, seconds + 1, 200), "s")
    series = read_stamps(index + jitter)
    assert (series.start, series.freq) == (index[0], freq)
    assert_array_equal(series.values, np.arange(200))


@pytest.mark.parametrize("how", ["mean", "min", "max", "first", "last"])
@pytest.mark.parametrize("freq", ["h", "W-WED", "MS", "QE-DEC"])
def test_irregular_stamps_are_refused_until_resampled_as_pandas_would(read_stamps, freq, how):
    gaps = np.random.default_rng(0).exponential(40_000, 300).astype(int) + 1
    index = pd.Timestamp("2024") + pd.to_timedelta(gaps.cumsum(), "s")
    with pytest.raises(UserError, match=r"irregular.*--freq"):
        read_stamps(index)
    bins = pd.Series(np.arange(300.0), index).resample(freq)
    expected = bins.agg(how).where(bins.count() > 0)
    series = read_stamps(index, freq=freq, aggregate=how)
    assert (series.start, series.repeated_stamps) == (expected.index[0], 300 - expected.count())
    assert_allclose(series.values, expected)


@pytest.mark.parametrize("freq", ["s", "D", "MS"])
def test_stray_stamp_is_named_and_can_be_cut_off(read_stamps, read_text, freq):
    cells = [*pd.date_range("2024", periods=50, freq=freq), pd.Timestamp("2124")]
    with pytest.raises(UserError, match=r"2124-01-01.*--max-gap"):
        read_stamps(cells)
    found = read_text("ds,y\n" + "".join(f"{cell},1\n" for cell in cells), max_gap=100)
    assert [(each.item_id, each.start, len(each.values)) for each in found.values()] == [
        ("y@1", cells[0], 50),
        ("y@2", cells[-1], 1),
    ]


def test_sparse_series_take_the_frequency_of_their_table_and_regular_ones_keep_theirs(read_text):
    days, months = pd.date_range("2024", periods=30), pd.date_range("2024", periods=4, freq="MS")
    indexes = {"full": days, "sparse": days[[0, 7, 21]], "once": days[:1], "monthly": months}
    found = read_text("id,ds,y\n" + "".join(f"{name},{day},1\n" for name in indexes for day in indexes[name]))
    assert [(each.freq, len(each.values)) for each in found.values()] == [
        ("D", 30),
        ("D", 22),
        ("D", 1),
        ("MS", 4),
    ]


def test_step_numbers_keep_their_gaps_and_continue(read_stamps):
    series = read_stamps([10, 15, 25], name="ds")
    assert_array_equal(series.values, [0, 1, np.nan, 2])
    assert (series.start, list(future_stamps(series, 2))) == (None, [30, 35])
