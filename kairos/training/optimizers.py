"""AdamW with the paper's separate DRoPE rate, and Muon for the hidden matrices as an option."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from kairos.model.network import KairosModel
from kairos.training.ranks import rank, sum_over_ranks, world_size
from kairos.training.settings import TrainSettings

MOMENTUM = 0.9
# Output layers; the coarser experts, whose wide inputs cost Muon more time than they repay; and the
# blending network, which has no gradient in a step without covariates.
NOT_MUON = (
    "head.output",
    "head.skip",
    "anchoring.gates",
    "extrapolation.gates",
    "tails.gates",
    *(f"tokenizer.experts.{i}" for i in range(1, 10)),
    "blending",
)


def orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of [matrices, rows, columns] near 1, with rows <= columns.

    Five quintic Newton-Schulz steps, with the coefficients of Jordan et al.'s Muon.
    """
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-6)  # a gradient that is only rounding noise stays small
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised and scaled to AdamW's typical size so that they share a rate.

    Matrices of one shape are processed together, which is what makes it cheap for small models.
    """

    found_inf: Tensor  # 1 skips the step, as in the fused AdamW

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        keep = 1 - self.found_inf
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            gradient = matrix.grad.nan_to_num_(0.0, 0.0, 0.0)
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
                update[ours] = orthogonalise(directions) * (0.2 * directions.shape[2] ** 0.5)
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
        elif parameter.ndim == 1 or name.startswith(("forecast_tokens", "tokenizer.router")):
            roles["plain"].append(parameter)
        elif settings.optimizer == "muon" and not name.startswith(NOT_MUON):
            roles["muon"].append(parameter)
        else:
            roles["matrices"].append(parameter)
    rate, decay = settings.learning_rate, settings.weight_decay
    groups = [
        {"params": roles["matrices"], "lr": rate, "weight_decay": decay},
        {"params": roles["plain"], "lr": rate, "weight_decay": 0.0},
        {"params": roles["drope"], "lr": settings.drope_learning_rate, "weight_decay": 0.0},
    ]
    optimizers: list[Optimizer] = [AdamW(groups, betas=(0.9, 0.98), fused=True)]
    if roles["muon"]:
        optimizers.append(Muon(roles["muon"], rate, decay))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["full_lr"] = group["lr"]
    return optimizers
