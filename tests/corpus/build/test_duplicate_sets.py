"""Sets of duplicates against SciPy's connected components."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse.csgraph import connected_components

from corpus.build.duplicates import KEY_NAMES, Duplicates


@pytest.mark.parametrize("seed", range(5))
def test_a_set_of_copies_keeps_its_first_target_and_its_covariates_or_nothing_if_it_holds_a_leak(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr("corpus.build.duplicates.BUFFERED_ROWS", 7)
    random, size = np.random.default_rng(seed), 40
    keys = random.integers(0, 350, (3 * size, len(KEY_NAMES))).astype(np.uint64)
    leaks = random.random(len(keys)) < 0.05
    covariates = (random.random(len(keys)) < 0.3) & ~leaks
    _, groups = connected_components((keys[:, None] == keys[None]).any(axis=2))
    expected = {}
    for i, group in enumerate(groups):
        members = np.flatnonzero(groups == group)
        head = [*members[leaks[members]], *members[~covariates[members]], i][0]
        if head != i and (leaks[head] or not covariates[i]):
            expected[i] = ("leak", f"bench/{head}") if leaks[head] else ("duplicate", f"data/{head}")

    numbers = np.arange(len(keys))
    table = pa.table(
        {"rank": numbers % size}
        | dict(zip(KEY_NAMES, keys.T, strict=True))
        | {"series_id": numbers.astype(str), "name": [f"data/{i}" for i in numbers]}
        | {"leak": [f"bench/{i}" if leaks[i] else None for i in numbers], "covariate": covariates}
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
