import numpy as np
import pytest
import torch
from pydantic import ValidationError

from kairos import KairosConfig, KairosModel
from kairos.model.loss import ROW_LIMIT, pinball_loss, step_weights, weigh_by_sharpness, window_loss
from kairos.model.scaling import Scale
from tests.kairos import reference
from tests.kairos.tiny import left_padded, tiny_model, wave

VARIANTS = {
    "full": {},
    "base's sizes": {"patch_sizes": (32, 64, 128, 256), "top_k": 4},
    "fixed patches": {"patch_sizes": (32,), "null_experts": 0, "top_k": 1},
    "no null experts": {"null_experts": 0, "top_k": 2},
    "sequence routing": {"routing": "sequence"},
    "standard RoPE": {"modulate_frequencies": False, "calibrate_positions": False},
    "frequencies only": {"calibrate_positions": False},
    "positions only": {"modulate_frequencies": False},
    "single patch": {"forecast_tokens": 1},
    "many forecast tokens": {"forecast_tokens": 5, "forecast_patch": 16},
    "seasonal anchors": {"seasonal_anchors": True},
    "resolutions": {"strides": (1, 4, 12), "span": 128, "context": 512},
    "coarse anchors": {"strides": (1, 8), "context": 640, "seasonal_anchors": True, "coarse_anchors": True},
}


def histories():
    gappy = wave(900, 3)
    gappy[200:520] = gappy[-40:] = gappy[::7] = np.nan
    return [wave(2048, 1), wave(129, 2), gappy, wave(5, 4)]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_batch_equals_the_literal_reference_series_by_series(variant, static):
    model = tiny_model(**VARIANTS[variant])
    quantiles = model(left_padded(histories()), static=static).quantiles.detach()
    for found, history in zip(quantiles, histories(), strict=True):
        np.testing.assert_allclose(found, reference.forward(model, history), atol=5e-4)


def test_packed_and_static_passes_have_the_same_gradients():
    gradients = []
    for static in (False, True):
        model = tiny_model()
        model(left_padded(histories()), static=static).quantiles.square().mean().backward()
        gradients.append({name: parameter.grad for name, parameter in model.named_parameters()})
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    assert all(gradient.any() for gradient in gradients[0].values())


@pytest.mark.parametrize(("preset", "millions"), [("mini", 9.95), ("small", 23.0), ("base", 53.41)])
def test_presets_have_the_published_size(preset, millions):
    with torch.device("meta"):
        model = KairosModel(KairosConfig.preset(preset))
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.05)


def routed(*shares):
    model = tiny_model()
    model.tokenizer.router.score.weight.data.zero_()
    model.tokenizer.router.bias.copy_(torch.tensor(shares).log())
    return model


def test_worked_example_patches_32_and_128_and_a_null_expert_give_four_tokens():
    tokenizer = routed(0.3, 0.05, 0.2, 0.4, 0.05).tokenizer
    values, observed = torch.randn(1, 128), torch.ones(1, 128, dtype=torch.bool)
    tokens, layout = tokenizer(values, observed, tokenizer.route(values, observed).weights, False)
    fine = tokenizer.experts[0](torch.cat([values.view(4, 32), torch.ones(4, 32)], 1))
    coarse = tokenizer.experts[2](torch.cat([values, torch.ones(1, 128)], 1))
    torch.testing.assert_close(tokens, 0.6 * fine + 0.4 * coarse)
    assert layout.positions.tolist() == [-4, -3, -2, -1]


def test_coarse_routing_shortens_the_sequence_and_skips_the_other_experts():
    model, rows = routed(0.01, 0.01, 0.3, 0.3, 0.3), []
    for expert in model.tokenizer.experts:
        expert.output.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    encoding = model.encode([torch.randn(1, 2048)])
    assert rows == [0, 0, 16]
    assert encoding.layout.positions.tolist() == list(range(-64, 0, 4))


def test_balancing_moves_the_bias_by_rate_times_the_shortfall_and_reaches_the_targets():
    model, batch = tiny_model(balance_rate=1.0), torch.randn(8, 1024)
    router, targets = model.tokenizer.router, torch.tensor([0.55, 0.10, 0.05, 0.15, 0.15])
    before, load = router.bias.clone(), model(batch).load
    assert torch.equal(router.bias, before)
    router.balance(load)
    torch.testing.assert_close(router.bias - before, targets - load / 64)
    for _ in range(200):
        router.balance(model.tokenizer.route(*model.segments([batch])).load)
    torch.testing.assert_close(model(batch).load / 64, targets, atol=2e-3, rtol=0)


def test_a_frequency_that_has_run_away_leaves_forecasts_and_gradients_finite():
    model = tiny_model()
    with torch.no_grad():
        model.drope.biases[-1][..., -1] = 200  # e^200 overflows
    quantiles = model(left_padded([wave(500)]), 64).quantiles
    quantiles.mean().backward()
    assert quantiles.isfinite().all()
    assert max(parameter.grad.abs().max() for parameter in model.drope.parameters()) < 100


def test_fresh_drope_is_close_to_standard_rope():
    torch.manual_seed(0)
    frequencies = KairosModel(KairosConfig.preset("mini")).drope(torch.rand(2, 128)).detach()
    np.testing.assert_allclose(frequencies[3, 1], 10_000 ** (-np.arange(32) / 32), rtol=0.15)


def test_loss_equals_the_literal_formula_and_no_step_weighs_nothing():
    random = np.random.default_rng(0)
    quantiles, target = random.normal(size=(3, 9, 128)), random.normal(size=(3, 128))
    target[1, 50:] = np.nan
    found = pinball_loss(torch.tensor(quantiles).float(), torch.tensor(target).float())
    np.testing.assert_allclose(found, list(map(reference.pinball, quantiles, target)), rtol=1e-5)
    assert step_weights(128).min() > 0
    error = target[:, None] - quantiles
    levels = np.linspace(0.1, 0.9, 9)[:, None]
    plain = np.nansum(np.maximum(levels * error, (levels - 1) * error), (1, 2)) / (9 * 128)
    found = pinball_loss(torch.tensor(quantiles).float(), torch.tensor(target).float(), equal_steps=True)
    np.testing.assert_allclose(found, plain, rtol=1e-5)


def test_a_window_with_a_narrow_band_weighs_more_and_gains_nothing_by_widening_it():
    history, target = torch.randn(2, 64), torch.randn(2, 8)
    target[:, 6:] = torch.nan
    quantiles = torch.linspace(0, 1, 9)[:, None] * torch.tensor([0.22, 0.97])[:, None, None].repeat(1, 1, 8)
    quantiles[:, -1, 6:] = 50
    quantiles.requires_grad_()
    plain = window_loss(quantiles, target, Scale.of(history))
    weighted = weigh_by_sharpness(plain, quantiles, target, 0.5)
    torch.testing.assert_close(weighted / plain, torch.tensor([2.0, 1.0]))
    gradients = [torch.autograd.grad(loss[0], quantiles, retain_graph=True)[0] for loss in (plain, weighted)]
    torch.testing.assert_close(gradients[1], 2 * gradients[0])


def test_a_wild_window_has_a_bounded_loss_and_gradient():
    history = torch.zeros(5, 64, dtype=torch.float64)
    target = torch.zeros(5, 16, dtype=torch.float64)
    history[1:, 3], target[:2, 0], target[2], target[3, 1] = 1e-3, 1e5, torch.nan, torch.inf
    history[4, 5] = torch.inf
    quantiles = torch.zeros(5, 9, 16, requires_grad=True)
    loss = window_loss(quantiles, target, Scale.of(history))
    loss.sum().backward()
    assert loss[0] == loss[2] == 0
    assert loss.max() <= ROW_LIMIT * 1.001
    assert quantiles.grad.abs().sum((1, 2)).max() < 1


@pytest.mark.parametrize(
    "changes",
    [
        {"patch_sizes": (32, 48)},
        {"top_k": 2},
        {"context": 100},
        {"target_loads": (1, 1)},
        {"strides": (1, 8, 12)},
        {"strides": (2, 8)},
    ],
)
def test_an_impossible_shape_is_refused(changes):
    with pytest.raises(ValidationError, match=next(iter(changes))):
        KairosConfig(**changes)
