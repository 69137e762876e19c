"""Sources that change under the reader, and small files that would fill the memory."""

import gzip
import os
import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError
from corpus.readers import BadFile, plan_source, read_piece

TABLE = "t,y\n" + "".join(f"{n},{1100 + n}\n" for n in range(100))


@pytest.mark.parametrize(
    "changed", [TABLE.replace("1150", "9999"), TABLE.replace("1100", "110000"), TABLE[:99], None]
)
def test_a_file_that_changed_after_the_plan_is_refused_and_never_skipped(tmp_path, changed):
    path = tmp_path / "x.csv"
    path.write_text(TABLE)
    [piece], before = plan_source(path).pieces, path.stat()
    path.unlink() if changed is None else path.write_text(changed)
    if changed:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=r"x\.csv changed") as raised:
        list(read_piece(piece, on_bad_file=print))
    assert not isinstance(raised.value, BadFile)


def test_a_file_that_was_only_saved_again_is_read(tmp_path):
    (tmp_path / "x.csv").write_text(TABLE)
    [piece] = plan_source(tmp_path).pieces
    (tmp_path / "x.csv").write_text(TABLE)
    assert next(read_piece(piece)).values[-1] == 1199


@pytest.mark.parametrize("points", [8_000_000, 40_000])
def test_a_very_wide_table_is_read_whole_or_in_pieces(tmp_path, read_pieces, points):
    values = np.random.default_rng(0).normal(size=(8, 12_000))
    lines = ["date," + ",".join(f"s{n}" for n in range(12_000))]
    lines += [f"2024-01-0{day + 1}," + ",".join(map(repr, row)) for day, row in enumerate(values.tolist())]
    (tmp_path / "x.csv").write_text("\r\n".join(lines) + "\r\n")
    plan, found = read_pieces(tmp_path / "x.csv", points)
    assert len(plan.pieces) == -(-values.size // points)
    assert_array_equal([found[f"s{n}"].values for n in range(12_000)], values.T)


def under_a_memory_cap(path, **options):
    """What reading says in a process that may take 1.5 GB: the points that it saw, or the refusal."""
    script = f"""
from corpus import UserError, read_series
try:
    print(sum(len(series.values) for series in read_series({str(path)!r}, **{options!r})))
except UserError as error:
    print(error)
"""
    cap = 1500 << 20
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    return done.stdout.strip()


def sparse(path, ids, rows, apart):
    minutes = np.arange(rows) * apart + np.random.default_rng(0).integers(apart // 2, size=(ids, rows))
    stamps = np.datetime64("2020", "m") + minutes.ravel().astype("m8[m]")
    pd.DataFrame({"id": np.repeat(np.arange(ids), rows), "ds": stamps, "y": 1.5}).to_parquet(path)
    return int((minutes[:, -1] - minutes[:, 0] + 1).sum())


def test_sparse_ids_are_refused_or_filled_one_at_a_time(tmp_path):
    sparse(tmp_path / "thin.parquet", 1000, 50, 19_000)
    assert "over 99% of them gaps" in under_a_memory_cap(tmp_path / "thin.parquet", freq="min")
    points = sparse(tmp_path / "gappy.parquet", 100, 25_000, 90)
    assert points * 8 > 1500 << 20
    assert under_a_memory_cap(tmp_path / "gappy.parquet", freq="min") == str(points)


@pytest.mark.parametrize(
    ("name", "head"), [("x.csv.gz", b""), ("x.csv.gz", TABLE.encode() * 200), ("x.jsonl.gz", b"")]
)
def test_a_small_file_that_expands_to_one_huge_line_is_refused(tmp_path, name, head):
    (tmp_path / name).write_bytes(gzip.compress(head) + gzip.compress(b"1" * (16 << 20)) * 512)
    assert "longer than the limit" in under_a_memory_cap(tmp_path / name)
