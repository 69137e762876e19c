"""Folders, globs and URLs; which files belong together; bad files; piece keys."""

import gzip
import io
import os
import shutil

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError
from corpus.readers import BadFile, ReadOptions, dataset_name, plan_source, read_piece, read_series


def table(first=1, ids=False, shift=0):
    rows = "".join(f"{'a,' * ids}2024-01-{day:02},{day + shift}\n" for day in range(first, first + 5))
    return "id," * ids + "date,y\n" + rows


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize(
    ("files", "options", "lengths"),
    [
        ({"p.csv": table(), "q.csv": table(6)}, {}, {"p.csv:y": 5, "q.csv:y": 5}),
        ({"p.csv": table(), "q.csv": table(6)}, {"join_files": True}, {"y": 10}),
        ({"part-0.csv": table(), "part-1.csv": table(6), "part-2.csv": "date,y\n"}, {}, {"y": 10}),
        ({"y_2024-01-01.csv": table(), "y_2024-01-06.csv": table(6)}, {}, {"y": 10}),
        ({"s2001/x.csv": table(), "s2002/x.csv": table(6)}, {}, {"s2001/x.csv:y": 5, "s2002/x.csv:y": 5}),
        ({"s_2001.csv": table(), "s_2002.csv": table(shift=1)}, {}, {"s_2001.csv:y": 5, "s_2002.csv:y": 5}),
        ({"p.csv": table(1, True), "q.csv": table(4, True)}, {}, {"a": 8}),
        ({"p.csv": table(1, True), "q.csv": table(1, True, 9)}, {}, {"p.csv:a": 5, "q.csv:a": 5}),
        (
            {"p.csv": table(1, True), "q.csv": table(6, True)},
            {"join_files": False},
            {"p.csv:a": 5, "q.csv:a": 5},
        ),
        ({"p/x.csv": table(1, True), "q/x.csv": table(6, True)}, {}, {"p/x.csv:a": 5, "q/x.csv:a": 5}),
        ({"p.csv": table(), "README.txt": "x", ".hidden/q.csv": table(), "._p.csv": "\0"}, {}, {"y": 5}),
    ],
)
def test_files_are_joined_only_where_they_continue_each_other(tmp_path, files, options, lengths):
    found = read_series(write(tmp_path, files), **options)
    assert {series.item_id: len(series.values) for series in found} == lengths


def test_globs_links_and_brackets_find_their_files(tmp_path):
    write(tmp_path, {"a/x.csv": table(), "b/x.csv": table(), "b/z.csv": table(), "c [1]/x.csv": table()})
    (tmp_path / "a" / "linked").symlink_to(tmp_path / "b")
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")

    def ids(source):
        return [series.item_id for series in read_series(tmp_path / source)]

    assert ids("[ab]/x.csv") == ["a/x.csv:y", "b/x.csv:y"]
    assert ids("a") == ["linked/x.csv:y", "linked/z.csv:y", "x.csv:y"]
    assert ids("c [1]") == ["y"]
    with pytest.raises(UserError, match="absent: no such file"):
        ids("absent")


@pytest.mark.parametrize(
    "source",
    ["d/load.csv.gz", "d/load/", "load/*/x.parquet", "s3://key:secret@b/load", "https://h/load.tsf?sig=1"],
)
def test_dataset_is_named_after_its_source(source):
    assert dataset_name(source) == "load"


def serialised(new):
    sink, lists = io.BytesIO(), pa.table({"item_id": ["a", "b"], "target": [np.arange(500.0)] * 2})
    with new(sink, lists.schema) as writer:
        writer.write_table(lists, 1)
    return sink.getvalue()


BAD = {
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
    "empty.csv": ("", "empty"),
    "header.csv": ("date,y\n", "no series"),
    "words.csv": ("name,colour\nx,red\nz,blue\n", "no series"),
    "cut.csv": (table() + "2024-01-06", "truncated"),
    "cut.csv.gz": (gzip.compress(table().encode())[:-12], "truncated"),
    "cut.parquet": (pd.DataFrame({"y": [1.0]}).to_parquet()[:-9], "truncated"),
    "cut.arrow": (serialised(pa.ipc.new_stream)[:-900], "truncated"),
    "cut.feather": (serialised(pa.ipc.new_file)[:-9], "truncated"),
    "cut.jsonl": ('{"target": [1]}\n{"target": [1,', "truncated"),
    "cut.tsf": ("@attribute n string\n@equallength true\n@data\na:1,2,3\nb:1,2", "truncated"),
    "book.csv": (b"PK\x03\x04", "workbook"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_file_is_named_with_its_cause_and_can_be_skipped_alone(tmp_path, name):
    content, cause = BAD[name]
    write(tmp_path, {"a.csv": table(), name: content, "z.csv": table()})
    with pytest.raises(BadFile, match=f"{name}: .*{cause}"):
        list(read_series(tmp_path))
    plan = plan_source(tmp_path)
    [piece], skipped = plan.pieces, plan.failures
    assert [series.item_id for series in read_piece(piece, on_bad_file=skipped.append)] == [
        "a.csv:y",
        "z.csv:y",
    ]
    assert [error.file for error in skipped] == [name]


@pytest.mark.parametrize("row", ["a,2024-01-20,oops\n", "a,soon,1\n", "a,,1\n", "a,2124-01-01,1\n"])
def test_bad_cell_in_a_joined_table_costs_only_its_own_file(tmp_path, row):
    write(tmp_path, {"p.csv": table(1, True), "q.csv": table(11, True) + row, "r.csv": table(6, True)})
    skipped = []
    [series] = read_piece(plan_source(tmp_path).pieces[0], on_bad_file=skipped.append)
    assert [error.file for error in skipped] == ["q.csv"]
    assert_array_equal(series.values, np.arange(1, 11))


def test_key_follows_content_and_options_but_not_place_or_dates(tmp_path):
    def key(folder, **options):
        return plan_source(folder, ReadOptions(**options)).pieces[0].key

    original = write(tmp_path / "one", {"x.csv": table()})
    copy = shutil.copytree(original, tmp_path / "two")
    os.utime(copy / "x.csv", (1, 1))
    assert key(copy) == key(original) != key(original, freq="W")
    write(copy, {"x.csv": table().replace(",3", ",4")})
    os.utime(copy / "x.csv", (1, 1))
    assert key(copy) != key(original)


@pytest.fixture
def bucket(monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {
        "key": "k",
        "secret": "s",
        "endpoint_url": endpoint,
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fsspec.filesystem("s3").mkdir("readers")
    yield fsspec.filesystem("s3")
    server.stop()


def test_s3_gives_the_local_series_and_notices_a_change(tmp_path, bucket, read_pieces):
    files = {
        "a.csv.gz": gzip.compress(table().encode()),
        "b/data.arrow": serialised(pa.ipc.new_stream),
        "c.parquet": pd.DataFrame({"y": [1.0, 2.0]}).to_parquet(),
    }
    bucket.pipe({f"readers/set/{name}": content for name, content in files.items()})
    plan, remote = read_pieces("s3://readers/set", 500)
    _, local = read_pieces(write(tmp_path, files), 500)
    assert list(remote) == list(local) == ["a.csv.gz:y", "b/data.arrow:a", "b/data.arrow:b", "c.parquet:y"]
    for name in local:
        assert_array_equal(remote[name].values, local[name].values)
    bucket.pipe("readers/set/a.csv.gz", gzip.compress(table(shift=1).encode()))
    again, _ = read_pieces("s3://readers/set", 500)
    assert [old.key == new.key for old, new in zip(plan.pieces, again.pieces, strict=True)] == [
        False,
        True,
        True,
        True,
    ]
