"""Every layout gives the same series, whole or in pieces."""

import gzip
import json
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from corpus.readers import read_piece, read_series

START = datetime(2024, 1, 1)
VALUES = {f"s{n}": (np.arange(40 + n) * 0.25 + n).astype(np.float32) for n in range(12)}
VALUES["s3"][5] = np.nan
HOURS = {name: pd.date_range(START, periods=len(values), freq="h") for name, values in VALUES.items()}
LISTS = pa.table(
    {"item_id": list(VALUES), "start": pa.array([START] * 12, pa.timestamp("s")), "freq": ["H"] * 12}
    | {"past_feat_dynamic_real": [[[1.0]]] * 12, "target": list(VALUES.values())}
)
LONG = pd.concat(pd.DataFrame({"id": name, "time": HOURS[name], "load": VALUES[name]}) for name in VALUES)


def arrow(path, table, new=pa.ipc.new_stream, rows=5, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def saved_to_disk(path):
    path.mkdir()
    for shard in range(2):
        arrow(path / f"data-0000{shard}-of-00002.arrow", LISTS.slice(6 * shard, 6))
    arrow(path / "cache-1a2b.arrow", LISTS)
    for name in ("dataset_info.json", "state.json"):
        (path / name).write_text("{}")


def json_lines():
    rows = LISTS.drop_columns("past_feat_dynamic_real").to_pylist()
    return "".join(json.dumps(row, default=str).replace("NaN", '"NaN"') + "\n" for row in rows).encode()


def tsf(path):
    head = "# caf\xe9\n@attribute series_name string\n@attribute start_timestamp date\n"
    head += "@frequency hourly\n@data\n"
    rows = (f"{name}:2024-01-01 00-00-00:{','.join(map(str, values))}\n" for name, values in VALUES.items())
    path.write_text(head + "".join(rows).replace("nan", "?"), "cp1252")


def spread(path, column):
    path.mkdir()
    for number, (_, rows) in enumerate(LONG.groupby(column)):
        rows.to_parquet(path / f"x{number}.parquet")


def encoded(table):
    return table.set_column(0, "item_id", table["item_id"].dictionary_encode())


WRITERS = {
    "stream.arrow": lambda path: arrow(path, LISTS),
    "one_batch.arrow": lambda path: arrow(path, LISTS, pa.ipc.new_file, rows=99),
    "lz4.arrow": lambda path: arrow(path, LISTS, pa.ipc.new_file, compression="lz4"),
    "dictionary.arrow": lambda path: arrow(path, encoded(LISTS), compression="zstd"),
    "datasets": saved_to_disk,
    "groups.parquet": lambda path: pq.write_table(LISTS, path, row_group_size=5),
    "one_group.parquet": lambda path: pq.write_table(LISTS, path),
    "chronos.parquet": lambda path: pq.write_table(
        pa.table(
            {
                "id": list(VALUES),
                "timestamp": [each.to_numpy() for each in HOURS.values()],
                "kw": LISTS["target"],
            }
        ),
        path,
    ),
    "gluonts.jsonl": lambda path: path.write_bytes(json_lines()),
    "gluonts.json.gz": lambda path: path.write_bytes(gzip.compress(json_lines())),
    "monash.tsf": tsf,
    "long.csv": lambda path: LONG.to_csv(path, index=False),
    "by_time.csv.gz": lambda path: LONG.sort_values("time").to_csv(path, index=False),
    "long.csv.zst": lambda path: path.write_bytes(pa.compress(LONG.to_csv(index=False).encode(), "zstd")),
    "long.jsonl": lambda path: LONG.to_json(path, orient="records", lines=True, date_format="iso"),
    "long.parquet": lambda path: LONG.to_parquet(path, row_group_size=70),
    "long.feather": lambda path: LONG.astype({"id": "category"}).to_feather(path),
    "spread_by_time": lambda path: spread(path, LONG["time"].dt.day),
    "spread_by_id": lambda path: spread(path, "id"),
    "partitioned": lambda path: LONG.assign(day=LONG["time"].dt.day).to_parquet(
        path, partition_cols=["id", "day"]
    ),
}


@pytest.mark.parametrize("points", [8_000_000, 60])
@pytest.mark.parametrize("name", WRITERS)
def test_layout_gives_the_same_series_whole_or_in_pieces(tmp_path, read_pieces, name, points):
    WRITERS[name](tmp_path / name)
    plan, found = read_pieces(tmp_path / name, points)
    assert found.keys() == VALUES.keys()
    for item_id, series in found.items():
        assert (series.start, series.freq) == (START, "h")
        assert_array_equal(series.values, VALUES[item_id])
    sizes = [
        sum(len(each.values) for each in read_piece(pickle.loads(pickle.dumps(piece))))
        for piece in plan.pieces
    ]
    assert max(sizes) <= 4 * points
    assert (
        len({piece.key for piece in plan.pieces}) == len({piece.label for piece in plan.pieces}) == len(sizes)
    )
    assert points == 60 or len(sizes) == 1


def test_wide_table_is_split_by_columns(tmp_path, read_pieces):
    LONG.pivot(index="time", columns="id", values="load").to_csv(tmp_path / "wide.csv")
    plan, found = read_pieces(tmp_path / "wide.csv", 110)
    assert len(plan.pieces) == 6
    for name, values in VALUES.items():
        assert_array_equal(found[name].values[: len(values)], values)


def test_pieces_of_a_table_sorted_by_id_fetch_only_their_own_row_groups(tmp_path, read_pieces):
    LONG.to_parquet(tmp_path / "long.parquet", row_group_size=50, index=False)
    plan, _ = read_pieces(tmp_path / "long.parquet", 110)
    assert max(len(blocks) for piece in plan.pieces for job in piece.jobs for _, blocks in job.parts) <= 3


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
@pytest.mark.parametrize("form", ["nested", "fixed", "flat"])
def test_three_by_two_hundred_target_gives_three_series(tmp_path, form, suffix):
    target = np.arange(1200, dtype=np.float32).reshape(2, 3, 200)
    columns = {
        "nested": {"target": target.tolist()},
        "fixed": {"target": pa.array(target.tolist(), pa.list_(pa.list_(pa.float32(), 200), 3))},
        "flat": {"target": list(target.reshape(2, -1)), "target._np_shape": [[3, 200]] * 2},
    }[form]
    table, path = pa.table({"start": [START] * 2} | columns), tmp_path / f"data.{suffix}"
    arrow(path, table) if suffix == "arrow" else pq.write_table(table, path)
    found = list(read_series(path))
    assert [series.item_id for series in found] == ["0/0", "0/1", "0/2", "1/0", "1/1", "1/2"]
    assert_array_equal([series.values for series in found], target.reshape(6, 200))


def test_float32_is_a_view_and_other_numbers_become_float64(tmp_path):
    big = 2**40 + 1
    table = pa.table({"a": [np.ones(2, np.float32)], "b": [[big, None]], "c": [[np.inf, 1e9 + 0.5]]})
    arrow(tmp_path / "data.arrow", table)
    a, b, c = (series.values for series in read_series(tmp_path / "data.arrow"))
    assert (a.dtype, a.flags.writeable, b.dtype, c.dtype) == (np.float32, False, np.float64, np.float64)
    assert_array_equal([b, c], [[big, np.nan], [np.nan, 1e9 + 0.5]])


@pytest.mark.parametrize("points", [8_000_000, 60])
def test_time300b_restores_scales_across_files(tmp_path, read_pieces, points):
    stored = np.concatenate([(values - 3) / 2 for values in VALUES.values()])
    files = {f"data-{n + 1}-of-11.bin": part for n, part in enumerate(np.array_split(stored, 11))}
    for name, part in files.items():
        part.tofile(tmp_path / name)
    offsets = np.cumsum([0, *map(len, VALUES.values())]).tolist()
    scales = [{"offset": offsets[n], "length": 40 + n, "mean": 3, "std": 2} for n in range(12)]
    meta = {"dtype": "float32", "files": {name: len(files[name]) for name in sorted(files)}, "scales": scales}
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    _, found = read_pieces(tmp_path, points)
    for number, values in enumerate(VALUES.values()):
        assert_allclose(found[str(number)].values, values)


@pytest.mark.parametrize("points", [8_000_000, 60])
def test_repeated_ids_are_made_distinct_whatever_the_pieces(tmp_path, read_pieces, points):
    arrow(tmp_path / "data-00000-of-00002.arrow", pa.concat_tables([LISTS, LISTS.slice(0, 1)]))
    arrow(tmp_path / "data-00001-of-00002.arrow", LISTS)
    _, found = read_pieces(tmp_path, points)
    assert len(found) == 25
    assert {"data-00000-of-00002.arrow:s0#12", "data-00001-of-00002.arrow:s0"} < found.keys()
