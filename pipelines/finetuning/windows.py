"""The latest period of every series is held back for scoring; training windows come from before it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.sentinels import sentinels_in
from kairos.config import KairosConfig
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.calendar import with_calendar
from kairos.forecasting.clock import on_clock
from kairos.forecasting.metrics import seasonal_scale
from kairos.regression.batches import LONGEST
from pipelines.evaluation.scoring import Window, group_windows
from pipelines.finetuning.sample import Members, cut
from pipelines.forecasting.models import baseline_season

# Every check forecasts all of them, and one with covariates takes several times as long.
SCORED_WINDOWS, SCORED_WITH_COVARIATES = 768, 192
FEWEST_WINDOWS = 3  # with fewer, a gain cannot be told from noise
HELD_BACK_SHARE = 0.15  # of the median series, at most
# Horizons to hold back, within that share. Even very many series need several, as they all err alike in one.
PERIODS = (12, 128)
SHORTEST_HISTORY = 8  # observed points before a training window
WITH_COVARIATES = 16  # one training window in so many carries its covariates, for the same reason of cost


class HeldBack:
    """Windows end to end at the series' ends, as in a backtest; a random choice of them if there are many.

    They are cut anew for each pass, since each one has its own copy of the covariates.
    """

    def __init__(
        self, targets: list[Members], horizon: int, count: int, config: KairosConfig, seed: int
    ) -> None:
        self.horizon, self.count, self.reads = horizon, count, max(config.lookback, LONGEST)

        def scorable() -> Iterator[tuple[int, int, int]]:
            held = [min(count, (len(members[0].values) - 1) // horizon) for members in targets]
            pairs = [(index, period) for index, periods in enumerate(held) for period in range(periods)]
            for index, period in np.random.default_rng(seed).permutation(pairs).tolist():
                values = targets[index][0].values
                origin = len(values) - (period + 1) * horizon
                seen, scored = (
                    values[max(origin - config.context, 0) : origin],
                    values[origin : origin + horizon],
                )
                if np.isfinite(seen).any() and np.isfinite(scored).any():
                    yield index, period, origin

        chosen = sorted(islice(scorable(), most_scored(targets)))
        if len(chosen) < FEWEST_WINDOWS:
            raise too_short(targets, count * horizon, f"{FEWEST_WINDOWS} windows with values to score on")
        self.series, self.periods, _ = np.array(chosen).T
        self.places = [(targets[index], origin) for index, _, origin in chosen]
        self.actual = np.array([one.values[at : at + horizon] for (one, *_), at in self.places], float)
        self.scales = np.array(
            [
                seasonal_scale(one.values[:at], baseline_season(one.freq, len(one.values), one.calendar))
                for (one, *_), at in self.places
            ]
        )

    def __iter__(self) -> Iterator[Window]:
        for members, origin in self.places:
            yield next(group_windows(members, max(origin - self.reads, 0), origin, self.horizon, True))


class TuningBatch(NamedTuple):
    history: np.ndarray
    target: np.ndarray
    sources: dict[str, int]
    covariates: dict[int, tuple[np.ndarray, np.ndarray]]
    names: dict[int, str]


class TrainingWindows:
    """Windows of the user's horizon, whose origins are any observed points with some history before them."""

    def __init__(self, targets: list[Members], held_back: int, horizon: int, config: KairosConfig) -> None:
        self.lookback, self.horizon = config.lookback, min(horizon, config.reach)
        self.targets, self.origins = list[Members](), list[np.ndarray]()
        for members in targets:
            target, *others = on_their_clock(cut(members, 0, max(len(members[0].values) - held_back, 0)))
            if config.adjustments:  # as a build does, so that no code is a target
                target = replace(
                    target, values=np.where(np.isnan(sentinels_in(target.values)), target.values, np.nan)
                )
            observed = np.flatnonzero(np.isfinite(target.values)).astype(np.int32)
            # Forecasts will have the whole history, so windows with little of it would teach the wrong task.
            if len(origins := observed[max(SHORTEST_HISTORY, min(len(observed) // 4, config.context)) :]):
                self.targets.append([target, *others])
                self.origins.append(origins)
        if not self.targets:
            raise too_short(targets, held_back, f"more than {SHORTEST_HISTORY} values before them to tune on")

    def draw(self, size: int, random: np.random.Generator) -> TuningBatch:
        drawn = random.integers(len(self.targets), size=size)
        origins = [int(random.choice(self.origins[index])) for index in drawn]
        context = min(self.lookback, max(origins))
        values, covariates = np.full((size, context + self.horizon), np.nan), {}
        for row, (index, origin) in enumerate(zip(drawn, origins, strict=True)):
            first, with_covariates = max(origin - context, 0), row % WITH_COVARIATES == 0
            window = next(group_windows(self.targets[index], first, origin, self.horizon, with_covariates))
            absent = context - len(window.history)
            values[row, absent : context + len(window.target)] = np.r_[window.history, window.target]
            if window.covariates and len(window.covariates.values):
                rows, categorical = window.covariates.checked(row, len(window.history), self.horizon)
                covariates[row] = np.pad(rows, ((0, 0), (absent, 0)), constant_values=np.nan), categorical
        names = {row: self.targets[drawn[row]][0].item_id for row in covariates}
        return TuningBatch(values[:, :context], values[:, context:], {}, covariates, names)


def on_their_clock(members: Members) -> Members:
    """Laid out by the local clock, as for a forecast, if the target follows that."""
    target = members[0]
    found = with_calendar(None, target, 0, len(target.values), 0) if len(target.values) else None
    if not (found and target.start) or found.clock is None:
        return members
    start, steps = target.start.replace(tzinfo=None), np.arange(0)
    placed = (on_clock(Variant(0, member.values, steps), found.clock).history for member in members)
    return [
        replace(one, start=start, end=None, values=values)
        for one, values in zip(members, placed, strict=True)
    ]


def split(
    targets: list[Members], horizon: int, config: KairosConfig, seed: int, count: int | None = None
) -> tuple[TrainingWindows, HeldBack]:
    """Holds back `count` horizons: by default more where there are few series, and fewer of short ones."""
    if count is None:
        wanted = np.clip(-(-most_scored(targets) // len(targets)), *PERIODS)
        spare = HELD_BACK_SHARE * np.median([len(members[0].values) for members in targets]) / horizon
        count = max(int(min(wanted, spare)), -(-FEWEST_WINDOWS // len(targets)))
    training = TrainingWindows(targets, count * horizon, horizon, config)
    return training, HeldBack(targets, horizon, count, config, seed)


def most_scored(targets: list[Members]) -> int:
    return SCORED_WITH_COVARIATES if any(len(members) > 1 for members in targets) else SCORED_WINDOWS


def too_short(targets: list[Members], held_back: int, need: str) -> UserError:
    longest = max(len(members[0].values) for members in targets)
    return UserError(
        f"too little data to fine-tune: the last {held_back:,} points of each series are held back, and the "
        f"longest has {longest:,}. It takes {need}: give more history or series, a shorter --horizon or "
        "other --windows, or forecast with the model as it is"
    )
