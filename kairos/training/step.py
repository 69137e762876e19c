"""One optimiser step over all ranks. On a GPU, nothing in it waits for the device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kairos.covariates import CovariateRows
from kairos.model.loss import weigh_by_sharpness, window_loss
from kairos.model.network import KairosModel, LaterOrigins, Output
from kairos.model.scaling import Scale
from kairos.regression.batches import ViewBatch
from kairos.summary.losses import tail_loss
from kairos.training.memory import windows_that_fit
from kairos.training.optimizers import make_optimizers
from kairos.training.origins import FAR, encoded_points, origins_that_fit, spread_origins
from kairos.training.preparing import Unfitted, adjust_windows
from kairos.training.ranks import sum_over_ranks, world_size
from kairos.training.settings import TrainSettings


class Batch(Protocol):
    """One rank's slice of a step's windows. NaN is missing."""

    @property
    def history(self) -> np.ndarray: ...  # [windows, context]
    @property
    def target(self) -> np.ndarray: ...  # [windows, horizon]
    @property
    def sources(self) -> dict[str, int]: ...  # how many came from each stratum
    @property
    def covariates(self) -> Mapping[int, CovariateRows]: ...  # by row, where there are any
    @property
    def names(self) -> Mapping[int, str]: ...  # of the series behind those rows, where they are known


class StepResult(NamedTuple):
    """Of the whole global batch, still on the device."""

    loss: Tensor  # 0 for a skipped step
    gradient_norm: Tensor
    skipped: Tensor  # 1 if the gradient was not finite and nothing changed
    tokens_per_series: Tensor
    loads: Tensor  # [experts] shares


class Objective(nn.Module):
    """The sum to minimise over some windows, then [plain loss, tokens, each expert's load], detached."""

    def __init__(self, model: KairosModel, static: bool, settings: TrainSettings) -> None:
        super().__init__()
        self.model, self.static, self.bf16 = model, static, settings.precision == "bf16"
        self.sharpness_power, self.equal_steps = settings.sharpness_power, settings.equal_steps
        if settings.compile:  # the number of views changes with every step; a decorator would slow imports
            self._blend = torch.compiler.disable(self._blend)  # type: ignore[method-assign]

    def forward(
        self, history: Tensor, target: Tensor, views: ViewBatch | None, origins: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Every window trains the forecast without covariates. One with views trains the blend as well."""
        later, horizon = None, target.shape[1]
        if origins > 1:
            history, later, target = spread_origins(history, target, origins, views.rows if views else None)
        scale = Scale.of(history)
        later = later and later._replace(values=scale.standardise(later.values).clamp(-FAR, FAR))
        quantiles, load, tokens, tail_forecast = self._forecast(scale.standardise(history), horizon, later)
        of_origins = Scale(*(each.repeat_interleave(origins, 0) for each in scale))
        plain, total = self._losses(quantiles, target, of_origins)
        plain, total = plain.view(-1, origins).mean(1), total / origins
        quantiles, target = quantiles[::origins], target[::origins]
        if tail_forecast:
            total = total + tail_loss(quantiles, tail_forecast, target, scale).sum()
        if views:
            blend = self._blend(quantiles.detach()[views.rows], views)
            of_blend = self._losses(blend, target[views.rows], Scale(*(each[views.rows] for each in scale)))
            plain, total = plain.index_copy(0, views.rows, of_blend[0]), total + of_blend[1]
        return total, torch.cat([torch.stack([plain.sum(), tokens.float()]), load])

    def _forecast(self, history: Tensor, horizon: int, later: LaterOrigins | None = None) -> Output:
        with torch.autocast(history.device.type, torch.bfloat16, enabled=self.bf16):
            return self.model(history, horizon, self.static, later=later)

    def _losses(self, quantiles: Tensor, target: Tensor, scale: Scale) -> tuple[Tensor, Tensor]:
        """Each window's plain loss, detached, and the sum to minimise."""
        loss = weighted = window_loss(quantiles, target, scale, self.equal_steps)
        if self.sharpness_power:
            weighted = weigh_by_sharpness(loss, quantiles, target, self.sharpness_power)
        return loss.detach(), weighted.sum()

    def _blend(self, univariate: Tensor, views: ViewBatch) -> Tensor:
        assert self.model.blending
        with torch.no_grad():  # a backward pass through three more forecasts would triple their cost
            histories = views.histories.flatten(0, 1)
            scale = Scale.of(histories)
            of_views = scale.restore(
                self._forecast(scale.standardise(histories), univariate.shape[-1]).quantiles
            )
        return self.model.blending(univariate.sort(1).values, of_views.sort(1).values, views)


class Trainer:
    def __init__(self, model: KairosModel, settings: TrainSettings) -> None:
        self.model, self.settings = model, settings
        self.device = model.forecast_tokens.device
        self.optimizers = make_optimizers(model, settings)
        self.micro_batch_size = settings.micro_batch_size or windows_that_fit(model)
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision("highest" if settings.precision == "fp32" else "high")
        # Packing tokens needs their count on the host. A GPU does better with masks than with that wait.
        static = self.device.type == "cuda" or settings.compile
        self.objective = Objective(model, static, settings)
        self.unfitted = Unfitted()
        self._parameters = list(model.parameters())
        self._parallel: nn.Module = self.objective
        if world_size() > 1:
            # Looking for unused parameters also stops DDP from reordering its buckets after its first
            # step, which would round a continued run's sums differently from an unbroken one's.
            self._parallel = DistributedDataParallel(
                self.objective, forward_sync_buffers=False, find_unused_parameters=True
            )
        self._forward = torch.compile(self._parallel) if settings.compile else self._parallel

    def step(self, number: int, batch: Batch) -> StepResult:
        """`number` counts from 0. Gradients of micro-batches add up to the whole batch's."""
        settings = self.settings
        origins = origins_that_fit(batch.history.shape[1], batch.target.shape[1], settings.origins)
        passes = self._passes(batch, origins)
        for parameter in self._parameters:
            parameter.grad = None
        sums = []
        for index, inputs in enumerate(passes, 1):
            later = isinstance(self._parallel, DistributedDataParallel) and index < len(passes)
            with self._parallel.no_sync() if later else nullcontext():  # type: ignore[operator]
                loss, statistics = self._forward(*inputs, origins)
                (loss * (world_size() / settings.batch_size)).backward()  # DDP divides by the ranks
            sums.append(statistics)
        totals = sum_over_ranks(torch.stack(sums).sum(0))

        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        good = norm.isfinite() & totals.isfinite().all()
        nn.utils.clip_grads_with_norm_(self._parameters, settings.clip_norm, norm, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["full_lr"] * settings.rate_factor(number)
            optimizer.found_inf = (~good).float()  # type: ignore[attr-defined]
            optimizer.step()
        totals = torch.where(good, totals, 0)
        self.model.tokenizer.router.balance(totals[2:])
        loss, tokens = totals[:2] / settings.batch_size
        loads = totals[2:] / totals[2:].sum().clamp_min(1e-9)
        return StepResult(loss, torch.where(good, norm, 0), (~good).float(), tokens, loads)

    @torch.no_grad()
    def validate(self, batches: Sequence[Batch]) -> float:
        """The mean loss of all ranks' validation windows."""
        sums = torch.zeros(2, device=self.device)
        for batch in batches:
            for history, target, views in self._passes(batch):
                sums[0] += self.objective(history, target, views)[1][0]
                sums[1] += len(history)
        loss, windows = sum_over_ranks(sums).tolist()
        return loss / windows if windows else torch.nan

    def _passes(self, batch: Batch, origins: int = 1) -> list[tuple[Tensor, Tensor, ViewBatch | None]]:
        """History, target and views, in micro-batches. The views are found on the host, from its arrays."""
        context = min(encoded_points(batch.history.shape[1], origins), self.model.config.context)
        count = -(-len(batch.history) // self.micro_batch_size)
        size, passes = -(-len(batch.history) // count), []
        for first in range(0, len(batch.history), size):
            # A copy, as Ray's buffers are read-only.
            history, target = (array[first : first + size].copy() for array in (batch.history, batch.target))
            covariates = {
                row - first: x for row, x in sorted(batch.covariates.items()) if 0 <= row - first < size
            }
            if self.model.config.adjustments:
                adjust_windows(history, target, covariates, self.model.config.context)
            names = [batch.names.get(first + row, f"window {first + row}") for row in covariates]
            views = self.unfitted.views(history, covariates, context, names)
            on_device = [self._to_device(torch.from_numpy(array)) for array in (history, target)]
            passes.append((on_device[0], on_device[1], views and views.to(self._to_device)))
        return passes

    def _to_device(self, tensor: Tensor) -> Tensor:
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )

    def state(self) -> dict[str, Tensor]:
        tensors = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, optimizer in enumerate(self.optimizers):
            for parameter, values in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{index}/{parameter}/{name}": value for name, value in values.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        self.model.load_state_dict(under("model/"))
        for index, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in under(f"optimizer{index}/").items():
                parameter, name = key.split("/")
                state.setdefault(int(parameter), {})[name] = tensor.clone()
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
