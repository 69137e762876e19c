"""Awkward windows with covariates, sent through the adjustments and the regression. None may fail.

    python -m benchmarks.model.awkward [--windows 1000000] [--seed 0]

Targets and covariates are short, constant, gappy, collinear, all zero, huge or tiny, and a quarter of the
windows are cut from generated groups. A window fails if anything raises, if its covariates are reported as
not fitted, or if a variant or a view that is to be finite is not.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

import synth
from kairos.forecasting.adjusting.adjust import adjusted
from kairos.forecasting.adjusting.variants import Variant
from kairos.regression.batches import ViewBatch

BATCH, CONTEXT = 250, 1536
LENGTHS = (1, 2, 5, 9, 10, 12, 14, 17, 20, 25, 32, 48, 60, 100, 150, 256, 700)
MAY_HAVE_GAPS = ("histories", "closed")


def awkward_row(random: np.random.Generator, length: int) -> np.ndarray:
    time, noise, at = np.arange(length, dtype=float), random.normal(size=length), random.integers(length)
    period = random.choice([2, 7, 12, 24, 52])
    kinds = (
        lambda: noise,
        lambda: noise.cumsum(),
        lambda: np.zeros(length),
        lambda: np.full(length, noise[0]),
        lambda: 1.0 * (noise > random.choice([0, 1, 2.5])),
        lambda: np.where(noise > 1, 1, np.nan),
        lambda: 1.0 * (time >= at),
        lambda: 1.0 * (time == at),
        lambda: time,
        lambda: time % period,
        lambda: 1.0 * (time % period == 0),
        lambda: np.sin(time * 2 * np.pi / period),
        lambda: np.exp(4 * noise),
        lambda: 1.0 * random.poisson(0.2, length),
        lambda: noise.round()[(time // period).astype(int)],
        lambda: np.where(time == at, random.choice([-9999, 1e6, 9.97e36]), noise),
    )
    return kinds[random.integers(len(kinds))]()


def awkward_window(random: np.random.Generator, row: int, horizon: int) -> Variant:
    points = random.choice(LENGTHS)
    values = np.array([awkward_row(random, points + horizon) for _ in range(random.integers(1, 5))])
    if len(values) > 1 and random.random() < 0.3:  # a copy, nearly or exactly
        values[-1] = 3 - 2 * values[0] + random.choice([0, 1e-6, 0.03]) * random.normal(size=values.shape[1])
    cause, own = np.nan_to_num(values[0, :points]), np.nan_to_num(awkward_row(random, points))
    history = (cause + own * random.choice([0, 1e-7, 0.1, 1]), cause * (5 + own), own)[random.integers(3)]
    for array in (history, *values):
        if (draw := random.random()) < 0.3:
            array[random.random(len(array)) < random.choice([0.05, 0.5, 0.95])] = (
                np.nan if draw > 0.02 else np.inf
            )
        elif draw < 0.4:
            array[slice(*np.sort(random.integers(len(array) + 1, size=2)))] = random.choice([0, np.nan])
        if random.random() < 0.1:
            array[:] = array * random.choice([1e-30, 1e20, -1]) + random.choice([0, 1e9])
    values[random.random(len(values)) < 0.2, points:] = np.nan
    return Variant(row, history, np.arange(horizon), (values, random.random(len(values)) < 0.25))


def windows(seed: int, count: int) -> Iterator[Variant]:
    """They share a horizon."""
    random = np.random.default_rng(seed)
    horizon = random.choice([1, 7, 48])
    groups = synth.generate_groups(count // 4, 400, seed)
    for row, group in enumerate(groups):
        values = group.values[:, -(random.choice(LENGTHS) + horizon) :].astype(np.float32)
        if (points := values.shape[1] - horizon) > 0:
            values[np.array(group.roles) != "known", points:] = np.nan
            yield Variant(row, values[0, :points], np.arange(horizon), (values[1:], group.categorical[1:]))
        else:
            yield awkward_window(random, row, horizon)
    yield from (awkward_window(random, row, horizon) for row in range(len(groups), count))


def outcomes(seed: int, count: int = BATCH) -> Counter[str]:
    """Counts windows, those with other variants and those with views; any other key is a failure."""
    series, found = adjusted(list(windows(seed, count)), CONTEXT), Counter[str]()
    variants = [variant for own in series for variant in own if variant.weight]
    found.update(windows=len(series), adjusted=sum(len(own) > 1 for own in series))
    for own in series:
        seen = np.isfinite(own[0].history)
        whole = all(
            np.isfinite(one.added).all() and np.isfinite(one.history).any() == seen.any() for one in own
        )
        found["a variant is not finite"] += not (whole and abs(sum(one.weight for one in own) - 1) < 1e-9)
    covariates = {index: one.covariates for index, one in enumerate(variants) if one.covariates}
    views, remarks = ViewBatch.find([one.history for one in variants], covariates, CONTEXT)
    found.update(remark.cause for own in remarks.values() for remark in own if remark.cause)
    if views:
        found["with views"] += len(views.rows)
        for name, field in views._asdict().items():
            found[f"{name} is not finite"] += int(
                (field.isinf() if name in MAY_HAVE_GAPS else ~field.isfinite()).any()
            )
    return +found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    args, total, counts = parser.parse_args(), Counter[str](), {"windows", "adjusted", "with views"}
    for seed in range(args.seed, args.seed + args.windows // BATCH):
        total += (found := outcomes(seed))
        if failures := {name: count for name, count in found.items() if name not in counts}:
            print(f"seed {seed}: {failures}", flush=True)
    print(dict(total))
    sys.exit(bool(total.keys() - counts))


if __name__ == "__main__":
    main()
