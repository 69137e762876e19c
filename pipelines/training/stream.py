"""The batches of a run: sampled, read and augmented, a round of steps at a time. No Ray here."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import numpy as np

from corpus import Corpus
from corpus.errors import UserError
from corpus.sampling.mixture import STRATA
from corpus.sampling.sampler import Sampler, Visits
from corpus.sampling.windows import read_windows
from pipelines.training.recipe import Recipe
from synth.augment import AugmentSettings, distort, resampling

SHAPES = 3  # the purpose tag of these random numbers; the sampler has 1 and 2
VISITS_AT_ONCE = 128  # read concurrently, and held as float64
VALIDATION_BATCH = 64


@dataclass(frozen=True)
class Windows:
    """One step's windows for some slots, each moved and scaled so that float32 holds it."""

    values: np.ndarray  # float32 [slots, context + horizon], NaN where missing
    context: int
    strata: np.ndarray  # [slots]

    @property
    def history(self) -> np.ndarray:
        return self.values[:, : self.context]

    @property
    def target(self) -> np.ndarray:
        return self.values[:, self.context :]

    @property
    def sources(self) -> dict[str, int]:
        return dict(zip(STRATA, np.bincount(self.strata, minlength=len(STRATA)).tolist(), strict=True))


class Stream:
    def __init__(self, corpus: Corpus, recipe: Recipe, validation: bool = False) -> None:
        self.corpus, self.recipe, self.shapes = corpus, recipe, np.array(recipe.shapes())
        self.augment = AugmentSettings.none() if validation else recipe.augment
        # Runs that differ in seed or batch size are validated on the same windows.
        size, seed = (VALIDATION_BATCH, 0) if validation else (recipe.train.batch_size, recipe.train.seed)
        per_visit = 16 if validation else recipe.stream.windows_per_visit
        self.sampler = Sampler(
            corpus, size, seed, recipe.mixture, recipe.stream.held_out, validation, per_visit
        )
        self.steps_per_round = self.sampler.steps_per_round

    def slots(self, rank: int, ranks: int) -> range:
        size = self.sampler.batch_size
        return range(size * rank // ranks, size * (rank + 1) // ranks)

    def round(self, number: int, slots: range) -> list[Windows]:
        """The steps from number * steps_per_round on, for these slots of the global batch."""
        random = np.random.default_rng([self.sampler.seed, SHAPES, number])
        turns = random.permutation(self.steps_per_round) + number * self.steps_per_round
        shapes = self.shapes[turns % len(self.shapes)]  # all shapes equally often, in random order
        steps = [
            Windows(
                np.empty((len(slots), context + horizon), np.float32), context, np.empty(len(slots), np.int8)
            )
            for context, horizon in shapes.tolist()
        ]
        visits = self.sampler.visits(number, slots)
        for first in range(0, len(visits.part), VISITS_AT_ONCE):
            self._fill(steps, visits[first : first + VISITS_AT_ONCE], shapes)
        return steps

    def _fill(self, steps: list[Windows], visits: Visits, shapes: np.ndarray) -> None:
        before, after = np.moveaxis(shapes[visits.step], -1, 0)
        stride, pooled = resampling(visits.key, visits.stop - visits.start, self.augment)
        windows = read_windows(self.corpus, visits, before, after, stride, pooled)
        rows = np.arange(visits.key.size).reshape(visits.key.shape)
        flat, boundary = windows.reshape(rows.size, -1), int(before.max())
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows counts as missing
            # A mixup partner comes from the same visit, which every split over workers keeps together.
            distort(flat, visits.key.ravel(), np.roll(rows, 1, 1).ravel(), boundary, self.augment)
            for number in np.unique(visits.step).tolist():
                visit, window = np.nonzero(visits.step == number)
                step, first = steps[number], boundary - steps[number].context
                values = windows[visit, window, first : first + step.values.shape[1]]
                low = np.fmin.reduce(values[:, : step.context], 1, keepdims=True)
                spread = np.fmax.reduce(values[:, : step.context], 1, keepdims=True) - low
                step.values[visits.slot[visit]] = (values - low) / np.where(spread > 0, spread, 1)
                step.strata[visits.slot[visit]] = visits.stratum[visit]

    def from_step(self, step: int, slots: range) -> Iterator[Windows]:
        """Every step from this one on, read by a thread that stays a round ahead."""
        first, skip = divmod(step, self.steps_per_round)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self.round, first, slots)
            for number in count(first + 1):
                ready, ahead = ahead.result(), pool.submit(self.round, number, slots)
                yield from ready[skip:]
                skip = 0


def open_unchanged(path: str, fingerprint: str) -> Corpus:
    corpus = Corpus.open(path)
    if corpus.fingerprint != fingerprint:
        raise UserError(f"{path} was rebuilt during the run: restore it, or start anew with --init")
    return corpus


def validation_windows(corpus: Corpus, recipe: Recipe, rank: int, ranks: int) -> list[Windows] | None:
    """This rank's share of the fixed validation windows, or None if the corpus is too small to spare any."""
    stream = Stream(corpus, recipe, validation=True)
    if stream.sampler.empty:
        return None
    slots = stream.slots(rank, ranks)
    return stream.round(0, slots) if slots else []
