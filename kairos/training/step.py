"""One optimiser step over all ranks. On a GPU, nothing in it waits for the device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kairos.model.loss import weigh_by_sharpness, window_loss
from kairos.model.network import KairosModel, LaterOrigins, Output
from kairos.model.resolutions import FAR
from kairos.model.scaling import Scale
from kairos.precision import tf32
from kairos.regression.batches import ViewBatch
from kairos.summary.losses import tail_loss
from kairos.training.memory import windows_that_fit
from kairos.training.optimizers import make_optimizers
from kairos.training.origins import spread_origins
from kairos.training.preparing import Batch, Prepared, Unfitted, prepare
from kairos.training.ranks import sum_over_ranks, world_size
from kairos.training.settings import TrainSettings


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

    def forward(
        self, history: Tensor, target: Tensor, views: ViewBatch | None, origins: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Every window trains the forecast without covariates. One with views trains the blend as well."""
        later, horizon = None, target.shape[1]
        if origins > 1:
            history, later, target = spread_origins(
                history, target, origins, views.rows if views else None, self.model.config
            )
        scale = Scale.of(history[:, -self.model.config.context :])
        # Later values can leave the history's scale by any amount.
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
        elif self.model.blending:  # DDP would wait for the device, to learn whether another rank used them
            total = total + 0 * sum(parameter.sum() for parameter in self.model.blending.parameters())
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
        self.objective = Objective(model, settings.compile, settings)
        if settings.compile:
            for layer in (*model.encoder, *model.decoder):
                layer.forward = _compiled(layer.forward)
        self.unfitted = Unfitted()
        self._parameters = list(model.parameters())
        self._parallel: nn.Module = self.objective
        if world_size() > 1:
            # Looking for unused parameters also stops DDP from reordering its buckets after its first
            # step, which would round a continued run's sums differently from an unbroken one's.
            self._parallel = DistributedDataParallel(
                self.objective, forward_sync_buffers=False, find_unused_parameters=True
            )

    def step(self, number: int, batch: Batch | Prepared) -> StepResult:
        """`number` counts from 0. Gradients of micro-batches add up to the whole batch's."""
        with tf32(self.settings.precision == "tf32"):
            return self._step(number, prepare(batch, self.model.config, self.settings.origins))

    def _step(self, number: int, batch: Prepared) -> StepResult:
        settings, passes = self.settings, self._passes(batch)
        self.unfitted.add(batch.fits)
        for parameter in self._parameters:
            parameter.grad = None
        sums = []
        for index, inputs in enumerate(passes, 1):
            later = isinstance(self._parallel, DistributedDataParallel) and index < len(passes)
            with self._parallel.no_sync() if later else nullcontext():  # type: ignore[operator]
                loss, statistics = self._parallel(*inputs, batch.origins)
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
    def validate(self, batches: Sequence[Batch | Prepared]) -> float:
        """The mean loss of all ranks' validation windows."""
        sums = torch.zeros(2, device=self.device)
        for batch in batches:
            for history, target, views in self._passes(prepare(batch, self.model.config)):
                sums[0] += self.objective(history, target, views)[1][0]
                sums[1] += len(history)
        loss, windows = sum_over_ranks(sums).tolist()
        return loss / windows if windows else torch.nan

    def _passes(self, batch: Prepared) -> list[tuple[Tensor, Tensor, ViewBatch | None]]:
        """History, target and views, in micro-batches."""
        count = -(-len(batch.history) // self.micro_batch_size)
        size, passes = -(-len(batch.history) // count), []
        for first in range(0, len(batch.history), size):
            history, target = (
                self._to_device(torch.from_numpy(array[first : first + size]))
                for array in (batch.history, batch.target)
            )
            views = batch.views and batch.views.among(first, first + size)
            passes.append((history, target, views and views.to(self._to_device)))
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


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """One layer, for training only. All layers of a kind then share a few graphs, whatever the shapes."""
    compiled = torch.compile(forward, dynamic=True)
    return lambda *inputs: (compiled if torch.is_grad_enabled() else forward)(*inputs)
