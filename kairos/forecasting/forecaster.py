"""Forecasts and embeddings from a trained model."""

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import FIRST_CONTACT
from kairos import model_files, tensor_files
from kairos.blending import ViewBatch, left_padded
from kairos.config import MEDIAN, QUANTILES
from kairos.covariates import Covariates
from kairos.forecasting.rollout import Rollout, roll_out
from kairos.model import Intervention, KairosModel
from kairos.scaling import Scale

MAX_HORIZON = 100_000


class Forecaster:
    """A history is a 1-D array, oldest first; NaN, inf and masked cells are missing."""

    def __init__(
        self,
        model: KairosModel,
        batch_size: int = 64,
        rollout: Rollout = "paths",
        intervention: Intervention | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> None:
        if rollout not in get_args(Rollout):
            raise UserError(f"unknown rollout {rollout!r}: choose from {', '.join(get_args(Rollout))}")
        if intervention not in (None, *get_args(Intervention)):
            choices = ", ".join(get_args(Intervention))
            raise UserError(f"unknown intervention {intervention!r}: choose from {choices}")
        if batch_size < 1:
            raise UserError(f"the batch size must be at least 1, not {batch_size}")
        self.model, self.batch_size = model, batch_size
        self.rollout, self.intervention = rollout, intervention
        self.provenance = provenance or {}

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None, **options: Any) -> "Forecaster":
        """From a run, a model folder or a Hub id, on a GPU if there is one."""
        model, provenance = model_files.load_model(os.fspath(path))
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return cls(model.to(device), provenance=provenance, **options)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """To a folder, or to the Hub as `hf://owner/name`."""
        path = os.fspath(path)
        if path.startswith(model_files.HUB):
            model_files.upload_model(self.model, self.provenance, path.removeprefix(model_files.HUB))
            return
        present = Folder(path, FIRST_CONTACT).names()
        if not overwrite and {model_files.CONFIG, model_files.WEIGHTS}.intersection(present):
            raise UserError(f"{path} already holds a model: pass overwrite=True to replace it")
        model_files.save_model(self.model, self.provenance, path)

    @property
    def digest(self) -> str:
        return tensor_files.digest(self.model.state_dict())

    @torch.inference_mode()
    def predict(
        self,
        histories: Iterable[ArrayLike],
        horizon: int,
        flip: bool = True,
        clamp: bool = True,
        covariates: Iterable[Covariates | None] | None = None,
    ) -> np.ndarray:
        """Quantiles 0.1 to 0.9 as float64 [series, 9, horizon]; NaN for a history with no observed value.

        `flip` averages with the mirrored forecast of the negated history. `clamp` keeps a forecast
        at 0 or above where its history is. `covariates` has an entry for each history, or None for it.
        """
        if not 1 <= operator.index(horizon) <= MAX_HORIZON:
            raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {horizon}")
        arrays, config = _as_arrays(histories), self.model.config
        given = self._checked(covariates, arrays, horizon)
        one_round = partial(self._one_round, flip=flip)

        def alone(batch: Tensor) -> Tensor:
            return roll_out(one_round, batch, horizon, config.reach, config.context, self.rollout)

        forecasts = np.full((len(arrays), len(QUANTILES), horizon), np.nan)
        for rows, batch in self._batches(arrays):
            quantiles = alone(batch)
            beside = {index: given[row] for index, row in enumerate(rows) if row in given}
            if views := ViewBatch.find([arrays[row] for row in rows], beside, config.context):
                self._blend(quantiles, batch, views.to(self._to_device), alone)
            forecasts[rows] = quantiles.cpu().numpy()
            if not quantiles.isfinite().all():
                raise UserError(
                    "a forecast is not finite: the model's weights have diverged, or values overflow"
                )
        if config.band_scale != 1:
            median = forecasts[:, [MEDIAN]]
            forecasts = median + config.band_scale * (forecasts - median)
        for forecast, array in zip(forecasts, arrays, strict=True):
            if clamp and not (array[array < 0] > -np.inf).any():
                np.maximum(forecast, 0, out=forecast)
        return forecasts

    def predict_df(self, frame: Any, horizon: int, **options: Any) -> Any:
        """One row per series and future stamp, with a column per quantile, as a frame of the kind given.

        `future_df` has the id and time columns and the known covariates, a row per future stamp.
        `holidays` names a country. The reader's options, `flip` and `clamp` are taken too.
        """
        from kairos.forecasting.frames import predict_frame

        return predict_frame(self.predict, frame, horizon, bool(self.model.config.covariates), **options)

    @torch.inference_mode()
    def embed(self, histories: Iterable[ArrayLike]) -> np.ndarray:
        """The mean of the encoder's tokens: float32 [series, width], blind to level and scale."""
        arrays = _as_arrays(histories)
        embeddings = np.full((len(arrays), self.model.config.width), np.nan, np.float32)
        for rows, batch in self._batches(arrays):
            encoding = self.model.encode(Scale.of(batch).standardise(batch), intervention=self.intervention)
            embeddings[rows] = encoding.layout.mean(encoding.memory).cpu().numpy()
        return embeddings

    @torch.inference_mode()
    def patch_sizes(self, history: ArrayLike) -> list[tuple[int, int, int]]:
        """(start, stop, finest chosen patch size) for each segment that the model sees, by index."""
        (array,) = _as_arrays([history])
        config, chosen = self.model.config, []
        for _, batch in self._batches([array]):
            values, observed = self.model.segments(Scale.of(batch).standardise(batch))
            weights = self.model.tokenizer.route(values, observed).weights[0]
            for back, finest in enumerate(reversed((weights > 0).int().argmax(-1).tolist())):
                stop = len(array) - back * config.segment
                chosen.append((max(stop - config.segment, 0), stop, config.patch_sizes[finest]))
        return chosen[::-1]

    def _checked(
        self, covariates: Iterable[Covariates | None] | None, arrays: list[np.ndarray], horizon: int
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """(values, categorical) by row, for the histories that have any covariate."""
        given = [None] * len(arrays) if covariates is None else list(covariates)
        if len(given) != len(arrays):
            raise UserError(
                f"{len(arrays)} histories came with {len(given)} entries of covariates: "
                "give one for each, and None where a history has none"
            )
        checked = {}
        for row, entry in enumerate(given):
            if entry is not None and not isinstance(entry, Covariates):
                raise UserError(f"the covariates of history {row} must be a kairos.Covariates, or None")
            if entry is not None and len((pair := entry.checked(row, len(arrays[row]), horizon))[0]):
                checked[row] = pair
        if checked and not self.model.config.covariates:
            raise UserError(
                "this model was not trained to use covariates: leave them out, "
                "or train one with `covariates = true` in the recipe's [model] table, as nano has"
            )
        return checked

    def _blend(
        self, quantiles: Tensor, batch: Tensor, views: ViewBatch, alone: Callable[[Tensor], Tensor]
    ) -> None:
        """Replace the quantiles of the rows that have views. Each view is rolled out before the blend."""
        assert self.model.blending
        scale = Scale.of(batch[views.rows])
        own = scale.standardise(quantiles[views.rows].flatten(1)).unflatten(1, (len(QUANTILES), -1))
        of_views = alone(views.histories.flatten(0, 1).double()).float()
        quantiles[views.rows] = scale.restore(self.model.blending(own, of_views, views).sort(1).values)

    def _one_round(self, history: Tensor, steps: int, flip: bool) -> Tensor:
        scale = Scale.of(history)
        standardised = scale.standardise(history)

        def quantiles(values: Tensor) -> Tensor:
            return self.model(values, steps, intervention=self.intervention).quantiles.sort(1).values

        forecast = quantiles(standardised)
        return scale.restore((forecast - quantiles(-standardised).flip(1)) / 2 if flip else forecast)

    def _batches(self, arrays: list[np.ndarray]) -> Iterator[tuple[list[int], Tensor]]:
        """Left-padded float64 batches of similar length, each with its rows."""
        context = self.model.config.context
        recent = {row: array[-context:] for row, array in enumerate(arrays)}
        empty = [row for row, array in recent.items() if not np.isfinite(array).any()]
        if empty:
            named = ", ".join(map(str, empty[:10])) + (" and others" if len(empty) > 10 else "")
            message = f"no observed value in the last {context} points of history {named}: its result is NaN"
            warnings.warn(message, stacklevel=4)
        order = sorted(recent.keys() - empty, key=lambda row: (-len(recent[row]), row))
        for first in range(0, len(order), self.batch_size):
            rows = order[first : first + self.batch_size]
            batch = left_padded([recent[row] for row in rows], len(recent[rows[0]]))
            yield rows, self._to_device(torch.from_numpy(batch))

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.model.forecast_tokens.device)


def _as_arrays(histories: Iterable[ArrayLike]) -> list[np.ndarray]:
    arrays = []
    for row, history in enumerate(histories):
        try:
            if isinstance(history, np.ma.MaskedArray):
                history = np.ma.filled(history.astype(np.float64), np.nan)
            array = np.asarray(history)
            arrays.append(array if array.dtype.kind == "f" else np.asarray(history, np.float64))
        except (TypeError, ValueError) as error:
            raise UserError(f"history {row} is not numeric: {error}") from error
        if array.ndim != 1:
            raise UserError(f"history {row} has shape {array.shape}: pass a list of 1-D arrays")
    return arrays
