"""Duplicate groups against SciPy's connected components."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse.csgraph import connected_components

from corpus.build.duplicates import KEY_COLUMNS, Duplicates


@pytest.mark.parametrize("seed", range(5))
def test_a_group_keeps_its_first_series_or_none_if_it_holds_a_leak(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("corpus.build.duplicates.BUFFERED_ROWS", 7)
    random, size = np.random.default_rng(seed), 40
    keys = random.integers(0, 350, (3 * size, len(KEY_COLUMNS))).astype(np.uint64)
    leaks = random.random(len(keys)) < 0.05
    _, groups = connected_components((keys[:, None] == keys[None]).any(axis=2))
    expected = {}
    for i, group in enumerate(groups):
        members = np.flatnonzero(groups == group)
        head = next(iter(members[leaks[members]]), members[0])
        if head != i:
            expected[i] = ("leak", f"bench/{head}") if leaks[head] else ("duplicate", f"data/{head}")

    numbers = np.arange(len(keys))
    table = pa.table(
        {"rank": numbers % size}
        | dict(zip(KEY_COLUMNS, keys.T, strict=True))
        | {"series_id": numbers.astype(str), "name": [f"data/{i}" for i in numbers]}
        | {"leak": [f"bench/{i}" if leaks[i] else None for i in numbers]}
    )
    with closing(Duplicates(tmp_path)) as duplicates:
        for piece in random.permutation(3).tolist():
            duplicates.add(piece, table.slice(piece * size, size))
        duplicates.resolve()
        found = {
            piece * size + row["rank"]: (row["status"], row["matched"])
            for piece, verdicts in enumerate(duplicates.verdicts(3))
            for row in verdicts.to_pylist()
        }
    assert found == expected
