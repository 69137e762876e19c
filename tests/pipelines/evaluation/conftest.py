import pytest
import torch

from kairos import Forecaster, KairosConfig, KairosModel


@pytest.fixture
def make_model(tmp_path):
    """Saves a small model with random weights and returns its folder."""

    def make(name="tiny", seed=0, provenance=None, covariates=False):
        torch.manual_seed(seed)
        config = KairosConfig(
            width=16,
            heads=1,
            head_size=8,
            feed_forward=16,
            encoder_layers=1,
            decoder_layers=1,
            covariates=covariates,
        )
        model = KairosModel(config)
        with torch.no_grad():  # some layers start at zero, which would hide what the forecast depends on
            for parameter in model.parameters():
                parameter.add_(0.1 * torch.randn_like(parameter))
        Forecaster(model, provenance=provenance).save(tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def given(monkeypatch):
    """Every (history, covariates) that a forecaster is asked about, in order."""
    calls, predict = [], Forecaster.predict

    def recording(self, histories, horizon, covariates=None, **options):
        histories = list(histories)
        calls.extend(zip(histories, covariates or [None] * len(histories), strict=True))
        return predict(self, histories, horizon, covariates=covariates, **options)

    monkeypatch.setattr(Forecaster, "predict", recording)
    return calls
