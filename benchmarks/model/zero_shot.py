"""Score a model of generated series alone on every real dataset of a corpus. Choose generators with this.

    python -m benchmarks.model.zero_shot MODEL CORPUS [--by-task]

Each dataset is scored at its own frequency and averaged to coarser ones, with GIFT-Eval's horizons.
Build CORPUS with the benchmarks excluded, so that none of their series helps to choose.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.model.validation import IN_FEV, draw_windows
from corpus import Corpus
from corpus.store.catalog import read_catalog
from pipelines.evaluation.reports import layout
from pipelines.evaluation.scoring import Result, Window, aggregate, score
from pipelines.forecasting.models import Model, add_model_arguments, forecast_settings

# frequency: horizon, season, and the next coarser frequency with its length in points
FREQUENCIES = {
    "s": (60, 60, None, 0),
    "10s": (60, 360, None, 0),
    "min": (48, 1440, "10min", 10),
    "5min": (48, 288, "h", 12),
    "10min": (48, 144, None, 0),
    "15min": (48, 96, "h", 4),
    "30min": (48, 48, "D", 48),
    "h": (48, 24, "D", 24),
    "D": (30, 1, "W", 7),
    "B": (30, 1, None, 0),
    "W": (8, 1, None, 0),
    "M": (12, 12, None, 0),
    "Q": (8, 4, None, 0),
    "Y": (6, 1, None, 0),
}
WINDOWS = {"short": 64, "long": 32}
LONG = 12  # times the short horizon
MOST_SERIES = 64


def real_series(corpus: Corpus) -> dict[tuple[str, str], list[np.ndarray]]:
    """Some kept series of each dataset and frequency."""
    real = {d.name for d in corpus.manifest.datasets if d.origin != "synthetic"} - set(IN_FEV)
    places = defaultdict(list)
    for part in (part for part in corpus.manifest.parts if part.dataset in real):
        for row in read_catalog(corpus.folder, part).to_pylist():
            unit = (row["freq"] or "").partition("-")[0].rstrip("SE")
            if row["status"] == "kept" and row["role"] == "target" and unit in FREQUENCIES:
                places[part.dataset, unit].append((part, row["offset"], row["offset"] + row["length"]))
    return {key: corpus.store.read(found[:: -(-len(found) // MOST_SERIES)]) for key, found in places.items()}


def tasks(corpus: Corpus) -> Iterator[tuple[tuple[str, str, str], list[Window]]]:
    """Each task's dataset, frequency and term, and its windows."""
    for (name, frequency), series in sorted(real_series(corpus).items()):
        while frequency:
            short, season, coarser, factor = FREQUENCIES[frequency]
            length = np.median([len(values) for values in series])
            for term, horizon in (("short", short), ("long", LONG * short)):
                if length >= 3 * horizon and (term == "short" or season >= 24):
                    windows = draw_windows(series, horizon, season, WINDOWS[term])
                    if len(windows) == WINDOWS[term]:
                        yield (name, frequency, term), windows
            if frequency := coarser:
                series = [x[len(x) % factor :].reshape(-1, factor).mean(1) for x in series]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("corpus")
    parser.add_argument("--by-task", action="store_true", help="also print every task")
    args = parser.parse_args()
    model, groups = Model(args.model, forecast_settings(args)), defaultdict[str, list[Result]](list)
    for (name, frequency, term), windows in tasks(Corpus.open(args.corpus)):
        season = FREQUENCIES[frequency][1]
        result = score(partial(model.predict, season=season), windows, len(windows[0].target), season)
        for group in ["all", term, *[f"{name}/{frequency}/{term}"] * args.by_task]:
            groups[group].append(result)
    print(layout(pd.DataFrame({name: aggregate(results) for name, results in groups.items()}).T))


if __name__ == "__main__":
    main()
