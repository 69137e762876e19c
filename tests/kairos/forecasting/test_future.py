"""Covariates from a frame to the forecaster."""

import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from corpus.readers import ReadOptions, read_table
from corpus.readers.future import Future
from kairos import UserError
from kairos.forecasting.frames import Frame, predict_frame
from kairos.forecasting.groups import cases_at

nan = np.nan
DAYS = pd.date_range("2024-12-12", periods=15)
WHOLE = pd.DataFrame(
    {
        "unique_id": np.repeat(["a", "b"], 15),
        "ds": [*DAYS] * 2,
        "y": np.arange(30.0),
        "price": np.arange(30) + 0.5,
        "deal": ["none", "bogo", "half"] * 10,
        "visits": np.arange(30) % 7,
    }
)
PAST = WHOLE[WHOLE.ds < DAYS[12]]
FUTURE = WHOLE[WHOLE.ds >= DAYS[12]].drop(columns=["y", "visits"])


def run(frame, horizon=3, uses_covariates=True, **options):
    """The result, and the covariates of each history."""
    seen = []

    def predict(histories, horizon, covariates=(), **_):
        seen.extend(covariates)
        return np.zeros((len(histories), 9, horizon))

    return predict_frame(predict, frame, horizon, uses_covariates, **options), seen


LONGER = pd.concat(
    [FUTURE, FUTURE.assign(ds=FUTURE.ds + pd.Timedelta(days=3)), FUTURE.assign(unique_id="other")]
)
FORMS = {
    "a future": (PAST, {"future_df": FUTURE}),
    "shuffled, with more rows and the target": (
        PAST,
        {"future_df": LONGER.sample(frac=1, random_state=0).assign(y=9e9)},
    ),
    "dates spelled otherwise": (
        PAST,
        {"future_df": FUTURE.assign(ds=FUTURE.ds.dt.strftime("%m/%d/%Y")).rename(columns=str.upper)},
    ),
    "polars": (pl.from_pandas(PAST), {"future_df": pl.from_pandas(FUTURE).cast({"ds": pl.Date})}),
    "last rows": (pd.concat([PAST, FUTURE]), {}),
    "a named target": (pd.concat([PAST, FUTURE]).rename(columns={"y": "sold"}), {"target": "sold"}),
    "columns that stop one horizon early": (
        pd.concat([PAST, FUTURE]).rename(columns={"y": "sold"}).drop(columns="visits"),
        {},
    ),
}


@pytest.mark.filterwarnings("ignore:future_df has ids without a history")
@pytest.mark.parametrize("form", FORMS)
def test_known_covariates_reach_the_horizon_and_past_ones_stop(form):
    frame, options = FORMS[form]
    result, (_, second) = run(frame, **options)
    assert list(result["ds"]) == [*DAYS[12:]] * 2
    expected = [WHOLE.price[15:], [0, 1, 2] * 5, [*WHOLE.visits[15:27], nan, nan, nan]][
        : len(frame.columns) - 3
    ]
    assert_array_equal(second.values, expected)
    assert list(second.categorical) == [False, True, False][: len(expected)]


def test_an_unseen_category_gets_a_new_code_and_a_gap_stays_a_gap():
    _, (first, _) = run(PAST, future_df=FUTURE.assign(deal=["half", "new", None] * 2, price=[1, nan, 3] * 2))
    assert_array_equal(first.values[:2, -3:], [[1, nan, 3], [2, 3, nan]])


def test_a_future_is_resampled_as_its_history_is():
    hours = pd.DataFrame(
        {"ds": pd.date_range("2024", periods=24 * 8, freq="h"), "y": 1.0, "temp": np.arange(24.0 * 8)}
    )
    _, [covariates] = run(hours[: 24 * 6], 2, future_df=hours[24 * 6 :].drop(columns="y"), freq="D")
    assert_array_equal(covariates.values, [11.5 + 24 * np.arange(8)])


def test_related_targets_are_each_others_past():
    result, seen = run(PAST.rename(columns={"y": "sold"}).drop(columns=["deal", "visits"]), 1)
    assert list(result.variate) == ["sold", "price"] * 2
    assert_array_equal([each.values[0] for each in seen[:2]], [[*PAST.price[:12], nan], [*PAST.y[:12], nan]])


@pytest.mark.parametrize(
    ("freq", "country", "expected"),
    [
        ("D", "us", ["", "Christmas", ""]),
        ("D", "de-augsburg", ["", "Erster|Christmas", "Zweiter|Second"]),
        ("W-SUN", "GB-ENG", ["Christmas Day; Boxing", "New Year", ""]),
        ("MS", "DE", [1, 0, 0]),
    ],
)
def test_holidays_are_named_in_each_step_and_counted_in_months(freq, country, expected):
    frame = pd.DataFrame({"ds": pd.date_range(end="2024-12-23", periods=9, freq=freq), "y": 1.0})
    _, [covariates] = run(frame, holidays=country)
    for value, right in zip(covariates.values[0, -3:], expected, strict=True):
        if covariates.categorical[0]:
            assert re.match(right or "$", covariates.labels[0][int(value)])
        else:
            assert value == right


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (PAST, {"future_df": FUTURE[:3]}, "no rows for 'b'"),
        (PAST, {"future_df": FUTURE.drop(28)}, "no row for 'b' at 2024-12-25"),
        (PAST, {"future_df": pd.concat([FUTURE, FUTURE[:1]])}, "several rows for 'a'"),
        (PAST, {"future_df": FUTURE.drop(columns="unique_id")}, "no column 'unique_id'"),
        (PAST, {"future_df": FUTURE[["unique_id", "ds"]]}, "no covariate column"),
        (PAST, {"future_df": FUTURE.drop(columns="ds")}, "no time column ds"),
        (PAST, {"future_df": FUTURE, "known_columns": "visits"}, "no column 'visits'"),
        (PAST, {"future_df": FUTURE.assign(wind=1.5)}, "has wind, which the history of 'a' lacks"),
        (PAST, {"future_df": FUTURE.assign(price="dear")}, "'price'.*'dear'"),
        (pd.concat([PAST, FUTURE]), {"horizon": 4}, "known for 3 steps.*horizon is 4"),
        (PAST, {"known_columns": "price"}, "known for 0 steps.*future_df"),
        (PAST, {"holidays": "Atlantis"}, "no holidays are known"),
        (PAST.assign(ds=[*range(12)] * 2), {"holidays": "US"}, "needs dates"),
        (PAST, {"future_df": FUTURE, "uses_covariates": False}, "cannot use them"),
    ],
)
def test_a_faulty_future_is_refused_with_its_cause(frame, options, message):
    with pytest.raises(UserError, match=message):
        run(frame, **options)


def test_a_model_without_covariates_still_forecasts_the_last_rows():
    result, seen = run(pd.concat([PAST, FUTURE]), uses_covariates=False)
    assert (list(result.ds), seen) == ([*DAYS[12:]] * 2, [])


def test_the_days_without_an_event_are_a_category_too():
    events = PAST.assign(deal=PAST.ds.map({DAYS[5]: "fair", DAYS[7]: "race"}))
    _, (first, _) = run(events, future_df=FUTURE.assign(deal=[None, "fair", None] * 2))
    assert_array_equal(first.values[1], [2, 2, 2, 2, 2, 0, 2, 1, 2, 2, 2, 2, 2, 0, 2])


@pytest.mark.parametrize("form", ["future", "last rows"])
@pytest.mark.parametrize("planned", [[], [13]])
@pytest.mark.parametrize(("mark", "code"), [(1, 1), ("x", 0)])
def test_a_flag_of_one_value_or_blank_is_known(mark, code, planned, form):
    days = DAYS[[2, 7, *planned]]
    table = WHOLE[["unique_id", "ds", "y"]].assign(promo=WHOLE.ds.map(dict.fromkeys(days, mark)))
    past, future = table[table.ds < DAYS[12]], table[table.ds >= DAYS[12]].drop(columns="y")
    with patch("kairos.forecasting.groups.cases_at", wraps=cases_at) as cut:
        result, (first, _) = (
            run(past, future_df=future) if form == "future" else run(pd.concat([past, future]))
        )
    assert list(result.ds) == [*DAYS[12:]] * 2
    assert_array_equal(first.values, [np.where(DAYS.isin(days), code, nan)])
    assert cut.call_args.args[0][1].role == "known"


def test_labels_match_in_any_case_and_new_ones_extend_the_categories():
    history = PAST[:12].assign(deal=["No", "Yes", " yes", "NO"] * 3)[["ds", "y", "deal"]]
    future = Future(
        Frame(FUTURE[:3][["ds"]].assign(deal=["yes ", "Maybe", "no"])).columns(), "", ReadOptions()
    )
    members = read_table(Frame(history).arrow, "", ReadOptions(future_columns=future.known), [], True)
    deal = future.extend(list(members), 3)[1]
    assert deal.origin.categories == ("No", "Yes", "Maybe")
    assert_array_equal(deal.values, [0, 1, 1, 0] * 3 + [1, 2, 0])


LATE = PAST.drop([25, 26])


@pytest.mark.parametrize(
    ("frame", "options"),
    [(LATE, {}), (LATE, {"future_df": FUTURE}), (pd.concat([LATE, FUTURE]), {})],
    ids=["alone", "future", "last rows"],
)
def test_a_series_that_reports_late_is_forecast_for_the_same_stamps(frame, options):
    result, (_, late) = run(frame, **options)
    assert list(result.ds) == [*DAYS[12:]] * 2
    assert_array_equal(late.values[0, 9:12], [24.5, nan, nan])


@pytest.mark.parametrize("form", ["future", "last rows"])
def test_a_future_that_follows_each_ids_own_end_is_followed(form):
    own = pd.concat([FUTURE[:3], WHOLE[25:28][FUTURE.columns]])
    result, _ = run(LATE, future_df=own) if form == "future" else run(pd.concat([LATE, own]))
    assert list(result.ds) == [*DAYS[12:], *DAYS[10:13]]


def test_a_future_without_ids_serves_every_id():
    _, seen = run(PAST, future_df=FUTURE[:3].drop(columns="unique_id"))
    assert_array_equal([each.values[0, -3:] for each in seen], [FUTURE.price[:3]] * 2)


def test_an_id_without_a_history_is_named_in_the_notes_or_in_a_warning():
    future, notes = pd.concat([FUTURE, FUTURE[:3].assign(unique_id="c")]), []
    run(PAST, future_df=future, notes=notes)
    assert "future_df has ids without a history, which got no forecast: c" in notes
    with pytest.warns(UserWarning, match="no forecast: c"):
        run(PAST, future_df=future)


@pytest.mark.parametrize("as_text", ["history", "future"])
def test_true_and_false_match_however_they_are_written(as_text):
    frames = {"history": PAST.assign(deal=PAST.y % 2 == 0), "future": FUTURE.assign(deal=True)}
    frames[as_text]["deal"] = frames[as_text].deal.map({True: "TRUE", False: "FALSE"})
    _, (first, _) = run(frames["history"], future_df=frames["future"])
    assert_array_equal(first.values[1, 12:], [first.values[1, 0]] * 3)


def test_a_future_may_begin_after_last_rows_that_have_no_target():
    result, (first, _) = run(PAST.assign(y=PAST.y.where(PAST.ds < DAYS[11])), future_df=FUTURE)
    assert list(result["ds"]) == [*DAYS[12:]] * 2
    assert_array_equal(first.values[0], WHOLE.price[:15])


def test_y_stays_the_target_of_a_nixtla_frame_beside_x():
    result, _ = run(PAST.rename(columns={"price": "x"}))
    assert list(result.columns[:2]) == ["unique_id", "ds"]


def test_columns_that_end_early_but_not_by_one_horizon_are_pointed_out():
    notes = []
    run(pd.concat([PAST, FUTURE]).rename(columns={"y": "sold"}).drop(columns="visits"), 2, notes=notes)
    assert any("no sold" in note and "--target" in note for note in notes)


def test_rows_of_codes_that_a_frame_kept_from_its_file_are_left_out():
    frame = pd.DataFrame({"Price": ["Ticker", "Date", *DAYS.astype(str)], "Close": ["AAA", None, *"123" * 5]})
    assert list(run(frame, 1)[0]["Price"]) == [pd.Timestamp("2024-12-27")]
