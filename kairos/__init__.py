"""The Kairos model, its training loop and its forecaster."""

import importlib
from typing import TYPE_CHECKING, Any

from corpus.errors import StoreUnreachable, UserError
from kairos.config import QUANTILES, KairosConfig
from kairos.covariates import Covariates

if TYPE_CHECKING:
    from kairos.forecasting.forecaster import Forecaster
    from kairos.model.network import KairosModel

__all__ = [
    "QUANTILES",
    "Covariates",
    "Forecaster",
    "KairosConfig",
    "KairosModel",
    "StoreUnreachable",
    "UserError",
]


def __getattr__(name: str) -> Any:
    """torch is imported on first use: data tasks need the settings alone, and start seconds sooner."""
    if module := {"Forecaster": "kairos.forecasting.forecaster", "KairosModel": "kairos.model.network"}.get(
        name
    ):
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'kairos' has no attribute {name!r}")
