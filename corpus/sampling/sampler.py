"""Where each training window comes from, as a pure function of the seed and the step.

Steps are drawn in rounds. In a round each slot of the global batch makes a few visits. A visit picks
one block of one part and takes several windows there, each for another step, so that one request
serves them all while a batch never holds two windows of one visit. A visit belongs to one slot,
so a worker reads only what its own slots need, whatever the number of workers.

Each window by itself is still drawn exactly by the mixture: the cell by systematic sampling, which
keeps every stratum of every batch within one slot of its quota, then the series by its capped size
(synthetic ones equally), then the forecast's start uniformly. Only the catalogs of visited parts are read.
"""

from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from corpus.errors import UserError
from corpus.sampling.mixture import SYNTHETIC, Census, MixtureSettings, mixture_of
from corpus.sampling.part_index import HOLD_OUT_EVERY, PartIndex, end_of, read_index
from corpus.sampling.selection import Selection
from corpus.store.corpus import Corpus

VISIT_POINTS = 32_768  # of the block that a visit picks
CACHED_PARTS = 512
CACHED_SERIES = 4_000_000
WINDOWS_PER_ROUND = 8192
TRAINING, VALIDATION = 1, 2  # purposes of random numbers


@dataclass(frozen=True)
class Visits:
    """[visits] and [visits, windows] arrays. Positions are indexes into the part's values."""

    part: np.ndarray
    stratum: np.ndarray
    slot: np.ndarray  # counted from the first slot that was asked for
    step: np.ndarray  # [visits, windows], counted from the round's first
    start: np.ndarray  # [visits, windows] of the series
    stop: np.ndarray  # [visits, windows] of the series
    origin: np.ndarray  # [visits, windows] the first point to forecast
    key: np.ndarray  # [visits, windows] uint64, for each window's own random choices

    def __getitem__(self, rows: slice) -> "Visits":
        return Visits(**{name: array[rows] for name, array in vars(self).items()})

    def singly(self, chosen: np.ndarray) -> "Visits":
        """The windows that are true in [visits x windows], each as a visit of its own."""
        visit, window = np.nonzero(chosen.reshape(self.step.shape))
        return Visits(
            **{name: a[visit] if a.ndim == 1 else a[visit, window, None] for name, a in vars(self).items()}
        )


class Sampler:
    """Draws from the training series or, with `validation`, from those that training never sees.

    These are the datasets in `held_out` or, without any, every 32nd series of each cell.
    `with_members` also loads the groups, for `choose_covariates`; it does not change what is drawn.
    With `without_ends`, no window reaches into a series' end, which is kept for validating by source.
    """

    def __init__(
        self,
        corpus: Corpus,
        batch_size: int,
        seed: int,
        settings: MixtureSettings | None = None,
        held_out: Collection[str] = (),
        validation: bool = False,
        windows_per_visit: int | None = None,
        with_members: bool = False,
        selection: Selection | None = None,
        without_ends: bool = False,
    ) -> None:
        self.corpus, self.batch_size, self.seed = corpus, batch_size, seed
        self.validation, self.by_series, self.with_members = validation, not held_out, with_members
        if selection is None or (validation and held_out):  # what a run leaves out can still validate it
            selection = Selection(Census.of(corpus.manifest))
        self.selection, self.without_ends = selection, without_ends
        names = {dataset.name for dataset in corpus.manifest.datasets}
        if unknown := sorted(set(held_out) - names):
            raise UserError(f"{corpus.path} has no dataset named {unknown[0]!r} to hold out")

        without = names - set(held_out) if validation and held_out else held_out
        self.mixture = mixture_of(corpus.manifest, settings, without, selection.census)
        share = self.mixture.share
        if validation and self.by_series:
            share = share * (self.mixture.series >= HOLD_OUT_EVERY)
        if not validation and not share.any():
            raise UserError(f"{corpus.path} has no kept series with a weight above 0 to train on")
        if validation and held_out and not share.any():
            raise UserError(
                f"no series to validate on: {', '.join(held_out)} has none kept, or a weight of 0"
            )
        self._cells = np.flatnonzero(share)
        self._edges = np.cumsum(share[self._cells]) / (share.sum() or 1)

        # Past the cache, a visit also costs a request for its part's catalog and one for its shard's index.
        self.windows_per_visit = windows_per_visit or (8 if len(corpus.parts) <= CACHED_PARTS else 16)
        visits_per_slot = WINDOWS_PER_ROUND // (self.windows_per_visit * batch_size)
        self._visits_per_slot = 1 if validation else min(max(visits_per_slot, 1), 16)
        self.steps_per_round = self._visits_per_slot * self.windows_per_visit
        self._indexes: OrderedDict[int, PartIndex] = OrderedDict()
        self._cached_series = 0

    @property
    def empty(self) -> bool:
        return not len(self._cells)

    def visits(self, round_number: int, slots: range) -> Visits:
        """The visits of these slots. Random numbers are drawn for all slots, then sliced."""
        purpose = VALIDATION if self.validation else TRAINING
        random = np.random.default_rng([self.seed, purpose, round_number])
        per_slot, size, windows = self._visits_per_slot, self.batch_size, self.windows_per_visit
        # In golden-ratio order, every run of slots spans the whole mix, so ranks get equal work.
        order = np.argsort(np.argsort(np.arange(size) * 0.6180339887498949 % 1))
        teeth = (random.random((per_slot, 1)) + order) / size
        found = np.searchsorted(self._edges[:-1], teeth, side="right")
        cell = self._cells[found[:, slots]].ravel()
        uniform = random.random((per_slot, size, 1 + windows))[:, slots].reshape(len(cell), -1)
        key = random.integers(2**64, size=(per_slot, size, windows), dtype=np.uint64)[:, slots]
        step = random.permutation(self.steps_per_round).reshape(per_slot, windows).repeat(len(slots), axis=0)

        part = self.mixture.part[cell]
        start, stop, origin = places = np.empty((3, len(cell), windows), np.int64)
        indexes = self.indexes_of(np.unique(part).tolist())
        for one in np.unique(cell):
            rows = cell == one
            places[:, rows] = self._place(one, indexes[self.mixture.part[one]], uniform[rows])
        slot = np.tile(np.arange(len(slots)), per_slot)
        return Visits(
            part, self.mixture.stratum[cell], slot, step, start, stop, origin, key.reshape(len(cell), -1)
        )

    def _place(self, cell: int, index: PartIndex, uniform: np.ndarray) -> tuple[np.ndarray, ...]:
        """Start, stop and origin of each window of each visit to one cell."""
        ours = index.tier == self.mixture.tier[cell]
        if self.by_series:
            ours &= index.held_out == self.validation
        offset, length, weights = index.offset[ours], index.length[ours], index.weight[ours]
        if self.without_ends:
            length = length - end_of(length)
        # The series' weights lie end to end on a line, which maps in order onto their possible origins.
        if self.mixture.stratum[cell] == SYNTHETIC:  # groups differ in length, and the short ones matter too
            weights = np.full(len(weights), weights.max())
        ends = np.cumsum(weights, dtype=np.float64)
        line = np.column_stack([np.r_[0, ends[:-1]], ends]).ravel()
        first = offset + np.clip(length // 4, 1, 128)  # leave some history
        positions = np.column_stack([first, offset + length]).ravel()

        block = np.interp(uniform[:, :1] * ends[-1], line, positions) // VISIT_POINTS * VISIT_POINTS
        low, high = (np.interp(edge, positions, line) for edge in (block, block + VISIT_POINTS))
        at = low + uniform[:, 1:] * (high - low)
        series = np.searchsorted(ends[:-1], at, side="right")
        stop = (offset + length)[series]
        return (
            offset[series],
            stop,
            np.clip(np.interp(at, line, positions).astype(np.int64), first[series], stop - 1),
        )

    def indexes_of(self, parts: list[int]) -> dict[int, PartIndex]:
        """These parts' catalogs, by their numbers in the manifest. The most recently used are kept."""
        absent = [part for part in parts if part not in self._indexes]
        with ThreadPoolExecutor(1 if self.corpus.folder.local else 32) as pool:
            for part, index in zip(absent, pool.map(self._read_index, absent), strict=True):
                self._indexes[part] = index
                self._cached_series += len(index)
        for part in parts:
            self._indexes.move_to_end(part)
        found = {part: self._indexes[part] for part in parts}
        while self._cached_series > CACHED_SERIES:
            self._cached_series -= len(self._indexes.popitem(last=False)[1])
        return found

    def _read_index(self, number: int) -> PartIndex:
        return read_index(self.corpus, number, self.selection, self.with_members)
