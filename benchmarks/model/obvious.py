"""Series whose right forecast a person can see, each kind at many levels, lengths, periods and seeds.

    python -m benchmarks.model.obvious MODEL [--count 40] [--seed 0] [--plot worst.png]

A kind's measure is scaled so that 1 is the limit of a right forecast, and a series passes below it. The kinds
about coverage are judged on all their series together.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from kairos import Forecaster
from kairos.config import MEDIAN

Random = np.random.Generator
Measure = Callable[[np.ndarray], float]  # of deciles [9, horizon]


class Trial(NamedTuple):
    history: np.ndarray
    future: np.ndarray
    measure: Measure | None = None  # None: only the coverage counts


def pick(random: Random, *choices: float) -> float:
    return choices[random.integers(len(choices))]


def error_over(future: np.ndarray, limit: float) -> Measure:
    return lambda deciles: float(np.abs(deciles[MEDIAN] - future).mean() / limit)


def seasonal(random: Random, more: int = 0) -> tuple[np.ndarray, np.ndarray, float]:
    """History and future of 20 + 5 sin + noise of 0.5, on some scale, which is returned too."""
    period, scale = pick(random, 24, 24, 24, 7, 12, 48, 96), pick(random, 1, 1, 0.1, 5, 50)
    length = int(max(pick(random, 300, 1000, 1000, 3000), 8 * period))
    time = np.arange(length + more + 48) + random.integers(100)
    values = scale * (20 + 5 * np.sin(2 * np.pi * time / period) + random.normal(0, 0.5, len(time)))
    return values[:length], values[-48:], scale


def bad_value(random: Random) -> Trial:
    history, future, scale = seasonal(random)
    place = int(pick(random, -1, -1, -2, -20, random.integers(len(history))))
    history[place] = pick(random, -999, -9999, 1e6, 9.97e36)
    clean = np.abs(future - np.mean(future)).mean() / 3.2 * 0.43  # the error without the bad value
    return Trial(history, future, error_over(future, 1.3 * max(clean, 0.47 * scale)))


def new_level(random: Random, age: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    old, length = pick(random, 100, 100, 10, 5000), int(pick(random, 60, 200, 500, 2000))
    new = old * pick(random, 0.5, 0.5, 0.7, 2)
    values = np.r_[np.full(length, old), np.full(age + 48, new)] + random.normal(
        0, old / 100, length + age + 48
    )
    return values[:-48], values[-48:], old, new


def level_of_ten_points(random: Random) -> Trial:
    history, future, old, new = new_level(random, int(pick(random, 8, 10, 10, 20)))
    return Trial(history, future, lambda deciles: np.abs(deciles[MEDIAN] - new).max() / abs(old - new) / 0.1)


def level_of_three_points(random: Random) -> Trial:
    history, future, old, new = new_level(random, 3)

    def outside(deciles: np.ndarray) -> float:
        gaps = np.maximum(deciles[0] - min(old, new), max(old, new) - deciles[-1])
        return float(gaps.clip(0).max() / abs(old - new) / 0.05)

    return Trial(history, future, outside)


def raised_season(random: Random) -> Trial:
    history, future, scale = seasonal(random)
    rise = scale * pick(random, 30, 30, 20, 100, -14)
    history[-int(pick(random, 24, 24, 12, 48)) :] += rise
    return Trial(history, future + rise, error_over(future + rise, 2 * scale))


def old_level(random: Random) -> Trial:
    history, future, scale = seasonal(random)
    level, length = scale * pick(random, 10_000, 10_000, 500, 1e6), int(pick(random, 100, 500, 2000))
    old = level * (1 + pick(random, 0, 1e-4, 0.01, 0.1) * random.normal(size=length))
    return Trial(np.r_[old, history[-500:]], future, error_over(future, scale))


def line(random: Random) -> Trial:
    length, slope = int(pick(random, 1000, 1000, 30, 200, 3000)), pick(random, 1, 0.01, -2, 300)
    values = slope * np.arange(length + length // 2) + pick(random, 0, 100, 1e5) * np.sign(slope)
    rise = values[-1] - values[length - 1]
    history = values[:length] + random.normal(0, pick(random, 0, 0, abs(slope)) * (length > 100), length)
    return Trial(
        history, values[length:], lambda deciles: abs((deciles[MEDIAN, -1] - values[-1]) / rise) / 0.05
    )


def decay(random: Random) -> Trial:
    length, fall = int(pick(random, 60, 200, 500, 1000)), pick(random, 5, 40, 40, 400)
    values = pick(random, 25, 1, 1e4) * fall ** (1 - np.arange(length + length // 5) / length)
    history = values[:length] * (1 + pick(random, 0, 0, 0.01) * random.normal(size=length))
    drop = values[length] - values[-1]
    return Trial(history, values[length:], error_over(values[length:], 0.35 * drop))


def week_and_year(random: Random) -> Trial:
    time = np.arange(int(365.25 * pick(random, 4, 4, 3, 6)) + 365) + random.integers(365)
    week = random.normal(size=7) * pick(random, 2, 5, 10)
    year = pick(random, 10, 20, 30) * np.sin(2 * np.pi * time / pick(random, 365, 365.25))
    values = 100 + week[time % 7] + year + random.normal(0, pick(random, 1, 2, 3), len(time))
    limit = np.abs(values[-365:] - values[-365 - 364 : -364]).mean()  # the same weekday a year before
    return Trial(values[:-365], values[-365:], error_over(values[-365:], limit))


def slow_sine(random: Random) -> Trial:
    period = pick(random, 100, random.integers(137, 163), random.uniform(30, 300))
    length, horizon = 600 if period == 100 else 1000, int(pick(random, 48, 128, 300))
    values = np.sin(2 * np.pi * np.arange(length + horizon) / period + random.uniform(0, 7))
    return Trial(values[:length], values[length:], error_over(values[length:], 0.05))


def every_second_missing(random: Random) -> Trial:
    history, future, scale = seasonal(random)
    history[random.integers(2) :: 2] = np.nan
    return Trial(history, future, error_over(future, scale))


def long_final_gap(random: Random) -> Trial:
    gap = int(pick(random, 2000, 2000, 300, 900))
    history, future, _ = seasonal(random, gap)
    return Trial(np.r_[history, np.full(gap, np.nan)], future)


def end_of_a_round(random: Random) -> Trial:
    steps = random.normal(size=int(pick(random, 300, 1000, 3000)) + 1600)
    values = pick(random, 1, 100) * (steps.cumsum() if random.random() < 0.5 else steps)

    def largest_step(deciles: np.ndarray) -> float:
        width = deciles[-1] - deciles[0]
        return max(abs(np.log(width[end] / width[end - 1])) for end in (768, 1536)) / 0.1

    return Trial(values[:-1600], values[-1600:], largest_step)


def walk(random: Random, length: int, horizon: int) -> Trial:
    values = pick(random, 1, 0.01, 30) * (random.normal(size=length + horizon).cumsum() - 1000)
    future = values[length:].copy()
    future[: -horizon // 10] = np.nan  # only the last steps count
    return Trial(values[:length], future)


def real_spikes(random: Random) -> Trial:
    """One point in five is a spike, so the 0.9 quantile must lie among the spikes."""
    length, noise = int(pick(random, 200, 1000)), pick(random, 0, 0.1)
    sizes = (1 + random.lognormal(1, 1, length + 48)) * (random.random(length + 48) < 0.2)
    values = pick(random, 1, 100) * (sizes + noise * random.random(length + 48))
    low, high = np.quantile(values[:-48], [0.87, 0.97])

    def misplaced(deciles: np.ndarray) -> float:
        return float(max(low / 2 / deciles[-1].mean(), deciles[-1].mean() / high))

    return Trial(values[:-48], values[-48:], misplaced)


KINDS: dict[str, Callable[[Random], Trial]] = {
    "One bad value": bad_value,
    "A new level for 8 to 20 points": level_of_ten_points,
    "A new level for 3 points": level_of_three_points,
    "A season, raised or lowered": raised_season,
    "A far level long ago": old_level,
    "A line": line,
    "Exponential decay": decay,
    "Weekly and yearly cycles": week_and_year,
    "A slow sine": slow_sine,
    "Every second value missing": every_second_missing,
    "The band at a round's end": end_of_a_round,
    "Real spikes": real_spikes,
    "A long final gap": long_final_gap,
    "A random walk, step 3,000": lambda random: walk(random, int(pick(random, 500, 1000, 2000)), 3000),
    "A random walk of 50 points, step 96": lambda random: walk(random, 50, 96),
}
MORE_FOR_COVERAGE = 5  # times the series, as a walk's steps are all inside or all outside


def forecasts_of(forecaster: Forecaster, trials: list[Trial]) -> list[np.ndarray]:
    found = {}
    for horizon in {len(trial.future) for trial in trials}:
        rows = [row for row, trial in enumerate(trials) if len(trial.future) == horizon]
        found |= dict(
            zip(rows, forecaster.predict([trials[row].history for row in rows], horizon), strict=True)
        )
    return [found[row] for row in range(len(trials))]


def draw(worst: dict[str, tuple[Trial, np.ndarray]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(18, 13), layout="constrained")
    for axes, (name, (trial, deciles)) in zip(figure.subplots(5, 3).flat, worst.items(), strict=True):
        steps, shown = np.arange(len(trial.future)), trial.history[-3 * len(trial.future) :]
        axes.fill_between(steps, deciles[0], deciles[-1], alpha=0.3)
        axes.plot(np.arange(-len(shown), 0), shown, "k.-", steps, trial.future, "grey", lw=0.6, ms=1)
        axes.plot(steps, deciles[MEDIAN])
        axes.set_title(name)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=40, help="series of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", help="draw each kind's worst series to this PNG")
    args = parser.parse_args()
    forecaster, rows, worst = Forecaster.load(args.model), {}, {}
    for number, (name, make) in enumerate(KINDS.items()):
        random = np.random.default_rng([args.seed, number])
        count = args.count * (1 if make(random).measure else MORE_FOR_COVERAGE)
        trials = [make(random) for _ in range(count)]
        pairs = list(zip(trials, forecasts_of(forecaster, trials), strict=True))
        inside = [((d[0] <= t.future) & (t.future <= d[-1]))[~np.isnan(t.future)].mean() for t, d in pairs]
        measures = np.array([trial.measure(deciles) if trial.measure else np.nan for trial, deciles in pairs])
        rows[name] = {"series": count, "80% band": f"{np.mean(inside):.0%}"}
        if trials[0].measure:
            rows[name] |= {"right": np.sum(measures < 1), "median": f"{np.median(measures):.2g}"}
            rows[name] |= {"worst": f"{measures.max():.2g}"}
        worst[name] = pairs[np.nan_to_num(measures).argmax()]
    print(pd.DataFrame(rows).T.fillna("").to_string())
    if args.plot:
        draw(worst, args.plot)


if __name__ == "__main__":
    main()
