"""Forecasts and embeddings from a trained model."""

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import FIRST_CONTACT
from kairos.config import Rollout
from kairos.covariates import Covariates
from kairos.devices import choose_device
from kairos.forecasting.adjusting.adjustment import Adjustment
from kairos.forecasting.adjusting.faults import without_faults
from kairos.forecasting.distribution import DECILES, Forecast, with_deciles
from kairos.forecasting.notes import Notes
from kairos.forecasting.outputs import MAX_HORIZON, Outputs
from kairos.forecasting.threads import threads_for
from kairos.forecasting.univariate import forecast_univariate
from kairos.model.network import Intervention, KairosModel
from kairos.model.scaling import Scale, left_padded
from kairos.regression.blending import ViewBatch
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
        an entry for each history, or None for it.
        """
        if not 1 <= operator.index(horizon) <= MAX_HORIZON:
            raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {horizon}")
        outputs, config = Outputs.checked(quantiles, mean, total), self.model.config
        arrays = _as_arrays(histories)
        given = self._checked(covariates, arrays, horizon)
        arrays = self._without_faults(arrays, given)
        floors = np.array([0 if clamp and not (x[x < 0] > -np.inf).any() else -np.inf for x in arrays], float)

        def univariate(batch: Tensor, flip: bool) -> Forecast:
            return forecast_univariate(batch, horizon, self.model, flip, self.rollout, self.intervention)

        results = outputs.empty(len(arrays), horizon)
        for rows, batch in self._batches(arrays, horizon):
            with threads_for(self.model, batch.numel()):
                forecast = univariate(batch, flip)
                of_batch = {index: given[row] for index, row in enumerate(rows) if row in given}
                if views := ViewBatch.find([arrays[row] for row in rows], of_batch, config.context):
                    self._blend(forecast, batch, views.to(self._to_device), univariate)
                results[rows] = outputs.of(forecast.stretched(config.band_scale), floors[rows])
            if not np.isfinite(results[rows]).all():
                raise UserError(
                    "a forecast is not finite: the model's weights have diverged, or values overflow"
                )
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
        arrays = self._without_faults(_as_arrays(histories), {})
        embeddings = np.full((len(arrays), self.model.embedding_size), np.nan, np.float32)
        for rows, batch in self._batches(arrays):
            with threads_for(self.model, batch.numel()):
                found = self.model.embed(Scale.of(batch).standardise(batch), self.intervention)
            embeddings[rows] = found.cpu().numpy()
        return embeddings

    @torch.inference_mode()
    def patch_sizes(self, history: ArrayLike) -> list[tuple[int, int, int]]:
        """(start, stop, finest chosen patch size) for each segment that the model sees, by index."""
        (array,) = self._without_faults(_as_arrays([history]), {})
        config, chosen, end = self.model.config, [], len(array)
        if config.adjustments:
            with np.errstate(all="ignore"):
                array, lead, *_ = Adjustment.of(array[-config.context :].astype(np.float64))
            end -= lead
        for _, batch in self._batches([array]):
            values, observed = self.model.segments(Scale.of(batch).standardise(batch))
            weights = self.model.tokenizer.route(values, observed).weights[0]
            for back, finest in enumerate(reversed((weights > 0).int().argmax(-1).tolist())):
                stop = end - back * config.segment
                start = max(stop - config.segment, end - len(array))
                chosen.append((start, stop, config.patch_sizes[finest]))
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
        self, own: Forecast, batch: Tensor, views: ViewBatch, univariate: Callable[[Tensor, bool], Forecast]
    ) -> None:
        """Replace the quantiles of the rows that have views. Each view is rolled out before the blend."""
        assert self.model.blending
        scale, quantiles = Scale.of(batch[views.rows]), own.quantiles[views.rows]
        deciles = scale.standardise(quantiles[:, DECILES].flatten(1)).view_as(quantiles[:, DECILES])
        # No flip: the blend already averages, and on validation the flip added nothing to it.
        of_views = univariate(views.histories.flatten(0, 1).double(), False).quantiles[:, DECILES].float()
        blend = scale.restore(self.model.blending(deciles, of_views, views).sort(1).values)
        own.quantiles[views.rows] = with_deciles(quantiles, blend)

    def _without_faults(
        self, arrays: list[np.ndarray], given: dict[int, tuple[np.ndarray, np.ndarray]]
    ) -> list[np.ndarray]:
        if not self.model.config.adjustments:
            return arrays
        return [
            without_faults(array, self.model.config.context, given[row][0] if row in given else None)
            for row, array in enumerate(arrays)
        ]

    def _batches(self, arrays: list[np.ndarray], horizon: int = 0) -> Iterator[tuple[list[int], Tensor]]:
        """Left-padded float64 batches of similar length, each with its rows."""
        context = self.model.config.context
        recent = {row: array[-context:] for row, array in enumerate(arrays)}
        empty = [row for row, array in recent.items() if not np.isfinite(array).any()]
        if empty:
            named = ", ".join(map(str, empty[:10])) + (" and others" if len(empty) > 10 else "")
            message = f"no observed value in the last {context} points of history {named}: its result is NaN"
            warnings.warn(message, stacklevel=4)
        order = sorted(recent.keys() - empty, key=lambda row: (-len(recent[row]), row))
        first = 0
        while first < len(order):
            longest = len(recent[order[first]])
            size = self.batch_size or min(max(BATCH_POINTS // (longest + horizon), FEWEST_ROWS), MOST_ROWS)
            rows, first = order[first : first + size], first + size
            batch = left_padded([recent[row] for row in rows], longest)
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
