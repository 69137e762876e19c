"""What a planner assumes of the shipped model: on series that look like faults, with covariates and dates."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.model import awkward
from kairos import Covariates, Forecaster

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # of earlier tests' files
YEAR, HORIZON = 365, 28


@pytest.fixture(scope="module")
def model():
    return Forecaster.load("pretrained", "cpu")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def sales(random):
    time = np.arange(YEAR + HORIZON)
    return 110 + 8 * np.sin(time * 2 * np.pi / 7) + random.normal(0, 4.5, len(time))


def band(model, target, *rows, categorical=None, notes=None):
    """The 0.1, 0.5 and 0.9 quantiles after the target's first year."""
    given = Covariates(np.array(rows, float), categorical) if rows else None
    return model.predict(
        [target[:YEAR]], HORIZON, covariates=[given], quantiles=[0.1, 0.5, 0.9], notes=notes
    )[0]


def test_a_price_that_persists_and_a_heater_that_recurs_are_forecast(model):
    day = np.array([2000] * 8 + [1.5] * 16)
    price, heater = model.predict([np.r_[[899] * 200, [999] * 120], np.tile(day, 30)], 24)[:, 4]
    np.testing.assert_allclose(price, 999, atol=1)
    np.testing.assert_allclose(heater, day, atol=60)


def test_a_long_rest_that_recurs_or_is_known_to_end_is_no_new_scale(model, sales, random):
    heater = np.tile([2000.0] * 240 + [1.5] * 48, 7) * random.normal(1, 0.02, 2016)
    assert model.predict([heater[:-2]], 12)[0, 4, -1] > 1500
    is_open = np.ones(len(sales), bool)
    is_open[100:120] = is_open[325:YEAR] = False
    assert band(model, np.where(is_open, sales, random.uniform(1, 1.5, len(sales))), is_open)[1].mean() > 90


@pytest.mark.parametrize("period", [7, 28])
def test_a_regular_promotion_can_be_moved(model, sales, period):
    promotion = np.r_[np.arange(YEAR) % period == 5, np.arange(HORIZON) == 2]
    target = sales.mean() + (sales - sales.mean()) / 4 + 60 * promotion
    np.testing.assert_allclose(band(model, target, promotion)[1], target[YEAR:], atol=20)


def test_a_blank_flag_is_off_where_it_is_blank_or_0(model, sales, random):
    on, ahead = random.random(YEAR) < 0.6, np.arange(HORIZON) % 2
    for future, expected in ((ahead, 60 * ahead), (np.full(HORIZON, np.nan), 0)):
        median = band(model, sales[:YEAR] + 60 * on, np.r_[np.where(on, 1, np.nan), future])[1]
        np.testing.assert_allclose(median, sales[YEAR:] + expected, atol=20)


def test_a_holiday_closes_an_hourly_series_after_one_year(model, random):
    hours = pd.date_range("2023-06", "2024-12-23 23:00", freq="h")
    values = 100 + 50 * np.sin(hours.hour * np.pi / 12) + random.normal(0, 4, len(hours))
    found = medians(model, pd.Series(values * (hours.strftime("%m-%d") != "12-25"), hours), 72, holidays="US")
    np.testing.assert_allclose(found.resample("D").mean(), [100, 0, 100], atol=10)


@pytest.mark.parametrize("period", [7, 52, 168])
def test_the_fourth_peak_is_forecast_whenever_it_is_due(model, random, period):
    for phase in (0, 1, period // 2, period - 2, period - 1):
        history = 8 + random.normal(size=3 * period)
        history[phase::period] = random.uniform(4700, 5300, 3)
        median = model.predict([history], period)[0, 4]
        assert median[phase] > 2500
        assert np.delete(median, phase).max() < 250


def test_two_days_not_yet_reported_give_the_usual_total_and_a_low_tail(model, sales):
    low, median = model.predict([np.r_[sales, 0, 0]], HORIZON, total=True, quantiles=[0.01, 0.5])[0, :, 0]
    assert low < 1500
    assert median == pytest.approx(3080, rel=0.1)


def test_the_band_holds_the_old_level_only_while_the_new_one_is_young(model, random):
    noise = random.normal(size=200)
    young, old = model.predict([np.r_[[100] * (200 - age), [50] * age] + noise for age in (3, 40)], 20)
    assert young[0].max() < 52
    np.testing.assert_allclose(old[4], 50, atol=1)
    assert old[8].max() < 70
    np.testing.assert_allclose(young[8], 100, atol=5)


def test_the_band_of_early_growth_holds_its_bend(model):
    values = 1000 / (1 + np.exp((130 - np.arange(140)) / 15))
    low, high = model.predict([values[:120]], 20, quantiles=[0.01, 0.99])[0]
    assert ((low < values[120:]) & (values[120:] < high)).all()


CHANGES = {
    "the last point": lambda x, size: np.r_[x[:-1], x[-1] + size],
    "an earlier point": lambda x, size: x + size * (np.arange(len(x)) == len(x) - 40),
    **{f"the last {n} points": lambda x, size, n=n: np.r_[x[:-n], x[-n:] + size] for n in (2, 3, 6, 30)},
    "the distant past": lambda x, size: np.r_[x[:100] + 8 * size, x[100:]],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_small_change_of_the_input_is_a_small_change_of_the_forecast(model, sales, change):
    """In steps of 2%, from a change within the noise to one that every rule is sure of."""
    sizes = np.geomspace(10, 1000, 232)
    forecasts = model.predict([change(sales, size) for size in sizes], HORIZON)
    moves = np.abs(np.diff(forecasts, axis=0)).mean(2).max(1)
    assert (moves / sizes[1:]).max() < 0.15


def test_copies_of_a_covariate_change_nothing(model, sales, random):
    promotion, heat = 1.0 * (random.random(len(sales)) < 0.25), random.normal(15, 8, len(sales))
    target = sales + 60 * promotion + 3 * heat
    one = band(model, target, promotion, heat)
    assert np.abs(one[1] - target[YEAR:]).mean() < 5
    copies = promotion, 10 - 2 * promotion, promotion + 3, heat, 1.8 * heat + 32, heat + 273.15
    np.testing.assert_allclose(band(model, target, *copies, categorical=np.arange(6) == 2), one, atol=0.01)
    np.testing.assert_allclose(band(model, target, np.where(promotion, 1, np.nan), heat), one, atol=0.01)
    coded, near = (
        np.where(np.arange(len(heat)) % 26 == 25, -9999, heat),
        heat + random.normal(0, 0.6, (5, len(heat))),
    )
    for rows in ([np.r_[coded[:YEAR], heat[YEAR:]]], near):
        assert np.abs(band(model, target, promotion, *rows)[1] - target[YEAR:]).mean() < 6


def test_copies_whose_futures_disagree_give_a_band_over_both(model, sales, random):
    promotion = np.r_[random.random(YEAR) < 0.25, np.zeros(HORIZON)]
    price = np.r_[10 - 2 * promotion[:YEAR], np.full(HORIZON, 8)]
    low, _, high = band(model, sales + 60 * promotion, promotion, price).mean(1)
    assert low < 110 < 170 < high


@pytest.mark.parametrize("spell", [slice(200, 203), slice(0, 60)])
@pytest.mark.parametrize("most", [0, 3])
def test_one_spell_without_sales_at_the_coming_price_is_no_closure(model, sales, random, spell, most):
    price = np.r_[np.full(YEAR, 10), np.full(HORIZON, 12)]
    sales[spell], price[spell] = random.integers(most + 1, size=len(sales[spell])), 12
    sales[[120, 300]] = 0
    low, median, _ = band(model, sales, price).mean(1)
    assert low > 80
    assert median == pytest.approx(110, abs=5)


def test_a_closure_is_the_surer_the_more_often_it_was_seen(model, sales):
    highs = []
    for days in ([100, 250], range(10, YEAR, 45)):
        closed = np.isin(np.arange(len(sales)), [*days, YEAR + 5])
        _, median, high = band(model, sales * ~closed, closed)
        assert median[5] < 1
        highs.append(high[5])
    assert highs[0] > 10
    assert highs[1] == 0


def test_an_effect_goes_on_beyond_its_range_in_a_band_that_widens(model, random):
    price, widths, notes = random.uniform(9, 11, YEAR + HORIZON), {}, []
    for asked in (10, 8, 7, 15):
        price[YEAR:], truth = asked, 1e4 / asked**2
        low, median, high = band(
            model, 1e4 / price**2 + random.normal(0, 3, len(price)), price, notes=notes
        ).mean(1)
        assert low < truth < high
        assert abs(median - truth) < 0.4 * abs(truth - 100) + 3
        widths[asked] = high - low
    assert widths[10] < widths[8] < widths[7]
    assert sum("left the range" in note for note in notes) == 3


def test_a_promotion_that_never_ran_gives_the_plain_forecast_and_a_note(model, sales):
    notes = []
    np.testing.assert_array_equal(
        band(model, sales, np.arange(len(sales)) > 370, notes=notes), band(model, sales)
    )
    assert notes == ["covariate 0 never varied in the history, so its change has no effect: 1 series (0)"]


@pytest.mark.parametrize("labels", [["No", "Yes"], ["None", "Radio", "TV"]])
def test_a_new_label_is_named_and_its_band_holds_the_known_ones(model, sales, random, labels):
    codes, days, notes = random.integers(len(labels), size=YEAR), pd.date_range("2023", periods=YEAR + 2), []
    frame = pd.DataFrame({"day": days[:YEAR], "y": sales[:YEAR] + 60 * codes, "ad": np.take(labels, codes)})
    future = pd.DataFrame({"day": days[YEAR:], "ad": [labels[0], "Flyer"]})
    found = model.predict_df(frame, 2, future_df=future, notes=notes)
    assert found["0.9"][0] < 135
    assert found["0.1"][1] < 135 < 165 < found["0.9"][1]
    assert {
        "covariate 'ad' has the new label 'Flyer': 1 series (y)",
        "covariate 'ad' was used: 1 series (y)",
    } <= {*notes}


def medians(model, values, horizon, **options):
    return model.predict_df(values.rename("y"), horizon, **options).set_index("timestamp")["0.5"]


def test_each_holiday_has_its_own_effect(model, random):
    days = pd.date_range("2020", "2024-11-20")
    closed = days.strftime("%m-%d").isin(["12-25"]) | (
        (days.month == 11) & (days.day_of_week == 3) & days.day.isin(range(22, 29))
    )
    found = medians(model, pd.Series(random.normal(100, 4, len(days)) * ~closed, days), 42, holidays="us")
    np.testing.assert_allclose(found[["2024-11-28", "2024-12-25", "2025-01-01"]], [0, 0, 100], atol=5)


@pytest.mark.parametrize(
    ("freq", "marked"),
    [
        ("D", lambda days: days.day == 15),
        ("D", lambda days: days.is_month_end),
        ("B", lambda days: days.isin(pd.date_range("2020", "2030", freq="BMS"))),
        ("6h", lambda days: days.day == 1),
    ],
)
def test_a_day_of_the_month_needs_no_option(model, random, freq, marked):
    stamps = pd.date_range("2023", "2024-06-10", freq=freq)
    values = pd.Series(random.normal(100, 5, len(stamps)) + 200 * marked(stamps), stamps)
    found = medians(model, values[:"2024-04-20"], len(values["2024-04-21":]))
    np.testing.assert_allclose(found, 100 + 200 * marked(found.index), atol=25)


def test_series_without_a_monthly_pattern_get_the_forecast_of_their_values_alone(model, random):
    values = np.r_[
        random.poisson(0.1, (30, 500)),
        random.lognormal(0, 1, (30, 500)),
        random.normal(size=(30, 500)).cumsum(1),
    ]
    found = model.predict_df(pd.DataFrame(values.T, pd.date_range("2023", periods=500)).add_prefix("s"), 7)
    np.testing.assert_array_equal(found["0.5"], model.predict(values, 7)[:, 4].ravel())


@pytest.mark.parametrize(
    ("start", "end"),
    [("2024-03-01", "2024-03-30"), ("2024-03-01", "2024-04-01"), ("2024-02-01", "2024-10-26")],
)
@pytest.mark.parametrize("kind", ["office", "commuters", "sun"])
def test_people_follow_the_local_clock_and_the_sun_does_not(model, random, start, end, kind):
    stamps = pd.date_range(start, pd.Timestamp(end) + pd.Timedelta(days=5), freq="h", tz="Europe/Berlin")
    hour = (stamps.tz_convert("UTC") if kind == "sun" else stamps).hour.to_numpy()
    arc = 100 * np.sin((hour - 6) * np.pi / 12).clip(0)
    shape = {
        "office": 100.0 * ((hour >= 8) & (hour < 17)),
        "commuters": arc * (1 - (stamps.day_of_week > 4) / 2),
        "sun": arc,
    }[kind]
    values = pd.Series(shape + random.normal(10, 1, len(stamps)), stamps)
    found = medians(model, values[:-96], 96)
    assert found.index.equals(stamps[-96:])
    assert np.abs(found - values[-96:]).mean() < 3  # an hour's slip costs 6 to 8


def test_the_week_lasts_through_a_year_ahead(model, random):
    time = np.arange(4 * 365)
    values = (100 + 40 * np.sin(time * 2 * np.pi / 365.25)) * np.take([1, 1, 1, 1.1, 1.2, 1.4, 0.8], time % 7)
    values = values * (1 - 0.8 * (time % 365 > 356))
    median = model.predict([values[:-365] + random.normal(0, 3, 3 * 365)], 365)[0, 4]
    weekday = time[-365:] % 7
    assert median[weekday == 5].mean() / median[weekday == 6].mean() == pytest.approx(1.75, abs=0.15)


def test_awkward_windows_are_fitted_and_forecast(model):
    found = awkward.outcomes(3) + awkward.outcomes(4)
    assert found.keys() == {"windows", "adjusted", "with views"}
    some = [one for one in awkward.windows(5, 120) if np.isfinite(one.history).any()]
    given = [Covariates(*one.covariates) for one in some]
    assert np.isfinite(
        model.predict([one.history for one in some], len(some[0].steps), covariates=given)
    ).all()
