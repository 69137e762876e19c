"""Recall, false matches and speed of the leak check, on copies planted among real series.

    python -m benchmarks.corpus.leaks DATA/train --related m1_,m3_,tsdl aus_,vic_

Half of the datasets play the benchmark. Their series are disguised and searched for, and count as found
only if the match names a series with the same content. The other datasets are the bystanders, and then
the halves change places. The matcher was tuned with the first half as the benchmark: --second-half plants
copies of the other, and --benchmark those of another folder, with all the datasets as bystanders. Datasets
that are known to share series must be on the same side: --related.
"""

import argparse
import pickle
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from corpus.matching import LeakIndex
from corpus.matching.months import month_starts
from corpus.packed import Packed
from corpus.readers import read_series
from corpus.series import Series

Rng = np.random.Generator
Disguise = Callable[[np.ndarray, Rng], np.ndarray]
FACTORS = (2, 3, 4, 6, 7, 12, 24)
FIRST_DAY = datetime(1970, 3, 11)  # every series is taken to be daily from this day


def crop(x: np.ndarray, rng: Rng) -> np.ndarray:
    length = int(len(x) * rng.uniform(0.5, 0.9))
    return x[rng.integers(len(x) - length + 1) :][:length]


def embed(x: np.ndarray, rng: Rng) -> np.ndarray:
    before, after = (np.nanmean(x) + np.nanstd(x) * rng.normal(size=rng.integers(50, 2000)) for _ in "ab")
    return np.concatenate([before, x, after])


def rescale(x: np.ndarray, rng: Rng) -> np.ndarray:
    return (x + rng.normal() * 10 * np.nanstd(x)) * 10 ** rng.uniform(-6, 6) * rng.choice([-1, 1])


def rounded(share: float) -> Disguise:
    """Rounding to a step of `share` times the median change."""

    def disguise(x: np.ndarray, rng: Rng) -> np.ndarray:
        changes = np.abs(np.diff(x))
        step = share * np.median(changes[changes > 0] if np.any(changes > 0) else 1) * rng.uniform(0.9, 1.1)
        return np.round(x / step) * step

    return disguise


def gaps(x: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(rng.random(len(x)) < 0.05, np.nan, x)


def resample(how: str) -> Disguise:
    def disguise(x: np.ndarray, rng: Rng) -> np.ndarray:
        factor = rng.choice([k for k in FACTORS if k == 2 or len(x) >= 101 * k])
        x = x[rng.integers(factor) :]
        groups = x[: len(x) // factor * factor].reshape(-1, factor)
        return groups[:, 0] if how == "stride" else getattr(groups, how)(1)

    return disguise


def weekdays(x: np.ndarray, rng: Rng) -> np.ndarray:
    return x[(np.arange(len(x)) + rng.integers(7)) % 7 < 5]


def logarithm(x: np.ndarray, rng: Rng) -> np.ndarray:
    low = np.nanmin(x)
    return np.log(x) if low > 0 else np.log1p(x - low)


def patched(how: str, which: str = "random") -> Disguise:
    """A fifth of the points, or the weekends, are lost and then filled in."""

    def disguise(x: np.ndarray, rng: Rng) -> np.ndarray:
        time = np.arange(len(x)) + rng.integers(35)
        lost = {"random": rng.random(len(x)) < 0.2, "fifth": time % 5 == 0, "weekends": time % 7 >= 5}[which]
        left = pd.Series(np.where(lost, np.nan, x))
        return (left.fillna(left.mean()) if how == "mean" else getattr(left, how)()).to_numpy()

    return disguise


def monthly(x: np.ndarray, rng: Rng) -> np.ndarray:
    return pd.Series(x, pd.date_range(FIRST_DAY, periods=len(x))).resample("MS").sum().to_numpy()


def chain(*disguises: Disguise) -> Disguise:
    def disguise(x: np.ndarray, rng: Rng) -> np.ndarray:
        for step in disguises:
            x = step(x, rng)
        return x

    return disguise


# name: (what the corpus holds, what the benchmark holds, the shortest original)
CASES: dict[str, tuple[Disguise, Disguise, int]] = {
    "renamed": (chain(), chain(), 100),
    "cropped": (crop, chain(), 200),
    "embedded": (embed, chain(), 100),
    "rescaled and shifted": (rescale, chain(), 100),
    "rounded to 1/10 of a change": (rounded(0.1), chain(), 100),
    "5% missing": (gaps, chain(), 200),
    "cropped, embedded, rescaled, rounded": (chain(crop, rounded(0.1), embed, rescale), chain(), 200),
    **{f"corpus is the {how}": (resample(how), chain(), 202) for how in ("sum", "mean", "stride")},
    **{f"benchmark is the {how}": (chain(), resample(how), 202) for how in ("sum", "mean", "stride")},
}
REWRITTEN: dict[str, tuple[Disguise, Disguise, int]] = {
    "weekends dropped": (weekdays, chain(), 100),
    "running total": (lambda x, _: np.nancumsum(x), chain(), 100),
    "differences": (lambda x, _: np.diff(x), chain(), 100),
    "logarithm": (logarithm, chain(), 100),
    "newest first": (lambda x, _: x[::-1], chain(), 100),
    "a fifth interpolated": (patched("interpolate"), chain(), 100),
    "a fifth filled forward": (patched("ffill"), chain(), 100),
    "every fifth interpolated": (patched("interpolate", "fifth"), chain(), 100),
    "days summed to months": (monthly, chain(), 730),
}
HARDER: dict[str, tuple[Disguise, Disguise, int]] = {
    "rounded to 1/2 of a change": (rounded(0.5), chain(), 100),
    "mean, cropped, rescaled, rounded": (chain(resample("mean"), crop, rounded(0.1), rescale), chain(), 400),
    "mean, 5% missing": (chain(resample("mean"), gaps), chain(), 202),
    "last 25 points, rescaled": (chain(lambda x, _: x[-25:], rescale), lambda x, _: x[-40:], 40),
    "a fifth filled with the mean": (patched("mean"), chain(), 100),
    "weekends filled forward": (patched("ffill", "weekends"), chain(), 100),
    "interpolated, cropped, rescaled": (chain(patched("interpolate"), crop, rescale), chain(), 200),
    "differences, cropped, rescaled": (chain(lambda x, _: np.diff(x), crop, rescale), chain(), 200),
    "40 points, a fifth interpolated": (
        chain(lambda x, _: x[-40:], patched("interpolate")),
        lambda x, _: x[-40:],
        40,
    ),
    "40 points, differences": (lambda x, _: np.diff(x[-40:]), lambda x, _: x[-40:], 40),
}


def recall(originals: list[np.ndarray], case: tuple[Disguise, Disguise, int], count: int) -> tuple[int, int]:
    in_corpus, in_benchmark, shortest = case
    rng = np.random.default_rng(0)
    eligible = [
        x for x in originals if len(x) >= shortest and np.sum(np.abs(np.diff(x)) > 0) >= shortest // 2
    ]
    chosen = [eligible[i][:20_000].astype(np.float64) for i in rng.permutation(len(eligible))[:count]]
    benchmark = [Series(str(i), FIRST_DAY, "D", in_benchmark(x, rng)) for i, x in enumerate(chosen)]
    index = LeakIndex.build((one.item_id, one.values, month_starts(one)) for one in benchmark)
    matches = index.match(Packed.of([in_corpus(x, rng).astype(np.float32) for x in chosen]))
    return sum(same_content(chosen[m.series], chosen[int(m.benchmark)]) for m in matches), len(chosen)


def same_content(a: np.ndarray, b: np.ndarray) -> bool:
    """Real datasets repeat some series; either twin is a right answer."""
    if a is b or len(a) != len(b):
        return a is b
    return np.corrcoef(np.nan_to_num(np.diff(a)), np.nan_to_num(np.diff(b)))[0, 1] > 0.999


def false_matches(benchmark: list[tuple[str, Series]], bystanders: list[tuple[str, Series]]) -> None:
    packed = Packed.of([one.values.astype(np.float32) for _, one in bystanders])
    started = time.process_time()
    index = LeakIndex.build((name, one.values, month_starts(one)) for name, one in benchmark)
    built = time.process_time()
    matches = index.match(packed)
    searched = time.process_time()
    for match in matches:
        print(f"  {bystanders[match.series][0]} = {match.benchmark}: {match.transform}, ", end="")
        print(f"{match.stop - match.start} points, error {match.error:.0e}")
    print(f"bystanders matched: {len(matches)} of {len(packed)}  {len(matches) / len(packed):.2%}")
    print(f"index: {index.points:,} points, {(built - started) / index.points * 1e9:.0f} ns and ", end="")
    print(f"{len(pickle.dumps(index)) / index.points:.1f} bytes each")
    print(
        f"search: {len(packed.values):,} points, {(searched - built) / len(packed.values) * 1e9:.0f} ns each"
    )


def named_series(folder: Path) -> list[tuple[str, Series]]:
    return [
        (f"{path.name}/{one.item_id}", one) for path in sorted(folder.iterdir()) for one in read_series(path)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of datasets")
    parser.add_argument("--copies", type=int, default=1000, help="per disguise")
    parser.add_argument("--related", nargs="+", default=[], help="groups of dataset name prefixes")
    parser.add_argument("--second-half", action="store_true", help="plant copies of the other datasets")
    parser.add_argument("--benchmark", type=Path, help="plant copies of this folder's datasets instead")
    args = parser.parse_args()
    everything = named_series(args.data)
    alias = {prefix[:3]: group[:3] for group in args.related for prefix in group.split(",")}
    source = {name: alias.get(name[:3], name[:3]) for name, _ in everything}
    first = sorted(set(source.values()))[args.second_half :: 2]
    benchmark = [item for item in everything if source[item[0]] in first]
    bystanders = [item for item in everything if source[item[0]] not in first]
    if args.benchmark:
        benchmark, bystanders = named_series(args.benchmark), everything

    for title, cases in (("all disguises", CASES), ("all rewrites", REWRITTEN), ("all harder ones", HARDER)):
        results = {
            name: recall([one.values for _, one in benchmark], case, args.copies)
            for name, case in cases.items()
        }
        for name, (found, planted) in [*results.items(), (title, np.sum(list(results.values()), 0))]:
            print(f"{name:40} {found:6} of {planted:6}  {found / planted:.1%}")

    false_matches(benchmark, bystanders)
    false_matches(bystanders, benchmark)


if __name__ == "__main__":
    main()
