from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def walks():
    """walks(seed, count, length): random walks that resemble no others."""

    def make(seed, count=6, length=300):
        steps = np.random.default_rng(seed).normal(size=(count, length))
        return list(steps.cumsum(axis=1).astype(np.float32))

    return make


@pytest.fixture
def save(tmp_path):
    """save(name, arrays): a Parquet file with a row per series, named s0, s1 and so on."""

    def write(name, arrays):
        path = tmp_path / "in" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = {"item_id": [f"s{i}" for i in range(len(arrays))], "target": pa.array(list(arrays))}
        columns |= {"start": [datetime(2020, 1, 1)] * len(arrays), "freq": ["h"] * len(arrays)}
        pq.write_table(pa.table(columns), path, row_group_size=2)
        return path

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def small_parts(monkeypatch):
    """Two series of 300 points to a part."""
    monkeypatch.setattr("corpus.build.plan.PIECE_POINTS", 600)


@pytest.fixture
def written():
    """written(folder): each file's identity, which changes whenever the file is written."""
    return lambda folder: {
        str(path.relative_to(folder)): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }
