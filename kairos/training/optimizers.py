"""AdamW with the paper's separate DRoPE rate, and Muon for the hidden matrices as an option."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from kairos.model.network import KairosModel
from kairos.training.ranks import rank, sum_over_ranks, world_size
from kairos.training.settings import TrainSettings

# The coefficients of each step, by the number of steps. Five are those of Jordan et al.'s Muon. Of the three,
# each is the odd quintic nearest to 1 over the range that the one before left, as in the Polar Express of
# Amsel et al.: singular values down to a hundredth of the largest end from 0.72 to 1.28. They train as well.
NEWTON_SCHULZ = {
    3: ((8.0172, -22.941, 16.6113), (3.6119, -2.6521, 0.5123), (2.661, -1.9451, 0.4357)),
    5: ((3.4445, -4.7750, 2.0315),) * 5,
}
MOMENTUM = 0.9
# Output layers; the coarser experts, whose wide inputs cost Muon more time than they repay; and the
# blending network, which has no gradient in a step without covariates.
NOT_MUON = (
    "head.output",
    "head.skip",
    "anchoring.gates",
    "coarse.anchoring.gates",
    "coarse.gates",
    "extrapolation.gates",
    "tails.gates",
    *(f"tokenizer.experts.{i}" for i in range(1, 10)),
    "blending",
)


def orthogonalise(x: Tensor, steps: int) -> Tensor:
    """Bring the singular values of [matrices, rows, columns] near 1, with rows <= columns.

    Each Newton-Schulz step is x <- (a + b G + c G^2) x, with G = x x'. For a wide matrix it is cheaper to
    step G itself and to collect the factors, but bf16 rounds G too coarsely for that.
    """
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-6)  # a gradient that is only rounding noise stays small
    on_gram, factors = x.dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1], None
    gram = x @ x.mT
    square = gram @ gram
    if steps == 3:  # which start from a tighter bound on the largest eigenvalue than the norm above
        largest = square.norm(dim=(1, 2), keepdim=True).sqrt().clamp_min(1e-3)
        x, gram, square = x.div_(largest.sqrt()), gram.div_(largest), square.div_(largest**2)
    for step, (a, b, c) in enumerate(NEWTON_SCHULZ[steps], 1):
        factor = square.mul_(c).add_(gram, alpha=b)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        if on_gram:
            factors = factor if factors is None else factor @ factors
        else:
            x = factor @ x
        if step < steps:
            gram = factor @ gram @ factor if on_gram else x @ x.mT
            square = gram @ gram
    return x if factors is None else factors @ x


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised and scaled to AdamW's typical size so that they share a rate.

    Matrices of one shape are processed together, which is what makes it cheap for small models.
    """

    found_inf: Tensor  # 1 skips the step, as in the fused AdamW

    def __init__(self, matrices: Iterable[Tensor], settings: TrainSettings) -> None:
        super().__init__(matrices, {"lr": settings.learning_rate, "weight_decay": settings.weight_decay})
        self.steps = settings.newton_schulz_steps
        self.dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        keep = 1 - self.found_inf
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if "momentum" not in self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum, gradient = self.state[matrix]["momentum"], matrix.grad.nan_to_num_(0.0, 0.0, 0.0)
            momentum.lerp_(gradient, keep * (1 - MOMENTUM))
            pair = (matrix, gradient.lerp(momentum, MOMENTUM))
            wide = pair if matrix.shape[0] <= matrix.shape[1] else (pair[0].T, pair[1].T)
            by_shape[wide[0].shape].append(wide)
        # Each rank orthogonalises its share of each shape. Adding the others' zeros rounds nothing.
        sizes = [len(pairs) * shape.numel() for shape, pairs in by_shape.items()]
        flat, turn = keep.new_zeros(sum(sizes)), rank()
        updates = [part.view(-1, *shape) for part, shape in zip(flat.split(sizes), by_shape, strict=True)]
        for pairs, update in zip(by_shape.values(), updates, strict=True):
            ours = slice(turn % world_size(), None, world_size())
            if pairs[ours]:
                directions = torch.stack([direction for _, direction in pairs[ours]])
                update[ours] = orthogonalise(directions.to(self.dtype), self.steps) * (
                    0.2 * directions.shape[2] ** 0.5
                )
            turn -= len(pairs)
        sum_over_ranks(flat)
        for pairs, update in zip(by_shape.values(), updates, strict=True):
            for (matrix, _), change in zip(pairs, update, strict=True):
                matrix.addcmul_(change.add_(matrix, alpha=group["weight_decay"]), keep, value=-group["lr"])


def make_optimizers(model: KairosModel, settings: TrainSettings) -> list[Optimizer]:
    roles: dict[str, list[Tensor]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name.startswith("drope."):
            roles["drope"].append(parameter)
        elif parameter.ndim == 1 or name.startswith(
            ("forecast_tokens", "tokenizer.router", "tokenizer.resolutions")
        ):
            roles["plain"].append(parameter)
        elif settings.optimizer == "muon" and not name.startswith(NOT_MUON):
            roles["muon"].append(parameter)
        else:
            roles["matrices"].append(parameter)
    rate, decay = settings.learning_rate, settings.weight_decay
    blend = set(model.blending.parameters() if model.blending else ())
    groups = [
        # On a corpus without covariates, decay would erase the blend. A checkpoint needs this order.
        *(
            {"params": list(run), "lr": rate, "weight_decay": 0.0 if of_blend else decay}
            for of_blend, run in groupby(roles["matrices"], blend.__contains__)
        ),
        {"params": roles["plain"], "lr": rate, "weight_decay": 0.0},
        {"params": roles["drope"], "lr": settings.drope_learning_rate, "weight_decay": 0.0},
    ]
    optimizers: list[Optimizer] = [AdamW(groups, betas=(0.9, 0.98), fused=True)]
    if roles["muon"]:
        optimizers.append(Muon(roles["muon"], settings))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["full_lr"] = group["lr"]
    return optimizers
