import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from corpus import read_series
from corpus.readers.time.frequency import future_stamps
from kairos import Forecaster, KairosConfig, KairosModel, UserError
from kairos.forecasting.frames import predict_frame

nan = np.nan


def run(frame, horizon=2, **options):
    """The result of a predictor that repeats each history's largest value, and the histories it was given."""
    seen = []

    def predict(histories, horizon):
        seen.extend(histories)
        return np.array([np.full((9, horizon), np.fmax.reduce(history)) for history in histories])

    return predict_frame(predict, frame, horizon, **options), seen


def dated(stamps):
    return pd.DataFrame({"ds": stamps, "y": np.arange(len(stamps), dtype=float)})


@pytest.mark.parametrize("tz", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    "freq", ["15min", "h", "D", "B", "W-FRI", "2W", "MS", "ME", "BME", "BMS", "QS", "QE-NOV", "YS", "YE"]
)
def test_stamps_continue_as_pandas_continues_them_and_gaps_stay_in_place(freq, tz):
    stamps = pd.date_range(
        end="2024-03-31 01:00" if freq in ("h", "15min") else "2024-03-30", periods=30, freq=freq, tz=tz
    )
    rows = dated(stamps).drop([3, 11, 12]).sample(frac=1, random_state=0)
    result, (history,) = run(rows, 8)
    assert list(result.ds) == list(pd.date_range(stamps[-1], periods=9, freq=freq)[1:])
    np.testing.assert_array_equal(history, [nan if i in (3, 11, 12) else i for i in range(30)])


@pytest.mark.parametrize(
    ("stamps", "future"),
    [
        (["2023-11-30", "2023-12-31", "2024-01-31"], pd.to_datetime(["2024-02-29", "2024-03-31"])),
        (["2023-11-30", "2023-12-30", "2024-01-30"], pd.to_datetime(["2024-02-29", "2024-03-30"])),
        (pd.date_range("1750", periods=800, freq="YS", unit="s"), pd.to_datetime(["2550", "2551"])),
        (pd.period_range("2023Q1", periods=4, freq="Q"), pd.period_range("2024Q1", periods=2, freq="Q")),
        ([10, 20, 40], [50, 60]),
    ],
)
def test_text_periods_far_years_and_step_numbers_continue(stamps, future):
    assert list(run(dated(stamps))[0].ds) == list(future)


@pytest.mark.parametrize("ids", [[7, 1], ["01", "1"], pd.Categorical(["b", "a"])])
@pytest.mark.parametrize("names", [("unique_id", "ds", "y"), ("item_id", "timestamp", "target")])
def test_long_frames_keep_their_ids_names_and_types_and_ignore_covariates(ids, names):
    key, time, target = names
    days = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame(
        {key: pd.Series(ids).repeat([3, 1]), time: [*days, days[0]], target: [1, 2, 3, 9], "price": 50}
    )
    before = frame.copy()
    result, _ = run(frame)
    assert list(result) == [key, time, *(f"0.{level}" for level in range(1, 10))]
    assert result[key].dtype == frame[key].dtype
    assert list(zip(result[key], result[time].dt.day, result["0.5"], strict=True)) == [
        (ids[0], 4, 3), (ids[0], 5, 3), (ids[1], 2, 9), (ids[1], 3, 9),
    ]  # fmt: skip
    pd.testing.assert_frame_equal(run(frame.set_index([key, time]))[0], result)
    pd.testing.assert_frame_equal(frame, before)


def test_a_wide_frame_names_its_empty_column_and_forecasts_the_others():
    frame = pd.DataFrame(
        {"a": [1, 2], "void": nan, 3: pd.array([5, None], "Int64")}, pd.date_range("2024", periods=2)
    )
    with pytest.warns(UserWarning, match="no forecast: void"):
        result, _ = run(frame, 1)
    assert list(zip(result.variate, result["0.5"], strict=True)) == [("a", 2), (3, 5)]


def test_text_columns_that_tell_rows_apart_are_ids_and_each_variate_is_a_series():
    index = pd.MultiIndex.from_product([["n", "s"], ["x", "z"], pd.date_range("2024", periods=4)])
    frame = pd.DataFrame(
        {"sold": range(16), "kept": range(100, 116)}, index.set_names(["area", "kind", "day"])
    )
    result, _ = run(frame.assign(weather=list("abbabaab" * 2)), 1)
    assert result.set_index(["area", "kind", "variate"])["0.5"].to_dict() == {
        (*key, name): rows[name].max() for key, rows in frame.groupby(["area", "kind"]) for name in frame
    }


def test_repeated_stamps_are_averaged_and_freq_resamples():
    np.testing.assert_array_equal(run(dated(["2024-01-01", "2024-01-02", "2024-01-02"]))[1], [[0, 1.5]])
    result, seen = run(dated(["2024-01-01 00:07", "2024-01-01 00:31", "2024-01-01 02:02"]), 1, freq="h")
    np.testing.assert_array_equal(seen, [[0.5, nan, 2]])
    assert result.ds.item() == pd.Timestamp("2024-01-01 03:00")


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (dated([]), "empty"),
        (dated(["01/02/2024", "02/02/2024"]), "pass day_first"),
        (dated(["2024-01-01", None]), "nothing in 'ds'"),
        (dated(["2024-01-01"]), "one stamp.*pass freq"),
        (dated(pd.to_datetime([0, 17, 101, 230, 999], unit="s")), "irregular"),
        (dated(pd.to_datetime([0, 1, 2, 3, 3_000_000_000], unit="s")), "stray stamp"),
        (dated(pd.date_range("2024", periods=5).repeat(2)), "id_columns"),
        (pd.DataFrame({"week": ["first", "second", "third"], "y": [1, 2, 3]}), "date_format"),
    ],
)
def test_an_unusable_frame_is_refused_with_the_cause(frame, words):
    with pytest.raises(UserError, match=words):
        run(frame)


def test_predict_df_gives_the_numbers_of_predict_and_passes_options_on():
    forecaster = Forecaster(KairosModel(KairosConfig.preset("nano")))
    series = pd.Series(np.sin(np.arange(50.0)), pd.date_range("2024", periods=50))
    result = forecaster.predict_df(series, 3, flip=False)
    np.testing.assert_array_equal(result.iloc[:, 2:].T, forecaster.predict([series], 3, flip=False)[0])


def random_table(random):
    """A table in one of the many ways that people write them."""
    count, freq = random.integers(15, 40), random.choice(["h", "D", "B", "W", "MS", "15min"])
    stamps = pd.date_range("2023-03-13", periods=count, freq=freq)
    spelling = random.choice([None, "%d.%m.%Y %H:%M", "%Y%m%d%H%M", "%d %b %Y %H:%M"])
    ids = [None, ["a", "b c"], [3, 11, 7], ["01", "1"]][random.integers(4)]
    frame = pd.DataFrame(
        {random.choice(["ds", "Date", "when"]): stamps.strftime(spelling) if spelling else stamps}
    )
    frame = (
        frame.merge(pd.DataFrame({random.choice(["unique_id", "store"]): ids}), how="cross") if ids else frame
    )
    for name in random.choice(["y", "load", "price", "year"], random.integers(1, 4), replace=False):
        frame[name] = 2023 if name == "year" else random.normal(50, 9, len(frame)).round(random.integers(3))
    frame["sky"] = random.choice(["sun", "rain"], len(frame))
    return frame.assign(level=random.random(len(frame))).sample(frac=0.95, random_state=random.integers(99))


@pytest.mark.parametrize("seed", range(40))
def test_any_table_gives_the_same_series_as_a_file_and_as_a_frame(tmp_path, seed):
    frame = random_table(np.random.default_rng(seed))
    frame.to_csv(tmp_path / "x.csv", index=False)
    frame.to_parquet(tmp_path / "x.parquet", index=False)
    for name in ("x.csv", "x.parquet"):
        found = list(read_series(tmp_path / name, future_rows=2))
        for given in (frame, pl.from_pandas(frame), pa.Table.from_pandas(frame, preserve_index=False)):
            result, histories = run(given)
            assert type(result) is type(given)
            assert len(histories) == len(found)
            for history, series in zip(histories, found, strict=True):
                np.testing.assert_array_equal(history, series.values)
            stamps = pa.table(result)[frame.columns[0]].to_pylist()
            assert stamps == [stamp for series in found for stamp in future_stamps(series, 2)]


def test_a_polars_series_and_integers_of_128_bits_are_read():
    values = pl.Series("sold", [3, 5, 4], pl.Int128)
    for given in (values, pl.DataFrame({"ds": pd.date_range("2024", periods=3), "sold": values})):
        result, [history] = run(given)
        assert (list(history), result["variate"].to_list()) == ([3, 5, 4], ["sold"] * 2)


def test_a_log_is_counted_and_its_unfinished_month_is_warned_of():
    log = pd.DataFrame({"at": pd.date_range("2024-01-01", "2024-04-10", freq="12h"), "store": "a"})
    with pytest.warns(UserWarning, match="last period is unfinished"):
        result, [history] = run(log, 1, freq="MS", aggregate="count", no_id=True)
    assert (list(history), list(result["at"])) == ([62, 58, 62], [pd.Timestamp("2024-04-01")])


def test_a_polars_frame_keeps_its_id_and_date_types():
    frame = pl.DataFrame(
        {"id": ["a", "b"] * 3, "ds": pd.date_range("2024", periods=3).repeat(2), "y": range(6)}
    )
    frame = frame.cast({"id": pl.Categorical, "ds": pl.Date})
    result, _ = run(frame, 1)
    assert result.select("id", "ds").schema == frame.select("id", "ds").schema
    assert result.select("id", pl.col("ds").dt.day(), "0.5").rows() == [("a", 4, 4), ("b", 4, 5)]


@pytest.mark.parametrize(
    ("name", "stamps", "future"),
    [
        ("year", [2019, 2018, 2017], [2020, 2021]),
        ("ds", [1704067200, 1704070800, 1704074400], [1704078000, 1704081600]),
        ("ds", [20240329, 20240330, 20240331], pd.to_datetime(["2024-04-01", "2024-04-02"])),
    ],
)
def test_whole_numbers_continue_as_the_time_that_they_are(name, stamps, future):
    assert list(run(pd.DataFrame({name: stamps, "gdp": [1.5, 2, 3]}))[0][name]) == list(future)


def test_two_levels_of_columns_name_the_variates():
    columns = pd.MultiIndex.from_product([["Close", "Volume"], ["AAA", "BBB"]])
    frame = pd.DataFrame(
        np.arange(20.0).reshape(5, 4), pd.bdate_range("2024-03-07", periods=5, name="Date"), columns
    )
    result, _ = run(frame, 1)
    assert list(zip(result.variate, result.Date.dt.day, result["0.5"], strict=True)) == [
        (label, 14, 16 + at) for at, label in enumerate(columns)
    ]
