from itertools import repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import synth
from kairos import Covariates, Forecaster, KairosConfig, UserError
from kairos.regression.views import find_views
from kairos.training.loop import train
from kairos.training.metrics_log import read_metrics
from kairos.training.origins import origins_that_fit
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from tests.kairos.tiny import tiny_model, wave

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # of earlier tests' files
HORIZON = 20


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster(tiny_model(covariates=True, context=256))


def cases(count, length=400, horizon=HORIZON, seed=0, **ranges):
    """(history, covariates, target) from generated groups."""
    found = []
    for group in synth.generate_groups(count, length, seed, ranges=ranges):
        values, origin = group.values.astype(float), group.values.shape[1] - horizon
        if origin > 0 and np.isfinite(values[0, :origin]).any():
            others = values[1:].copy()
            others[np.array(group.roles[1:]) != "known", origin:] = np.nan
            found.append((values[0, :origin], Covariates(others, group.categorical[1:]), values[0, origin:]))
    return found


def predict(forecaster, some, horizon=HORIZON, **options):
    return forecaster.predict(
        [case[0] for case in some], horizon, covariates=[case[1] for case in some], **options
    )


def assert_close(found, expected, some):
    for one, other, (history, *_) in zip(found, expected, some, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-3 * np.nanstd(history) + 1e-9)


def test_order_units_signs_and_category_codes_change_nothing(forecaster):
    random, some, changed = np.random.default_rng(0), cases(30), []
    for history, covariates, _ in some:
        count = len(covariates.values)
        units = random.choice([-1e20, -3, 1e-12, 7], (count, 1))
        values = (covariates.values + random.normal(size=(count, 1)) * 100) * units
        order = random.permutation(count)
        changed.append((history, Covariates(values[order], covariates.categorical[order])))
    forecasts, univariate = predict(forecaster, some), forecaster.predict([case[0] for case in some], HORIZON)
    assert (np.abs(forecasts - univariate).max((1, 2)) > 0.01).sum() > 15
    assert_close(predict(forecaster, changed), forecasts, some)


def test_a_forecast_ignores_its_neighbours_and_follows_the_targets_units_and_sign(forecaster):
    some = [*cases(16), (wave(50), None), (np.ones(30), Covariates(wave(50)[None]))]
    together = predict(forecaster, some, clamp=False)
    assert_close([predict(forecaster, [case], clamp=False)[0] for case in some], together, some)
    mirrored = predict(
        forecaster, [(-1e6 * history - 5e6, covariates) for history, covariates, *_ in some[:-2]]
    )
    assert_close((mirrored[:, ::-1] + 5e6) / -1e6, together[:-2], some[:-2])
    assert (together[-1] == 1).all()


@pytest.mark.parametrize("flip", [False, True])
def test_effects_reach_past_one_round_and_the_clamp_holds(forecaster, flip):
    random = np.random.default_rng(1)
    driver = random.uniform(-2, 2, 900)
    history = 10 + driver[:600] + 0.1 * random.normal(size=600)
    driver[700:710] = -4
    some = [(history - history.min(), Covariates(driver[None]))]
    (forecast,) = predict(forecaster, some, 300, flip=flip)
    assert forecaster.model.config.reach < 150
    assert np.corrcoef(forecast[4, 150:], driver[750:])[0, 1] > 0.7
    assert (np.diff(forecast, axis=0) >= 0).all()
    assert predict(forecaster, some, 300, flip=flip, clamp=False).min() < forecast.min() == 0


def test_covariates_that_say_nothing_leave_the_forecast_exactly_as_it_was(forecaster):
    rows = np.array([np.ones(120), np.full(120, np.nan), np.r_[np.zeros(100), np.arange(20)]])
    given = [Covariates(rows), Covariates(rows, [True] * 3), Covariates(rows[:0]), None]
    np.testing.assert_array_equal(
        forecaster.predict([wave(100)] * 4, HORIZON, covariates=given),
        forecaster.predict([wave(100)] * 4, HORIZON),
    )


def test_hostile_values_give_finite_forecasts_and_inputs_are_left_alone(forecaster):
    random = np.random.default_rng(2)
    for points in [1, 2, 5, 9, 10, 13, 20, 40, 300] * 12:
        length = points + HORIZON
        makers = [
            lambda n: random.normal(size=n),
            lambda n: random.integers(2, size=n).astype(float),
            lambda n: (random.random(n) < 0.1) * 1e30,
            lambda n: np.arange(n) % random.integers(1, 400) * 1.0,
        ]
        rows = np.array([makers[kind](length) for kind in random.integers(4, size=random.integers(1, 5))])
        history = rows[0, :points] * random.choice([0, 1, -5]) + makers[random.integers(4)](
            points
        ) * random.integers(2)
        for array in (rows, history[:-1]):
            array[random.random(array.shape) < random.choice([0, 0, 0.1, 0.9])] = random.choice(
                [np.nan, np.inf]
            )
        rows.flags.writeable = history.flags.writeable = False
        forecast = predict(forecaster, [(history, Covariates(rows, random.random(len(rows)) < 0.3))])
        assert np.isfinite(forecast).all()


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ([], "1 histories came with 0 entries"),
        ([np.zeros((1, 30))], "must be a kairos.Covariates"),
        ([Covariates(np.zeros((1, 10)))], "10 points of history and 20 of the horizon"),
        ([Covariates(np.full((1, 30), "rain"))], "give categories as codes"),
        ([Covariates(np.zeros((2, 30)), [True])], "needs 2 flags"),
    ],
)
def test_covariates_that_do_not_fit_are_refused(forecaster, covariates, message):
    with pytest.raises(UserError, match=message):
        forecaster.predict([wave(10)], HORIZON, covariates=covariates)


def test_only_nano_takes_covariates_and_a_saved_one_still_does(forecaster, tmp_path):
    presets = ("nano", "mini", "small", "base")
    assert [name for name in presets if KairosConfig.preset(name).covariates] == ["nano"]
    old, some = Forecaster(tiny_model()), cases(4)
    with pytest.raises(UserError, match="not trained to use covariates"):
        predict(old, some)
    forecaster.save(tmp_path / "new")
    np.testing.assert_array_equal(predict(Forecaster.load(tmp_path / "new"), some), predict(forecaster, some))


def batch_of(some, context=None):
    context = context or max(len(history) for history, *_ in some)

    def padded(array, points):
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(context - points, 0)], constant_values=np.nan)

    return SimpleNamespace(
        sources={},
        history=np.array([padded(history, len(history)) for history, *_ in some], np.float32),
        target=np.array([target for *_, target in some], np.float32),
        names={},
        covariates={
            row: (padded(c.values, len(h)), c.categorical) for row, (h, c, _) in enumerate(some) if row % 4
        },
    )


def test_training_teaches_the_blend_to_trust_a_true_cause():
    strong = {"periods": 1, "causes": 1, "kinds": "driver", "effect": 30, "past_probability": 0}
    model, unseen = tiny_model(covariates=True), batch_of(cases(16, 150, seed=1, **strong))
    settings = TrainSettings(steps=20, batch_size=8, learning_rate=0.02, optimizer="muon", decay_share=0.1)
    trainer, before = Trainer(model, settings), {name: x.clone() for name, x in model.state_dict().items()}
    loss = trainer.validate([unseen])
    for step in range(settings.steps):
        trainer.step(step, batch_of(cases(8, 150, seed=2 + step, **strong)))
    model.load_state_dict({n: x for n, x in before.items() if not n.startswith("blending")}, strict=False)
    assert trainer.validate([unseen]) < 0.98 * loss


def test_micro_batches_give_the_same_gradients():
    gradients, batch = [], batch_of(cases(9))
    for size in (9, 2):
        model = tiny_model(covariates=True)
        trainer = Trainer(model, TrainSettings(batch_size=9, micro_batch_size=size, optimizer="muon"))
        trainer.step(0, batch)
        gradients.append({name: parameter.grad for name, parameter in model.blending.named_parameters()})
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-2)
    assert all(gradient.any() for gradient in gradients[0].values())


def test_with_many_origins_the_blend_is_still_trained_at_the_historys_end():
    gradients, batch = [], batch_of(cases(9))
    longer = batch_of(cases(9), batch.history.shape[1] * 4 // 3)  # as the encoder then reads three quarters
    assert origins_that_fit(longer.history.shape[1], longer.target.shape[1], 3) > 1
    for windows, origins, size in ((batch, 1, 9), (longer, 3, 9), (longer, 3, 2)):
        model = tiny_model(covariates=True, seasonal_anchors=True, summary=True)
        settings = TrainSettings(batch_size=9, micro_batch_size=size, origins=origins, clip_norm=1e9)
        Trainer(model, settings).step(0, windows)
        gradients.append({name: parameter.grad for name, parameter in model.blending.named_parameters()})
    assert all(gradient.any() for gradient in gradients[0].values())
    for others in gradients[1:]:
        torch.testing.assert_close(others, gradients[0], atol=1e-5, rtol=1e-2)


def test_twin_past_covariates_with_huge_opposite_effects_do_not_blow_up_the_band(forecaster, monkeypatch):
    random = np.random.default_rng(0)
    driver = random.normal(size=403)
    target, past = driver[:-3] + 0.1 * random.normal(size=400), np.r_[driver[3:], [np.nan] * 24]

    def as_twins(*arguments):
        views = find_views(*arguments)
        assert views.unknown.any()
        return views._replace(unknown=1000 * views.unknown)

    monkeypatch.setattr("kairos.regression.views.find_views", as_twins)
    univariate, beside = (
        forecaster.predict([target], 24, covariates=[x])[0] for x in (None, Covariates([past]))
    )
    assert (beside[-1] - beside[0]).mean() < 2 * (univariate[-1] - univariate[0]).mean()


def fail_to_fit(monkeypatch, when):
    def failing(history, *arguments):
        if when(history):
            raise np.linalg.LinAlgError("singular")
        return find_views(history, *arguments)

    monkeypatch.setattr("kairos.regression.views.find_views", failing)


def driven(points):
    driver = np.random.default_rng(points).normal(size=points + HORIZON)
    return driver[:points] + 0.1 * wave(points), Covariates(driver[None], np.zeros(1, bool)), driver[points:]


def test_a_series_whose_covariates_cannot_be_fitted_is_named_and_forecast_without(forecaster, monkeypatch):
    some, notes = [driven(100), driven(101)], []
    expected = predict(forecaster, [some[0], (some[1][0], None)])
    fail_to_fit(monkeypatch, lambda history: len(history) == 101)
    found = predict(forecaster, some, notes=notes, ids=["a", "b"])
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)  # its views were padded to another length
    assert "the covariates could not be fitted, and were left out: 1 series (b)" in notes
    with pytest.warns(UserWarning, match="could not be fitted.*history 1"):
        predict(forecaster, some)


def test_a_run_names_such_windows_and_ends_only_after_many_in_a_row(tmp_path, monkeypatch):
    batch, events = batch_of([driven(points) for points in range(60, 68)]), []
    batch.names, batch.sources = {3: "shop 3"}, {"tier_1": 8}
    settings = TrainSettings(steps=12, batch_size=8, log_every=3)

    def run(name):
        train(
            tiny_model(covariates=True),
            settings,
            str(tmp_path / name),
            lambda _: repeat(batch),
            report=events.append,
        )

    fail_to_fit(monkeypatch, lambda history: len(history) == 63)
    run("one")
    assert [row["unfitted_windows"] for row in read_metrics(str(tmp_path / "one"))] == [3] * 4
    assert "3 more windows could not be fitted: shop 3 (LinAlgError: singular)" in events[0]
    fail_to_fit(monkeypatch, lambda history: True)
    with pytest.raises(UserError, match="54 windows in a row could not be fitted, up to step 9"):
        run("all")
