import numpy as np
import pytest
import torch
from scipy import stats

from kairos import QUANTILES, Forecaster
from kairos.forecasting.distribution import HIGH_TAIL, LEVELS, LOW_TAIL, moments, with_tails
from kairos.model.scaling import Scale
from kairos.summary.features import LAGS, PAIRS, WINDOWS, summarise
from kairos.summary.losses import tail_loss
from kairos.summary.tails import TailForecast, _mean_offset
from tests.kairos.tiny import ends_of, left_padded, tiny_model, wave


def test_a_batch_equals_the_definitions_series_by_series():
    gappy = wave(3000, 1)
    gappy[::5] = np.nan
    histories = [gappy, wave(70, 2), wave(1)]
    summary = summarise(batch := left_padded(histories), ends_of(batch))
    for row, history in enumerate(histories):
        x = np.r_[history[::-1], np.full(20_000, np.nan)]
        for index, lag in enumerate(LAGS):
            changes = np.array([x[t] - x[t + lag] for t in np.arange(PAIRS) * max(lag // 8, 1)])
            changes = changes[~np.isnan(changes)]
            size, steadiness = (
                (np.abs(changes).mean(), changes.sum() / np.abs(changes).sum()) if len(changes) else (0, 0)
            )
            found = [summary.size[row, index], summary.steadiness[row, index]]
            np.testing.assert_allclose(found, [size, steadiness], atol=1e-3)
        for index, (points, step) in enumerate(WINDOWS):
            window = x[: points * step : step]
            expected = np.nanquantile(window, LEVELS, method="weibull")
            np.testing.assert_allclose(summary.quantiles[row, index], expected, atol=1e-4)
            assert summary.means[row, index] == pytest.approx(np.nanmean(window), abs=1e-4)


def test_outputs_and_embeddings_ignore_neighbours_horizon_level_and_scale():
    forecaster = Forecaster(tiny_model(summary=True, seasonal_anchors=True))
    histories, options = [wave(100), wave(2000, 1), 5 * wave(100) + 3], {"quantiles": LEVELS, "mean": True}
    univariate, together = (
        forecaster.predict(histories[:1], 9, **options),
        forecaster.predict(histories, 99, **options),
    )
    np.testing.assert_allclose(
        [together[0, :, :9], (together[2, :, :9] - 3) / 5], univariate[[0, 0]], atol=1e-3
    )
    assert (np.diff(together[:, :-1], axis=1) >= 0).all()
    embeddings = forecaster.embed(histories)
    assert embeddings.shape == (3, forecaster.model.embedding_size)
    np.testing.assert_allclose(embeddings[[0, 2]], forecaster.embed(histories[:1])[[0, 0]], atol=1e-3)


def test_the_loss_beyond_the_deciles_trains_the_tails_alone():
    model, history = tiny_model(summary=True), left_padded([wave(300), wave(40), np.ones(9)])
    scale = Scale.of(history)
    output = model(scale.standardise(history), 70)
    tail_loss(output.quantiles, output.tail_forecast, torch.randn(3, 70), scale).sum().backward()
    trained = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert set(trained) == {f"tails.{name}" for name, _ in model.tails.named_parameters()}
    assert all(gradient.isfinite().all() and gradient.any() for gradient in trained.values())


def test_that_loss_is_least_at_the_true_tails_and_dependence():
    random, step = np.random.default_rng(0), stats.gamma(3)
    normal = 0.3**0.5 * random.normal(size=(3000, 1)) + 0.7**0.5 * random.normal(size=(3000, 12))
    target, scale = torch.tensor(step.ppf(stats.norm.cdf(normal))), Scale(*torch.eye(2)[1, :, None, None])
    deciles = torch.tensor(step.ppf(QUANTILES)).float()[None, :, None].expand(-1, -1, 12)
    free = torch.zeros(7, requires_grad=True)
    optimiser = torch.optim.Rprop([free], 0.1)
    for _ in range(30):
        every = free[None, :, None].expand(-1, -1, 12)
        tail_forecast = TailForecast(every[:, :6].exp(), torch.zeros(1, 12), every[:, 6].sigmoid())
        optimiser.zero_grad()
        tail_loss(deciles, tail_forecast, target, scale).sum().backward()
        optimiser.step()
    quantiles = with_tails(deciles, tail_forecast.tails).detach()
    np.testing.assert_allclose(
        step.cdf(quantiles[0, [0, 1, 2, -3, -2, -1], 0]), LOW_TAIL + HIGH_TAIL, atol=0.005
    )
    assert tail_forecast.dependence.mean().item() == pytest.approx(0.3, abs=0.07)


def test_the_mean_of_rare_spikes_is_the_historys_where_the_forecast_is_like_it():
    spikes = torch.tensor(20.0 * (np.random.default_rng(0).random((200, 3000)) < 0.012)).float()
    spikes += torch.rand(200, 3000, generator=torch.manual_seed(0))
    true = torch.tensor(LEVELS).where(torch.tensor(LEVELS) < 0.99, 20.2)[None, :, None].expand(200, -1, -1)

    def mean_of(quantiles):
        mean_offset = _mean_offset(quantiles, torch.ones(200, 1, 48), summarise(spikes, ends_of(spikes)))[
            :, 0
        ]
        return moments(quantiles, mean_offset)[0].mean().item()

    assert moments(true)[0].mean() > 1.3 * spikes.mean()
    assert mean_of(true) == pytest.approx(spikes.mean().item(), rel=0.07)
    assert mean_of(true + 50) == pytest.approx(moments(true + 50)[0].mean().item())
