"""Several origins a window, and the negated history, share work and must not share anything else."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kairos import KairosConfig
from kairos.model.network import LaterOrigins
from kairos.seasonal.anchors import find_anchors
from kairos.seasonal.periods import calendar_marks, find_periods
from kairos.summary.features import summarise
from kairos.training.origins import origins_that_fit, spread_origins
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from tests.kairos.tiny import ends_of, left_padded, tiny_model, wave

OURS = {"seasonal_anchors": True, "summary": True}


def histories():
    gappy = wave(900, 1)
    gappy[[*range(300, 420), *range(850, 880)]] = np.nan
    return left_padded([gappy, wave(1200, 2), wave(330, 3)])


def test_the_measures_at_an_origin_are_those_of_the_history_cut_there():
    series, ends = histories(), torch.tensor([[900, 1155, 1200], [900, 901, 1199], [900, 1000, 1100]])
    values, observed = series.nan_to_num(), ~series.isnan()
    periods = find_periods(values[:, :900], observed[:, :900], 2048, calendar_marks())
    together = [*find_anchors(values, observed, periods, ends, 3, 48), *summarise(series, ends)]
    for number, end in enumerate(ends.flatten().tolist()):
        row = slice(number // 3, number // 3 + 1)
        cut, own = series[row, :end], type(periods)(*(x[row] for x in periods))
        univariate = [
            *find_anchors(cut.nan_to_num(), ~cut.isnan(), own, ends_of(cut), 3, 48),
            *summarise(cut, ends_of(cut)),
        ]
        for one, of_all in zip(univariate, together, strict=True):
            torch.testing.assert_close(of_all[number], one[0], atol=1e-4, rtol=1e-4, equal_nan=True)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("coarse", [{}, {"strides": (1, 8), "coarse_anchors": True, "context": 512}])
def test_no_origin_sees_what_follows_it_and_the_first_is_an_ordinary_forecast(static, coarse):
    model, (history, after) = tiny_model(**OURS | coarse), histories().split([1000, 200], 1)
    offsets = torch.tensor([[0, 72, 200]] * 3)

    def forecast(values):
        return model(history, 128, static, later=LaterOrigins(values, offsets)).quantiles.unflatten(0, (3, 3))

    changed = after.clone()
    changed[:, 72:] += 5
    before, then = forecast(after), forecast(changed)
    assert torch.equal(before[:, :2], then[:, :2])
    assert (before[:, 2] - then[:, 2]).abs().mean() > 1
    torch.testing.assert_close(before[:, 0], model(history, 128, static).quantiles, atol=1e-4, rtol=1e-4)


def test_each_target_follows_its_origin_and_short_histories_keep_three_quarters():
    time = torch.arange(448.0).repeat(3, 1)
    time[1, :360] = torch.nan
    history, later, targets = spread_origins(
        time[:, :400], time[:, 400:], 5, torch.tensor([2]), KairosConfig()
    )
    assert history[:, -1].tolist() == [299, 389, 399]
    assert targets[:, 0].view(3, 5).tolist() == [
        [300, 325, 350, 375, 400],
        [390, 392, 395, 397, 400],
        [400] * 5,
    ]
    assert torch.equal(targets[:, 0], (history[:, -1:] + 1 + later.offsets).flatten())
    assert torch.equal(later.values[0], torch.arange(300.0, 400))
    assert (targets.diff() == 1).all()


def test_origins_stay_half_a_horizon_apart():
    assert [origins_that_fit(context, 48, 8) for context in (3, 95, 96, 192, 4224)] == [1, 1, 2, 3, 8]


@pytest.mark.parametrize("changes", [{}, OURS])
def test_a_flip_gives_the_forecast_of_the_negated_history(changes):
    model, history = tiny_model(**changes), histories()
    both, negated = model(history, 100, flip=True), model(-history, 100)
    for found, expected in zip(
        [both.quantiles, *(both.tail_forecast or ())],
        [negated.quantiles, *(negated.tail_forecast or ())],
        strict=True,
    ):
        torch.testing.assert_close(found[3:], expected, atol=1e-4, rtol=1e-4)


def test_training_on_many_origins_learns_a_wave():
    windows = np.stack([np.sin(np.arange(560) / (2 + row / 3)) for row in range(16)]).astype(np.float32)
    batch = SimpleNamespace(history=windows[:, :512], target=windows[:, 512:], sources={}, covariates={})
    settings = TrainSettings(steps=20, batch_size=16, learning_rate=3e-3, origins=4)
    trainer = Trainer(tiny_model(**OURS), settings)
    before = trainer.validate([batch])
    for number in range(settings.steps):
        trainer.step(number, batch)
    assert trainer.validate([batch]) < 0.6 * before


@pytest.mark.parametrize("points", [3, 31, 32, 70])
def test_histories_of_few_coarse_means_train_with_origins(points):
    windows = np.array([wave(points + 4, seed) for seed in range(3)], np.float32)
    batch = SimpleNamespace(
        history=windows[:, :points], target=windows[:, points:], sources={}, covariates={}
    )
    model = tiny_model(**OURS, strides=(1, 8), coarse_anchors=True)
    assert Trainer(model, TrainSettings(batch_size=3, origins=8)).step(0, batch).loss > 0
