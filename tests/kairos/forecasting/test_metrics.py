import math

import numpy as np
import pytest

from corpus.errors import UserError
from kairos.forecasting.metrics import LEVELS, Errors, geometric_mean, seasonal_scale


def metrics_of(forecasts, targets, scales):
    errors = Errors()
    errors.add(forecasts, targets, scales)
    return errors.metrics()


def random_case(seed):
    rng = np.random.default_rng(seed)
    forecasts = np.sort(rng.normal(1, 2, (6, 9, 5)), axis=1)
    targets = rng.normal(1, 5, (6, 5)).round()
    targets[rng.random(targets.shape) < 0.2] = np.nan
    return forecasts, targets, np.array([1.0, 0.5, 0.0, np.nan, 3.0, 2.0])


def literal_metrics(forecasts, targets, scales):
    points = [
        (y, forecasts[i, :, k], scales[i]) for (i, k), y in np.ndenumerate(targets) if not math.isnan(y)
    ]

    def interval(y, q):
        lower = q[1] + (q[1] - q[0]) / math.log(0.2 / 0.1) * math.log(0.025 / 0.2)
        upper = q[7] + (q[8] - q[7]) / math.log(0.2 / 0.1) * math.log(0.2 / 0.025)
        return upper - lower + 40 * (lower - y) * (y < lower) + 40 * (y - upper) * (y > upper)

    total = sum(abs(y) for y, _, _ in points)
    mse = np.mean([(y - q[4]) ** 2 for y, q, _ in points])
    losses = [
        sum(max(a * (y - q[j]), (a - 1) * (y - q[j])) for y, q, _ in points) for j, a in enumerate(LEVELS)
    ]
    return {
        "MSE": mse,
        "MAE": np.mean([abs(y - q[4]) for y, q, _ in points]),
        "MASE": np.mean([abs(y - q[4]) / s for y, q, s in points if s > 0]),
        "MAPE": np.mean([abs(y - q[4]) / abs(y) for y, q, _ in points if y]),
        "sMAPE": np.mean([2 * abs(y - q[4]) / (abs(y) + abs(q[4])) for y, q, _ in points]),
        "MSIS": np.mean([interval(y, q) / s for y, q, s in points if s > 0]),
        "RMSE": math.sqrt(mse),
        "NRMSE": math.sqrt(mse) / (total / len(points)),
        "ND": sum(abs(y - q[4]) for y, q, _ in points) / total,
        "CRPS": np.mean([2 * loss / total for loss in losses]),
        "coverage": np.mean([q[0] <= y <= q[8] for y, q, _ in points]),
    }


@pytest.mark.parametrize("seed", range(5))
def test_metrics_with_gaps_zeros_and_useless_scales_match_a_literal_reference(seed):
    expected, found = literal_metrics(*random_case(seed)), metrics_of(*random_case(seed))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_metrics_do_not_depend_on_how_windows_are_batched():
    case, errors = random_case(0), Errors()
    for rows in (slice(0, 1), slice(1, 6)):
        errors.add(*(array[rows] for array in case))
    assert errors.metrics() == pytest.approx(metrics_of(*case))


def test_a_forecast_that_is_not_finite_is_refused_rather_than_left_out():
    with pytest.raises(UserError, match="not finite"):
        metrics_of(np.full((1, 9, 2), np.nan), np.ones((1, 2)), np.ones(1))


@pytest.mark.parametrize(
    ("history", "season", "scale"),
    [([1, 2, 4, 8], 2, 4.5), ([1, 2, 4], 3, 1.5), ([1, np.nan, 4, 8, 6], 2, 2.5), ([5], 1, np.nan)],
)
def test_scale_uses_observed_seasonal_pairs_or_steps_when_the_history_is_short(history, season, scale):
    assert seasonal_scale(np.array(history), season) == pytest.approx(scale, nan_ok=True)


def test_geometric_mean_treats_halving_and_doubling_alike():
    assert geometric_mean([0.5, 2.0]) == pytest.approx(1)
