import numpy as np
import pyarrow as pa
import pytest

from corpus import Corpus
from corpus.files.folder import Folder
from corpus.store.catalog import write_catalog
from corpus.store.manifest import Benchmark, Dataset, Manifest, write_manifest
from corpus.store.shards import write_part
from pipelines.cli import main

BENCHMARK = Benchmark(name="bench", source="bench", series=7, points=700, checksum="0" * 16)


def write_corpus(path, datasets, checked=True, about=None, **settings):
    """A corpus in the real format with chosen catalog rows: {dataset: [fields of a series, ...]}."""
    folder, parts, records = Folder(path), [], []
    for name, fields in sorted(datasets.items()):
        origin = "synthetic" if name == "synthetic" else "real"
        stated = {"name": name, "source": "files", "origin": origin, "licence": "CC0"}
        records.append(Dataset(**stated | (about or {}).get(name, {})))
        if not fields:
            continue
        rows = [
            {"item_id": f"s{i}", "length": 100, "missing": 0, "tier": 1, "status": "kept", "freq": "h"}
            | {"entropy": 0.1, "predictability": 0.7, "family": "composite" if name == "synthetic" else None}
            | row
            for i, row in enumerate(fields)
        ]
        offsets = np.cumsum([0, *(row["length"] for row in rows)]).tolist()
        stored = write_part(folder, "", name, np.sin(np.arange(offsets[-1], dtype=np.float32)), len(rows))
        for i, row in enumerate(rows):
            row |= {"series_id": f"{stored.id}-{i}", "part": stored.id, "offset": offsets[i]}
            row |= {"dataset": name, "origin": origin}
        columns = {key: [row.get(key) for row in rows] for key in set().union(*rows)}
        parts.append(write_catalog(folder, stored, pa.table(columns)))
    if checked:
        settings |= {"leak_status": "checked", "checked_against": (BENCHMARK,)}
    write_manifest(folder, Manifest(datasets=records, parts=parts, **settings))
    return Corpus.open(path)


@pytest.fixture
def write(tmp_path):
    return lambda datasets, name="corpus", **options: write_corpus(
        name if "://" in name else tmp_path / name, datasets, **options
    )


@pytest.fixture
def mixed():
    """Small enough to work out by hand: 400 and 1,600 kept real points, and 200 synthetic."""
    leak = {"status": "leak", "matched": "bench/7", "leak_transform": "rescaled"}
    return {
        "a": [
            {"length": 400},
            {"status": "duplicate", "matched": "a/s0"},
            {"status": "constant", "tier": None},
        ],
        "b": [
            {"length": 800},
            {"length": 900, "missing": 100, "tier": 4},
            leak | {"leak_values": [0.0, 2.0, None, 4.0], "leak_benchmark_values": [0.0, 1.0, 3.0, 4.0]},
        ],
        "synthetic": [{"tier": 2}, {"tier": 2}],
    }


@pytest.fixture
def kairos_audit(capsys):
    """Run the command: its status, standard output and standard error."""

    def run(corpus, *arguments):
        status = main(["audit", corpus.path, *map(str, arguments)])
        return status, *capsys.readouterr()

    return run
