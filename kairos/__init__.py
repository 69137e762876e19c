"""The Kairos model, its training loop and its forecaster."""

from kairos.config import QUANTILES, KairosConfig
from kairos.errors import KairosError
from kairos.forecaster import Forecaster
from kairos.model import KairosModel

__all__ = ["QUANTILES", "Forecaster", "KairosConfig", "KairosError", "KairosModel"]
