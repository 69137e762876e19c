"""Forecasts and embeddings from a trained model."""

import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import FIRST_CONTACT
from kairos.config import Intervention, Rollout
from kairos.covariates import Covariates
from kairos.devices import choose_device
from kairos.forecasting.adjusting.adjust import adjusted, likeliest, without_faults
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.batch import as_batch, forecast_series, through_gap
from kairos.forecasting.clock import on_clock
from kairos.forecasting.notes import Notes, described
from kairos.forecasting.outputs import MAX_HORIZON, Outputs
from kairos.forecasting.threads import threads_for
from kairos.forecasting.univariate import forecast_univariate
from kairos.model.network import KairosModel
from kairos.model.scaling import Scale
from kairos.regression.batches import UNFITTED
from kairos.storage import model_files, tensor_files

# Short series are batched by the hundred, as each operation has a fixed cost; long ones outgrow the cache.
BATCH_POINTS, FEWEST_ROWS, MOST_ROWS = 2**17, 64, 256


class Forecaster:
    """A history is a 1-D array, oldest first; NaN, inf and masked cells are missing."""

    def __init__(
        self,
        model: KairosModel,
        batch_size: int | None = None,
        rollout: Rollout | None = None,
        intervention: Intervention | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> None:
        if rollout not in (None, *get_args(Rollout)):
            raise UserError(f"unknown rollout {rollout!r}: choose from {', '.join(get_args(Rollout))}")
        if intervention not in (None, *get_args(Intervention)):
            choices = ", ".join(get_args(Intervention))
            raise UserError(f"unknown intervention {intervention!r}: choose from {choices}")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"the batch size must be at least 1, not {batch_size}")
        self.model, self.batch_size = model, batch_size
        self.rollout, self.intervention = rollout or model.config.rollout, intervention
        self.provenance = provenance or {}

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None, **options: Any) -> "Forecaster":
        """From a run, a model folder, a Hub id or "pretrained", on a GPU if there is one."""
        model, provenance = model_files.load_model(os.fspath(path))
        return cls(model.to(choose_device(device)), provenance=provenance, **options)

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
        quantiles: Iterable[float] | None = None,
        mean: bool = False,
        total: bool = False,
        adjust: bool = True,
        notes: list[str] | Notes | None = None,
        ids: Sequence[str] | None = None,
    ) -> np.ndarray:
        """float64 [series, quantiles, horizon]; NaN for a history with no observed value.

        `quantiles` are levels from 0.01 to 0.99, by default 0.1 to 0.9. `mean` adds a row after them. `total`
        gives them for the sum over the horizon, as a single step. `flip` averages with the mirrored forecast
        of the negated history. `clamp` keeps a forecast at 0 or above where its history is. `covariates` has
        an entry for each history, or None for it. Without `adjust`, the network gets each history as it is.
        A list given as `notes` learns what was done to how many series, which are named by their `ids`.
        """
        if not 1 <= operator.index(horizon) <= MAX_HORIZON:
            raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {horizon}")
        outputs, config = Outputs.checked(quantiles, mean, total), self.model.config
        arrays = _as_arrays(histories)
        given = self._checked(covariates, arrays, horizon)
        if ids is not None and len(ids) != len(arrays):
            raise UserError(f"{len(arrays)} histories came with {len(ids)} ids: give one for each")
        steps, remarks = np.arange(horizon), dict[int, list[str]]()
        results = outputs.empty(len(arrays), horizon)
        univariate = partial(
            forecast_univariate, model=self.model, rollout=self.rollout, intervention=self.intervention
        )
        for rows in self._batches(arrays, horizon):
            whole = [_variant(row, arrays[row], steps, given[row]) for row in rows]
            series = (
                adjusted(whole, config.context, lookback=config.lookback)
                if adjust and config.adjustments
                else [[x] for x in whole]
            )
            floors = np.array(
                [0 if clamp and _never_negative(x[0].history) else -np.inf for x in series], float
            )
            with threads_for(self.model, len(rows), len(arrays[rows[0]])):
                forecast, found = forecast_series(series, self.model, univariate, flip)
                results[rows] = outputs.of(forecast.stretched(config.band_scale), floors)
            if notes is not None:
                remarks |= {
                    row: described(x, given[row], y) for row, x, y in zip(rows, series, found, strict=True)
                }
            elif failed := [
                ids[row] if ids else row for row, own in zip(rows, found, strict=True) if own and own[0].cause
            ]:
                warnings.warn(f"{UNFITTED}: history {', '.join(map(str, failed))}", stacklevel=3)
            if not np.isfinite(results[rows]).all():
                raise UserError(
                    "a forecast is not finite: the model's weights have diverged, or values overflow"
                )
        if notes is not None:
            done = notes if isinstance(notes, Notes) else Notes()
            for row in sorted(remarks):
                for remark in remarks[row]:
                    done.add(remark, ids[row] if ids else str(row))
            if isinstance(notes, list):
                notes += done.lines()
        return results

    def predict_df(self, frame: Any, horizon: int, **options: Any) -> Any:
        """One row per series and future stamp, with a column per quantile, as a frame of the kind given.

        `future_df` has the id and time columns and the known covariates, a row per future stamp.
        `holidays` names a country. The reader's options and those of `predict` are taken too.
        """
        from kairos.forecasting.frames import predict_frame

        return predict_frame(self.predict, frame, horizon, bool(self.model.config.covariates), **options)

    @torch.inference_mode()
    def embed(self, histories: Iterable[ArrayLike]) -> np.ndarray:
        """float32 [series, `model.embedding_size`], blind to level and scale."""
        arrays, config = _as_arrays(histories), self.model.config
        embeddings = np.full((len(arrays), self.model.embedding_size), np.nan, np.float32)
        for rows in self._batches(arrays):
            some = [arrays[row] for row in rows]
            # A jump or a curve describes a series, and a fault does not.
            some = without_faults(some, config.context, config.lookback) if config.adjustments else some
            batch = as_batch(some, self.model)
            with threads_for(self.model, *batch.shape):
                standardised = Scale.of(batch[:, -config.context :]).standardise(batch)
                found = self.model.embed(standardised, self.intervention)
            embeddings[rows] = found.cpu().numpy()
        return embeddings

    @torch.inference_mode()
    def patch_sizes(self, history: ArrayLike) -> list[tuple[int, int, int]]:
        """(start, stop, finest chosen patch size) for each segment that the model sees, by index.

        Where it reads several resolutions, the finest that reaches a point counts, and sizes are in points.
        """
        (array,), config = _as_arrays([history]), self.model.config
        if not list(self._batches([array])):
            return []
        variant = Variant(0, array, np.arange(0))
        if config.adjustments:
            variant = through_gap(likeliest(adjusted([variant], config.context, lookback=config.lookback)[0]))
        batch, end, chosen = as_batch([variant.history], self.model), len(variant.history), []
        first = end - batch.shape[1] + (int(batch[0].isfinite().byte().argmax()) if config.adjustments else 0)
        series = self.model.resolutions(Scale.of(batch[:, -config.context :]).standardise(batch))
        weights = self.model.tokenizer.route(*self.model.segments(series)).weights[0]
        by_stride, reached = (weights > 0).int().argmax(-1).flip(0).view(len(series), -1).tolist(), end
        for stride, experts in zip(config.strides or (1,), by_stride, strict=True):
            for back, finest in enumerate(experts, 1):
                if (start := max(end - back * config.segment * stride, first)) < reached:
                    chosen.append((start, reached, config.patch_sizes[finest] * stride))
                    reached = start
        return chosen[::-1]

    def _checked(
        self, covariates: Iterable[Covariates | None] | None, arrays: list[np.ndarray], horizon: int
    ) -> list[Covariates | None]:
        """With their values as arrays; None for a history that has none."""
        given = [None] * len(arrays) if covariates is None else list(covariates)
        if len(given) != len(arrays):
            raise UserError(
                f"{len(arrays)} histories came with {len(given)} entries of covariates: "
                "give one for each, and None where a history has none"
            )
        checked = list[Covariates | None]()
        for row, entry in enumerate(given):
            if entry is not None and not isinstance(entry, Covariates):
                raise UserError(f"the covariates of history {row} must be a kairos.Covariates, or None")
            if entry is not None:
                values, categorical = entry.checked(row, len(arrays[row]), horizon)
                entry = replace(entry, values=values, categorical=categorical)
            checked.append(entry if entry and (len(entry.values) or entry.clock is not None) else None)
        if any(checked) and not self.model.config.covariates:
            raise UserError(
                "this model was not trained to use covariates: leave them out, "
                "or train one with `covariates = true` in the recipe's [model] table, as nano has"
            )
        return checked

    def _batches(self, arrays: list[np.ndarray], horizon: int = 0) -> Iterator[list[int]]:
        """Rows of similar length, the longest first."""
        context = self.model.config.context
        recent = {row: array[-self.model.config.lookback :] for row, array in enumerate(arrays)}
        empty = [row for row, array in recent.items() if not np.isfinite(array[-context:]).any()]
        if empty:
            named = ", ".join(map(str, empty[:10])) + (" and others" if len(empty) > 10 else "")
            message = f"no observed value in the last {context} points of history {named}: its result is NaN"
            warnings.warn(message, stacklevel=4)
        order = sorted(recent.keys() - empty, key=lambda row: (-len(recent[row]), row))
        first = 0
        while first < len(order):
            longest = len(recent[order[first]])
            size = self.batch_size or min(max(BATCH_POINTS // (longest + horizon), FEWEST_ROWS), MOST_ROWS)
            yield order[first : first + size]
            first += size


def _variant(row: int, history: np.ndarray, steps: np.ndarray, covariates: Covariates | None) -> Variant:
    variant = Variant(row, history, steps)
    if covariates and len(covariates.values):
        variant = variant._replace(covariates=(covariates.values, np.asarray(covariates.categorical)))
    return variant if not covariates or covariates.clock is None else on_clock(variant, covariates.clock)


def _never_negative(history: np.ndarray) -> bool:
    return not (history[history < 0] > -np.inf).any()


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
