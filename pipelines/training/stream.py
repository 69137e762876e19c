"""The batches of a run: sampled, read and augmented, a round of steps at a time. No Ray here."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from corpus import Corpus
from corpus.errors import UserError
from corpus.files.stores import expect_answer
from corpus.sampling.covariates import WindowCovariates, choose_covariates
from corpus.sampling.mixture import STRATA
from corpus.sampling.sampler import Sampler, Visits
from corpus.sampling.selection import Selection, select
from corpus.sampling.windows import Framing, read_windows
from corpus.store.manifest import Part
from kairos.training.pace import LONGEST
from kairos.training.preparing import Prepared, prepare
from pipelines.training.recipe import Recipe
from synth.augment import AugmentSettings, distort, is_mixed, resampling

SHAPES = 3  # the purpose tag of these random numbers; corpus.sampling has 1, 2 and 4
VISITS_AT_ONCE = 128  # read concurrently, and held as float64
VALIDATION_BATCH = 64


@dataclass(frozen=True)
class Windows:
    """One step's windows for some slots, each moved and scaled so that float32 holds it."""

    values: np.ndarray  # float32 [slots, context + horizon], NaN where missing
    context: int
    strata: np.ndarray  # [slots]
    # By row of `values`: float32 [members, context + horizon], and which of the members are categorical.
    # NaN where missing, and in the future of every member that is not known.
    covariates: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)  # of those rows' series, for messages

    @classmethod
    def of(cls, values: np.ndarray, context: int, recent: int = 0) -> "Windows":
        """From raw values that no mix drew. They are scaled by the history, or by its `recent` points."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = _scaled(values, values[:, :context][:, -recent:]).astype(np.float32)
        return cls(scaled, context, np.zeros(len(values), np.int8))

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
    """`selection` is that of the recipe's mixture. Giving it saves a pass over the catalog."""

    def __init__(
        self, corpus: Corpus, recipe: Recipe, validation: bool = False, selection: Selection | None = None
    ) -> None:
        self.selection = selection or select(corpus, recipe.mixture)
        self.corpus, self.recipe, self.shapes = corpus, recipe, np.array(recipe.shapes())
        self.augment = AugmentSettings.none() if validation else recipe.augment
        self.origins = 1 if validation else recipe.train.origins
        # Runs that differ in seed or batch size are validated on the same windows.
        size, seed = (VALIDATION_BATCH, 0) if validation else (recipe.train.batch_size, recipe.train.seed)
        per_visit = 16 if validation else recipe.stream.windows_per_visit
        self.covariate_slots = recipe.stream.covariate_slots if recipe.model.covariates else 0
        with_members = self.covariate_slots > 0
        self.sampler = Sampler(
            corpus,
            size,
            seed,
            recipe.drawn_mixture(),
            recipe.stream.held_out,
            validation,
            per_visit,
            with_members,
            self.selection,
            without_ends=recipe.stream.validate_by_source and not validation,
        )
        self.steps_per_round, self.early = self.sampler.steps_per_round, None
        if recipe.stream.real_from_step and not validation:
            generated = recipe.changed({"mixture": {"synthetic_share": 1}, "stream": {"real_from_step": 0}})
            self.early = Stream(corpus, generated, selection=self.selection)

    @property
    def rounds(self) -> int:
        """The most that the run can take."""
        steps = self.recipe.train.steps * (LONGEST if self.recipe.budget.hours else 1)
        return -(-steps // self.steps_per_round)

    def slots(self, rank: int, ranks: int) -> range:
        size = self.sampler.batch_size
        return range(size * rank // ranks, size * (rank + 1) // ranks)

    def round(self, number: int, slots: range, only: slice | None = None) -> list[Windows]:
        """The steps from number * steps_per_round on, for these slots of the global batch.

        `only` takes a slice of them in another order, in which the slots' visits take turns. A reader of
        every nth step then has whole visits to itself. That is for models without covariates, as a visit's
        windows choose their covariates together.
        """
        if self.early and number * self.steps_per_round < self.recipe.stream.real_from_step:
            return self.early.round(number, slots, only)
        random = np.random.default_rng([self.sampler.seed, SHAPES, number])
        turns = random.permutation(self.steps_per_round) + number * self.steps_per_round
        shapes = self.shapes[turns % len(self.shapes)]  # all shapes equally often, in random order
        visits = self.sampler.visits(number, slots)
        order = visits.step[:: len(slots)].T.ravel()[only] if only else np.arange(len(shapes))
        steps = {
            step: Windows(
                np.empty((len(slots), context + horizon), np.float32),
                context,
                np.empty(len(slots), np.int8),
            )
            for step, (context, horizon) in zip(order.tolist(), shapes[order].tolist(), strict=True)
        }
        for first in range(0, len(visits.part), VISITS_AT_ONCE):
            some = visits[first : first + VISITS_AT_ONCE]
            # A mixup partner comes from the same visit, which every split over workers keeps together.
            partners = np.roll(np.arange(some.key.size).reshape(some.key.shape), 1, 1).ravel()
            if len(steps) < len(shapes):
                some, partners = self._needed(some, partners, list(steps))
            if len(partners):
                self._fill(steps, some, partners, shapes)
        return list(steps.values())

    def _needed(self, visits: Visits, partners: np.ndarray, steps: list[int]) -> tuple[Visits, np.ndarray]:
        """The windows of these steps and those that are mixed into them, and the partners' new numbers."""
        assert not self.covariate_slots
        needed = np.isin(visits.step, steps).ravel()
        needed[partners[needed & is_mixed(visits.key.ravel(), self.augment)]] = True
        return visits.singly(needed), np.maximum(np.cumsum(needed) - 1, 0)[partners[needed]]

    def _fill(
        self, steps: dict[int, Windows], visits: Visits, partners: np.ndarray, shapes: np.ndarray
    ) -> None:
        before, after = np.moveaxis(shapes[visits.step], -1, 0)
        covariates = choose_covariates(
            self.sampler, visits, self.covariate_slots, self.recipe.stream.related_chance
        )
        grouped = np.zeros(visits.key.shape, bool)
        grouped[covariates.visit, covariates.window] = True
        stride, pooled = resampling(visits.key, visits.stop - visits.start, self.augment)
        stride = np.where(grouped, np.abs(stride), stride)  # a cause stays ahead of its effect
        windows, members = read_windows(
            self.corpus, visits, Framing(before, after, stride, pooled), covariates
        )
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows counts as missing
            self._distort(windows, visits.key.ravel(), partners, grouped.ravel(), before.ravel())
            _add_covariates(steps, visits, covariates, members, self.corpus.manifest.parts)
            for number in steps.keys() & np.unique(visits.step).tolist():
                rows, step = np.flatnonzero(visits.step == number), steps[number]
                values, visit = np.stack([windows[row] for row in rows]), rows // visits.step.shape[1]
                step.values[visits.slot[visit]] = _scaled(
                    values, values[:, : step.context][:, -self.recipe.model.context :]
                )
                step.strata[visits.slot[visit]] = visits.stratum[visit]

    def _distort(
        self,
        windows: list[np.ndarray],
        keys: np.ndarray,
        partners: np.ndarray,
        grouped: np.ndarray,
        before: np.ndarray,
    ) -> None:
        """Augment the windows in place.

        A target with covariates gets only gaps. A flipped one would have its floor above it, which no
        multiplicative effect explains. The other changes would move it without its causes, and by amounts
        that they measure on the whole window, its future included.
        """
        rows = np.flatnonzero(grouped)
        in_groups = [windows[row].copy() for row in rows]
        distort(windows, keys, partners, before, self.augment)
        only_gaps = AugmentSettings.none().model_copy(update={"missing_spans": self.augment.missing_spans})
        distort(in_groups, keys[rows], np.arange(len(rows)), before[rows], only_gaps)
        for row, window in zip(rows, in_groups, strict=True):
            windows[row] = window

    def prepared(self, number: int, slots: range) -> list[Prepared]:
        """A round, with its adjustments made and its covariates fitted."""
        steps, model, origins = self.round(number, slots)[::-1], self.recipe.model, self.origins
        return [prepare(steps.pop(), model, origins) for _ in range(len(steps))]  # never two rounds in memory

    def from_step(self, step: int, slots: range) -> Iterator[Prepared]:
        """The run's steps from this one on, read by a thread that stays a round ahead."""
        first, skip = divmod(step, self.steps_per_round)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self.prepared, first, slots)
            for number in range(first + 1, self.rounds + 1):
                ready = ahead.result()
                if number < self.rounds:
                    ahead = pool.submit(self.prepared, number, slots)
                yield from ready[skip:]
                skip = 0


def _scaled(values: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Each row moved and scaled so that its part which the model is `shown` runs from 0 to 1."""
    low = np.fmin.reduce(shown, 1, keepdims=True)
    spread = np.fmax.reduce(shown, 1, keepdims=True) - low
    moved = values - low
    moved /= np.where(spread > 0, spread, 1)
    return moved


def _add_covariates(
    steps: dict[int, Windows],
    visits: Visits,
    covariates: WindowCovariates,
    members: list[np.ndarray],
    parts: Sequence[Part],
) -> None:
    """Hand each window's members to its step: numbers scaled, categories as their codes."""
    owner = np.ravel_multi_index((covariates.visit, covariates.window), visits.step.shape)
    for first, size in zip(*np.unique(owner, return_index=True, return_counts=True)[1:], strict=True):
        values, categorical = (
            np.stack(members[first : first + size]),
            covariates.categorical[first : first + size],
        )
        values = np.where(categorical[:, None], values, _scaled(values, values)).astype(np.float32)
        visit, window = covariates.visit[first], covariates.window[first]
        step, row, part = (
            steps[visits.step[visit, window]],
            int(visits.slot[visit]),
            parts[visits.part[visit]],
        )
        step.covariates[row] = values, categorical
        step.names[row] = f"{part.dataset}, part {part.id}, offset {visits.start[visit, window]}"


def open_unchanged(path: str, fingerprint: str) -> Corpus:
    expect_answer(path)
    corpus = Corpus.open(path)
    if corpus.fingerprint != fingerprint:
        raise UserError(f"{path} was rebuilt during the run: restore it, or start anew with --init")
    return corpus
