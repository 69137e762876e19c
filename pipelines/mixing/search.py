"""Gradient alignment, as in DoGE, with the optimiser's own steps in the place of the target's gradient.

Each round starts from a trained proxy model and trains it briefly twice: on the current mix, and on the
target. The difference of the two, d, is the direction in which the target wants the weights to move. A
source's score is the slope of its loss along d, from forward passes at the first model plus and minus d. To
first order, training on a source lowers the target's loss in proportion to that score. The shares are then
multiplied by exp(score), and the next round starts from the model that saw the mix, so a source's score
falls as the model gets enough of it.

Unlike a plain gradient, d is scaled as training scales it, so a few steep directions do not decide all
scores. Forward passes give a score for every window, and so its noise.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from corpus import Corpus
from corpus.errors import UserError
from corpus.sampling.selection import Selection
from corpus.sampling.sources import source_shares, sources
from corpus.tasks import MapTasks
from kairos.model.loss import weigh_by_sharpness, window_loss
from kairos.model.network import KairosModel
from kairos.model.scaling import Scale
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from pipelines.mixing.target import Target
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream, Windows

ROUNDS = 8
TRIAL = {"steps": 28, "learning_rate": 1e-3, "warmup_share": 0.1, "decay_share": 0.9}  # a brief training
STEP_SIZE = 0.7  # the change of a share's logarithm, for a score one deviation above the others'
LARGEST_SCORE = 2.5  # deviations that count in one round
LARGEST_FACTOR = 16  # of a share: a short trial cannot tell when a long run would overfit a small dataset
FULLY_SCORED = 64  # sources; any more share the same number of windows
SOURCES_PER_TASK = 8


@dataclass(frozen=True)
class Estimate:
    """Of one source. The score is for one draw, in per cent of the mean loss; the whole mix has 0."""

    source: str
    score: float
    error: float  # its standard error over the rounds
    before: float  # its share of the draws
    after: float

    @property
    def effect(self) -> float:
        """What all its draws do, beside as many average ones: to first order, what dropping it would undo."""
        return self.score * self.before


@dataclass(frozen=True)
class Sources:
    """The sources that a recipe without covariates draws, and streams that draw them in other shares."""

    corpus: Corpus
    recipe: Recipe
    selection: Selection
    names: list[str]
    shares: np.ndarray
    of_part: np.ndarray  # each part's number among the names; len(names) if it is not drawn

    @classmethod
    def of(cls, stream: Stream) -> "Sources":
        shares = source_shares(stream.corpus, stream.sampler.mixture)
        if len(shares) < 2:
            raise UserError(f"there is nothing to mix: only {min(shares)} can be drawn")
        number = {name: index for index, name in enumerate(shares)}
        of_part = np.array([number.get(name, len(shares)) for name in sources(stream.corpus)])
        return cls(
            stream.corpus, stream.recipe, stream.selection, [*shares], np.array([*shares.values()]), of_part
        )

    def stream(self, shares: np.ndarray, seed: int, batch_size: int) -> Stream:
        recipe, census = self.recipe, self.selection.census
        census = replace(census, factor=census.factor * np.append(shares / self.shares, 0)[self.of_part])
        real = {dataset.name for dataset in self.corpus.manifest.datasets if dataset.origin == "real"}
        synthetic = shares @ [name not in real for name in self.names]
        changes = {
            "mixture": recipe.mixture.model_copy(update={"synthetic_share": synthetic}),
            "train": recipe.train.model_copy(update={"seed": seed, "batch_size": batch_size}),
            "stream": recipe.stream.model_copy(update={"windows_per_visit": 2}),  # a round is then short
        }
        return Stream(
            self.corpus, recipe.model_copy(update=changes), False, replace(self.selection, census=census)
        )


def search(
    drawn: Sources,
    model: KairosModel,
    target: Target,
    rounds: int = ROUNDS,
    map_tasks: MapTasks = map,
    on_round: Callable[[], None] = lambda: None,
) -> list[Estimate]:
    """Every source, the most helpful first."""
    numbers = range(len(drawn.names))
    tasks = [numbers[first : first + SOURCES_PER_TASK] for first in numbers[::SOURCES_PER_TASK]]
    shares, scores = [drawn.shares], []
    for seed in np.random.default_rng(drawn.recipe.train.seed).integers(2**32 - 1, size=rounds).tolist():
        trials = dict(map_tasks(partial(_trial, model, drawn, shares[-1], target, seed), ["mix", "target"]))
        model = trials["mix"]
        found = dict(map_tasks(partial(_slopes, model, trials["target"], drawn, seed + 1), tasks))
        slope, variance, loss = np.concatenate([found[task] for task in tasks], axis=1)
        slope -= slope @ shares[-1]
        scores.append(100 * slope / (loss @ shares[-1] or 1))
        shares.append(updated(shares[-1], slope, variance, drawn.shares))
        on_round()

    learnt = np.mean(shares[rounds // 2 + 1 :], axis=0)  # single rounds are noisy, and early ones far off
    errors = np.std(scores, axis=0, ddof=1) / rounds**0.5
    columns = (array.tolist() for array in (np.mean(scores, axis=0), errors, drawn.shares, learnt))
    return sorted(map(Estimate, drawn.names, *columns), key=lambda estimate: -estimate.effect)


def updated(shares: np.ndarray, slope: np.ndarray, variance: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Each slope is first shrunk by its noise, so slopes that differ by no more than noise move nothing."""
    signal = slope.var() - variance.mean()
    if not signal > 0:
        return shares
    deviations = slope * signal / (signal + variance) / slope.std()
    shares = shares * np.exp(STEP_SIZE * deviations.clip(-LARGEST_SCORE, LARGEST_SCORE))
    shares = np.minimum(shares / shares.sum(), LARGEST_FACTOR * start)
    return shares / shares.sum()


def _trial(
    model: KairosModel, drawn: Sources, shares: np.ndarray, target: Target, seed: int, data: str
) -> tuple[str, KairosModel]:
    settings = drawn.recipe.train.model_copy(update=TRIAL)
    batches: Iterable[Windows] = target.batches(
        drawn.recipe.shapes(), settings.batch_size, seed, model.config.context
    )
    if data == "mix":
        stream = drawn.stream(shares, seed, settings.batch_size)
        rounds = range(-(-settings.steps // stream.steps_per_round))
        batches = (step for number in rounds for step in stream.round(number, stream.slots(0, 1)))
    trainer = Trainer(copy.deepcopy(model), settings)
    for step, batch in zip(range(settings.steps), batches, strict=False):
        trainer.step(step, batch)
    trainer.model.zero_grad()
    return data, trainer.model


@torch.no_grad()
def _slopes(
    model: KairosModel, tuned: KairosModel, drawn: Sources, seed: int, numbers: range
) -> tuple[range, np.ndarray]:
    """For these sources: the mean fall of the loss towards `tuned`, that mean's variance, and the loss."""
    towards, away = copy.deepcopy(model), copy.deepcopy(model)
    for ahead, behind, goal in zip(towards.parameters(), away.parameters(), tuned.parameters(), strict=True):
        ahead.copy_(goal)
        behind.mul_(2).sub_(goal)

    rows = max(1, drawn.recipe.train.batch_size // 16 * FULLY_SCORED // max(len(drawn.names), FULLY_SCORED))
    by_shape = defaultdict(list)  # with one seed, all sources get the same shapes
    for number in numbers:
        alone = drawn.stream(1.0 * (np.arange(len(drawn.names)) == number), seed, rows)
        for step in alone.round(0, range(rows)):
            by_shape[step.context, step.values.shape[1]].append(step.values)
    settings, found = drawn.recipe.train, []
    for (context, _), steps in by_shape.items():
        parts = torch.from_numpy(np.concatenate(steps)).split(256)
        both = torch.cat([_fall_and_loss([away, towards], part, context, settings) for part in parts], 1)
        found.append(both.view(2, len(numbers), -1))
    fall, loss = torch.cat(found, 2).nan_to_num(0, 0, 0).double().numpy()
    return numbers, np.stack([fall.mean(1), fall.var(1) / fall.shape[1], loss.mean(1)])


def _fall_and_loss(
    models: Sequence[KairosModel], windows: torch.Tensor, context: int, settings: TrainSettings
) -> torch.Tensor:
    """[2, windows]: half the difference of the two models' losses, and their mean, weighed as in training."""
    history, target = windows[:, :context], windows[:, context:]
    scale = Scale.of(history[:, -models[0].config.context :])
    forecasts = [model(scale.standardise(history), target.shape[1]).quantiles for model in models]
    first, second = (window_loss(quantiles, target, scale, settings.equal_steps) for quantiles in forecasts)
    halves = torch.stack([first - second, first + second]) / 2
    return weigh_by_sharpness(halves, (forecasts[0] + forecasts[1]) / 2, target, settings.sharpness_power)
