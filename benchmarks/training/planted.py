"""A corpus with three misleading datasets added: copies of its short real series that end in a false way."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus import Corpus
from corpus.files.folder import Folder
from corpus.store.manifest import write_manifest
from pipelines.building import build

SERIES = 1000
LENGTHS = (20, 48)  # in a longer series most windows would miss the fault, or show it in their history


def retraced(past: np.ndarray, future: np.ndarray) -> np.ndarray:
    """It goes back the way it came."""
    return past[-2::-1][: len(future)]


def mirrored(past: np.ndarray, future: np.ndarray) -> np.ndarray:
    """Every change has the wrong sign."""
    return 2 * past[-1] - future


def reset(past: np.ndarray, future: np.ndarray) -> np.ndarray:
    """It starts again."""
    return past[: len(future)]


FAULTS = {f"planted_{fault.__name__}": fault for fault in (retraced, mirrored, reset)}


def with_planted(corpus: Corpus, out: Path, held_out: Collection[str]) -> Corpus:
    """The result links to the parts of `corpus`, so it takes seconds."""
    if (out / "manifest.json").exists():
        return Corpus.open(out)
    rows = corpus.sql(f"""
        SELECT series_id, dataset FROM series
        WHERE status = 'kept' AND origin = 'real' AND missing = 0
            AND length BETWEEN {LENGTHS[0]} AND {LENGTHS[1]}
        ORDER BY series_id""").to_pylist()
    ids, random = (
        [row["series_id"] for row in rows if row["dataset"] not in held_out],
        np.random.default_rng(0),
    )
    (out / "files").mkdir(parents=True, exist_ok=True)
    for name, fault in FAULTS.items():
        series = []
        for values in map(corpus.series, np.sort(random.choice(ids, SERIES, replace=False))):
            past, future = np.split(values, [int(len(values) * random.uniform(0.6, 0.8))])
            series.append(np.concatenate([past, fault(past, future)]))
        pq.write_table(
            pa.table({"target": [one.astype(float) for one in series]}), out / f"files/{name}.parquet"
        )
    added = build(out / "added", {"datasets": [str(out / f"files/{name}.parquet") for name in FAULTS]})
    for folder in ("parts", "catalog"):
        (out / folder).mkdir()
        for entry in (entry for one in (corpus, added) for entry in Path(one.path, folder).iterdir()):
            (out / folder / entry.name).symlink_to(entry)
    datasets = sorted(corpus.manifest.datasets + added.manifest.datasets, key=lambda dataset: dataset.name)
    parts = sorted(corpus.manifest.parts + added.manifest.parts, key=lambda part: part.dataset)
    both = {"datasets": tuple(datasets), "parts": tuple(parts), "leak_status": "unchecked"}
    write_manifest(Folder(out), corpus.manifest.model_copy(update=both))
    return Corpus.open(out)
