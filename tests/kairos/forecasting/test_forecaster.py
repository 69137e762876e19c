import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kairos import Forecaster, UserError
from tests.kairos.tiny import tiny_model, wave


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster(tiny_model())


@pytest.mark.parametrize("level", [0, 0.1, 7, 1e6, -3])
def test_a_constant_forecasts_its_level(forecaster, level):
    assert (forecaster.predict([np.full(300, level)], 200) == level).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e20, 0), (1e-20, 0), (1e300, 0), (1, 1e9)])
def test_a_forecast_follows_scale_and_offset(forecaster, scale, offset):
    sine = np.sin(np.arange(500) / 5)
    plain, moved = forecaster.predict([sine, sine * scale + offset], 150, clamp=False)
    np.testing.assert_allclose((moved - offset) / scale, plain, atol=1e-4)


@pytest.mark.parametrize("rollout", ["paths", "median", "extend"])
@pytest.mark.parametrize("horizon", [1, 128, 129, 720])
def test_any_history_gives_finite_quantiles_that_never_cross(horizon, rollout):
    histories = [wave(length) for length in (1, 2, 14, 127, 129, 5000)]
    forecasts = Forecaster(tiny_model(), rollout=rollout).predict(histories, horizon)
    assert forecasts.shape == (6, 9, horizon)
    assert np.isfinite(forecasts).all()
    assert (np.diff(forecasts, axis=1) >= 0).all()


def test_empty_histories_are_named_and_leave_their_neighbours_unchanged(forecaster):
    with pytest.warns(UserWarning, match="history 0, 2"):
        forecasts = forecaster.predict([[], wave(50), [np.nan, np.inf]], 5)
    assert np.isnan(forecasts[[0, 2]]).all()
    np.testing.assert_array_equal(forecasts[1], forecaster.predict([wave(50)], 5)[0])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 2500), min_size=1, max_size=4), st.integers(0, 400), st.integers(1, 300))
def test_neighbours_padding_and_earlier_calls_change_nothing(forecaster, lengths, padding, horizon):
    histories = [wave(length, length) for length in lengths]
    univariate = forecaster.predict(histories[:1], horizon)[0]
    histories[0] = np.r_[np.full(padding, np.nan), histories[0]]
    np.testing.assert_allclose(forecaster.predict(histories[::-1], horizon)[-1], univariate, atol=1e-4)


def test_masked_cells_and_inf_are_missing_and_inputs_stay_as_they_were(forecaster):
    hidden = np.arange(200) % 9 == 0
    inputs = [np.where(hidden, filler, wave(200)) for filler in (np.nan, np.inf, 1e9)]
    copies = [values.copy() for values in inputs]
    forecasts = forecaster.predict([*inputs[:2], np.ma.array(inputs[2], mask=hidden)], 10)
    np.testing.assert_allclose(forecasts[1:], forecasts[[0, 0]], atol=1e-5)
    np.testing.assert_array_equal(inputs, copies)


def test_flip_is_the_mean_with_the_mirrored_forecast_and_clamp_follows_the_history(forecaster):
    history = np.abs(wave(300))
    up, down = forecaster.predict([history, -history], 64, flip=False, clamp=False)
    flipped = forecaster.predict([history], 64, clamp=False)[0]
    np.testing.assert_allclose(flipped, (up - down[::-1]) / 2, atol=1e-5)
    spiky = np.eye(300)[7]
    free = forecaster.predict([spiky], 64, clamp=False)
    assert free.min() < 0
    np.testing.assert_array_equal(forecaster.predict([spiky], 64), np.maximum(free, 0))


def test_worked_example_horizon_192_is_two_rounds_with_the_median_appended():
    forecaster, history = Forecaster(tiny_model(), rollout="median"), wave(300)
    first = forecaster.predict([history], 128)[0]
    second = forecaster.predict([np.r_[history, first[4]]], 64)[0]
    np.testing.assert_allclose(forecaster.predict([history], 192)[0], np.c_[first, second], atol=1e-5)


@pytest.mark.parametrize("intervention", ["uniform-routing", "shuffled-routing", "shuffled-spectra"])
def test_an_intervention_changes_the_forecast(forecaster, intervention):
    histories = [wave(700, seed) for seed in range(4)]
    changed = Forecaster(forecaster.model, intervention=intervention).predict(histories, 20)
    assert np.abs(changed - forecaster.predict(histories, 20)).max() > 1e-4


def test_embeddings_ignore_neighbours_level_and_scale(forecaster):
    embeddings = forecaster.embed([wave(100), wave(2000, 1), 5 * wave(100) + 3])
    np.testing.assert_allclose(embeddings[[0, 2]], forecaster.embed([wave(100)])[[0, 0]], atol=1e-4)
    assert np.abs(embeddings[0] - embeddings[1]).max() > 0.01


@pytest.mark.parametrize(
    ("histories", "horizon", "message"),
    [([[1.0]], 0, "horizon"), (np.ones(3), 1, "1-D"), ([["a"]], 1, "not numeric")],
)
def test_bad_arguments_are_named(forecaster, histories, horizon, message):
    with pytest.raises(UserError, match=message):
        forecaster.predict(histories, horizon)


def test_diverged_weights_give_an_error_not_nan():
    model = tiny_model()
    model.forecast_tokens.data[:] = np.nan
    with pytest.raises(UserError, match="not finite"):
        Forecaster(model).predict([wave(50)], 3)


def test_a_saved_model_forecasts_the_same_and_is_not_overwritten(forecaster, tmp_path):
    forecaster.save(tmp_path)
    loaded = Forecaster.load(tmp_path, device="cpu")
    np.testing.assert_array_equal(loaded.predict([wave(99)], 9), forecaster.predict([wave(99)], 9))
    with pytest.raises(UserError, match="already holds"):
        forecaster.save(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-2] + b"?" + b[-1:], None])
def test_a_damaged_model_is_named(forecaster, tmp_path, name, damage):
    forecaster.save(tmp_path)
    if damage:
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    else:
        (tmp_path / name).unlink()
    with pytest.raises(UserError, match=name):
        Forecaster.load(tmp_path)


def test_a_later_format_is_refused(forecaster, tmp_path):
    forecaster.save(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format 99"):
        Forecaster.load(tmp_path)


def test_a_model_goes_to_a_hub_id_and_back(forecaster, tmp_path, monkeypatch):
    """The Hub is stood in for by a folder; the real client then loads from that as its offline cache."""
    repository = tmp_path / "models--team--tiny"

    def upload(self, repo_id, folder_path):
        shutil.copytree(folder_path, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)

    monkeypatch.setattr("huggingface_hub.HfApi.create_repo", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.HfApi.upload_folder", upload)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    forecaster.save("hf://team/tiny")
    assert Forecaster.load("team/tiny").digest == forecaster.digest
    with pytest.raises(UserError, match="no model at team/absent"):
        Forecaster.load("team/absent")


def test_forecasting_imports_no_ray():
    code = (
        "import sys, kairos; model = kairos.KairosModel(kairos.KairosConfig.preset('nano'));"
        "kairos.Forecaster(model).predict([[1, 2]], 3); sys.exit('ray' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
