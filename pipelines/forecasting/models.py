"""A command's MODEL argument and the options that shape its forecasts.

torch is imported with the first model, so that a command can parse its options and begin to read meanwhile.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from copy import copy
from itertools import compress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from corpus.errors import UserError
from corpus.readers.time import calendars, frequency
from kairos.config import Intervention, Rollout
from kairos.covariates import Covariates
from kairos.forecasting.seasonal_naive import seasonal_naive
from pipelines.imports import importing
from pipelines.options import add_device_argument

if TYPE_CHECKING:
    from kairos.forecasting.notes import Notes
    from kairos.forecasting.outputs import Outputs
    from kairos.model.network import KairosModel

BASELINE = "seasonal-naive"
FULL_BATCH = (64, 2048)  # about the series and points that the forecaster takes at a time


class ForecastSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    flip: bool = True
    clamp: bool = True
    covariates: bool = True
    adjust: bool = True
    rollout: Rollout | None = None  # the model's own
    intervention: Intervention | None = None
    device: str = Field("auto", repr=False, exclude=True)  # in no name or identity: results hold on any


class Model:
    """A trained model or the baseline, with the settings that it forecasts under."""

    def __init__(self, source: str, settings: ForecastSettings) -> None:
        with importing():
            from kairos import Forecaster
            from kairos.training.memory import keep_freed_memory

        self.source, self.settings = source, settings
        self.forecaster: Forecaster | None = None
        if source != BASELINE:
            keep_freed_memory()
            self.forecaster = Forecaster.load(
                source, settings.device, rollout=settings.rollout, intervention=settings.intervention
            )
            local = os.path.isdir(source) or os.path.isdir(source.rpartition("@")[0])  # or RUN@STEP
            self.source = os.path.abspath(source) if local else source
        elif settings.intervention:
            raise UserError(f"--intervention needs a trained model, not {BASELINE}")

    @property
    def name(self) -> str:
        path = PurePosixPath(self.source)
        return path.parent.name if path.name == "model" else path.name

    @property
    def identity(self) -> str:
        """Everything that its forecasts depend on."""
        if self.forecaster is None:
            return BASELINE
        return f"{self.forecaster.digest} {self.forecaster.model.config!r} {self.settings!r}"

    @property
    def lineage(self) -> list[dict[str, Any]]:
        from kairos.storage.model_files import lineage

        return lineage(self.forecaster.provenance) if self.forecaster else []

    @property
    def real_stages(self) -> list[dict[str, Any]]:
        from kairos.storage.model_files import real_stages

        return real_stages(self.lineage)

    @property
    def on_gpu(self) -> bool:
        return bool(self.forecaster and next(self.forecaster.model.parameters()).device.type != "cpu")

    @property
    def threads(self) -> int:
        """How many of torch's threads a full batch repays."""
        import torch

        from kairos.forecasting.threads import threads_for

        if self.forecaster is None:
            return 1
        with threads_for(self.forecaster.model, *FULL_BATCH):
            return torch.get_num_threads()

    @property
    def uses_covariates(self) -> bool:
        return bool(self.forecaster and self.forecaster.model.config.covariates and self.settings.covariates)

    def with_weights(self, model: KairosModel) -> Self:
        """A copy that forecasts with another network, under the same settings."""
        assert self.forecaster
        changed, forecaster = copy(self), copy(self.forecaster)
        changed.forecaster, forecaster.model = forecaster, model
        return changed

    def require_covariates(self) -> None:
        """For commands that were given covariates by name, which must not be dropped in silence."""
        if not self.settings.covariates:
            raise UserError("--no-covariates does not go with the options that give covariates")
        if not self.uses_covariates:
            why = "was trained without them" if self.forecaster else "sees only the series itself"
            raise UserError(
                f"{self.name} cannot use covariates, because it {why}: leave them out, or use another model"
            )

    def sees(self, history: np.ndarray) -> bool:
        """Whether there is an observed value in the part of the history that it reads."""
        first = -self.forecaster.model.config.context if self.forecaster else 0
        return bool(np.isfinite(history[first:]).any())

    def predict(
        self,
        histories: Sequence[np.ndarray],
        horizon: int,
        season: int,
        covariates: Sequence[Covariates | None] | None = None,
        outputs: Outputs | None = None,
        notes: Notes | None = None,
        ids: Sequence[str] | None = None,
    ) -> np.ndarray:
        """By default [n, 9, horizon]. Seasonal naive stands in where a gap fills the model's whole context.

        `covariates` are left out unless `uses_covariates`. `notes` learn what was done to which of `ids`.
        """
        from kairos.forecasting.outputs import DECILES_ONLY

        outputs = outputs or DECILES_ONLY
        if self.forecaster is None:
            return _baseline(histories, horizon, season, outputs)
        seen = np.array([self.sees(history) for history in histories], bool)
        forecasts = outputs.empty(len(histories), horizon)
        forecasts[~seen] = _baseline(list(compress(histories, ~seen)), horizon, season, outputs)
        forecasts[seen] = self.forecaster.predict(
            compress(histories, seen),
            horizon,
            flip=self.settings.flip,
            clamp=self.settings.clamp,
            covariates=list(compress(covariates, seen)) if covariates and self.uses_covariates else None,
            adjust=self.settings.adjust,
            notes=notes,
            ids=ids and list(compress(ids, seen)),
            **outputs._asdict(),
        )
        return forecasts


def _baseline(histories: Sequence[np.ndarray], horizon: int, season: int, outputs: Outputs) -> np.ndarray:
    import torch

    from kairos.forecasting.distribution import Forecast
    from kairos.forecasting.outputs import DECILES_ONLY

    deciles = seasonal_naive(histories, horizon, season)
    if outputs == DECILES_ONLY:
        return deciles
    return outputs.of(Forecast.of_deciles(torch.from_numpy(deciles)), np.full(len(deciles), -np.inf))


def baseline_season(freq: str | None, points: int = 0, calendar: bytes | None = None) -> int:
    """The season of a user's series. GIFT-Eval gives days and weeks none, which is too easy to beat.

    Weeks repeat the year only where there are two years of `points`, so that the error has a scale.
    """
    if calendar:
        return calendars.season(calendar)
    step = freq and frequency.split(freq)
    if step == (1, "W") and points >= 2 * 52:
        return 52
    return 7 if step == (1, "D") else frequency.season(freq)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help=f"pretrained, a run, RUN@STEP, a model folder, a Hub id, or {BASELINE}"
    )
    group = parser.add_argument_group("how the model forecasts")
    group.add_argument(
        "--no-flip", action="store_true", help="do not average with the forecast of the negated history"
    )
    group.add_argument(
        "--no-clamp", action="store_true", help="allow negative forecasts of a series that is never negative"
    )
    group.add_argument(
        "--no-covariates", action="store_true", help="forecast each series from its own history alone"
    )
    group.add_argument(
        "--no-adjust",
        action="store_true",
        help="give the network each history as it is, with codes and jumps",
    )
    group.add_argument(
        "--rollout",
        choices=get_args(Rollout),
        help="how to go on after one round (default: the model's own way; the paper's is median)",
    )
    group.add_argument("--intervention", choices=get_args(Intervention), help="an ablation at inference")
    add_device_argument(group)


def add_output_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--quantiles",
        metavar="Q",
        type=float,
        nargs="+",
        help="levels from 0.01 to 0.99 (default: 0.1 to 0.9)",
    )
    parser.add_argument(
        "--total", action="store_true", default=None, help="forecast the sum over the horizon, not each step"
    )


def forecast_settings(args: argparse.Namespace) -> ForecastSettings:
    return ForecastSettings(
        flip=not args.no_flip,
        clamp=not args.no_clamp,
        covariates=not args.no_covariates,
        adjust=not args.no_adjust,
        rollout=args.rollout,
        intervention=args.intervention,
        device=args.device,
    )
