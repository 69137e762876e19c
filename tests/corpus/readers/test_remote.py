"""Sources on a web server and on the Hub: what is transferred, and that no outage passes for a bad file."""

import errno
import pickle
import zipfile
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

from benchmarks.corpus.hub_server import SOURCE, Hub, serving
from corpus import StoreUnreachable
from corpus.files import stores
from corpus.readers import plan_source, read_piece
from corpus.readers.source_file import archive
from pipelines import building


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(Hub(tmp_path)) as served:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", served.endpoint)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(stores, "FIRST_PAUSE", 0.001)
        yield served


def save(path, kind="arrow", rows=8, length=50, column=None):
    values = np.random.default_rng(0).normal(size=(rows, length)).round(3)
    table = pa.table({"item_id": [f"s{n}" for n in range(rows)], "target": column or values.tolist()})
    if kind == "arrow":
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    elif kind == "parquet":
        pq.write_table(table, path)
    elif kind == "zip":
        with zipfile.ZipFile(path, "w") as zipped:
            zipped.writestr("a.csv", pd.DataFrame(values.T).add_prefix("s").to_csv(index=False))
    else:
        pd.DataFrame(values.T).add_prefix("s").to_csv(path, index=False)


def read(source, points=10**6):
    """As a build with --skip-bad-files does: the series, and the files that were skipped."""
    plan = plan_source(source, piece_points=points)
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in plan.pieces]
    found = [one for piece in pieces for one in read_piece(piece, on_bad_file=plan.failures.append)]
    return {one.item_id: one.values.tobytes() for one in found}, plan.failures


def url(hub, scheme, name):
    return f"{SOURCE}/{name}" if scheme == "hf" else f"{hub.cdn}/files/{name}"


@pytest.mark.parametrize("fault", ["429", "503", "drop", "short"])
@pytest.mark.parametrize(
    ("scheme", "kind"), [("http", "csv"), ("http", "parquet"), ("http", "zip"), ("hf", "arrow")]
)
def test_faults_of_the_network_are_retried(hub, tmp_path, scheme, kind, fault, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the Hub's client has pauses of its own
    save(tmp_path / f"a.{kind}", kind)
    requests = count()
    hub.fault = lambda: fault if next(requests) % 5 < 2 else None
    assert read(url(hub, scheme, f"a.{kind}")) == read(tmp_path / f"a.{kind}")


@pytest.mark.parametrize("kind", ["csv", "parquet", "zip", "arrow"])
def test_a_refusal_from_any_request_on_is_never_a_bad_file(hub, tmp_path, kind):
    save(tmp_path / f"a.{kind}", kind)
    read(source := url(hub, "http", f"a.{kind}"))
    for first in range(hub.counts["files"]):
        archive.cache_clear()
        requests = count()
        hub.fault = lambda requests=requests, first=first: "403" if next(requests) >= first else None
        with pytest.raises(StoreUnreachable, match="403"):
            read(source)


def test_a_network_disk_that_fails_is_not_a_bad_file(tmp_path, monkeypatch):
    def stale(*arguments, **options):
        raise OSError(errno.ESTALE, "Stale file handle")

    save(tmp_path / "a.arrow")
    monkeypatch.setattr(LocalFileSystem, "cat_file", stale)
    with pytest.raises(StoreUnreachable, match="Stale file handle"):
        read(tmp_path / "a.arrow")


def test_a_damaged_remote_file_is_still_a_bad_file(hub, tmp_path):
    save(tmp_path / "a.arrow")
    (tmp_path / "b.arrow").write_bytes((tmp_path / "a.arrow").read_bytes()[:-99])
    series, failures = read(SOURCE)
    assert (len(series), [failure.file for failure in failures]) == (8, ["b.arrow"])


def lists(shape):
    random = np.random.default_rng(1)
    if shape == "fixed":
        return pa.FixedSizeListArray.from_arrays(random.normal(size=40 * 6000), 6000)
    rows = [random.normal(size=(2, length)) for length in random.integers(2000, 4000, 40)]
    if shape == "nested":
        return pa.array([row.tolist() for row in rows], pa.large_list(pa.list_(pa.float32())))
    return pa.array([np.where(row > 2, None, row).ravel().tolist() for row in rows])


@pytest.mark.parametrize("shape", ["gaps", "nested", "fixed"])
def test_pieces_of_one_arrow_batch_transfer_it_about_once_and_call_no_api(hub, tmp_path, shape):
    save(tmp_path / "a.arrow", rows=40, column=lists(shape))
    size, plan = (tmp_path / "a.arrow").stat().st_size, plan_source(SOURCE, piece_points=40_000)
    planning = hub.counts.copy()
    assert len(plan.pieces) == len(plan_source(tmp_path, piece_points=40_000).pieces) == 6
    assert planning["bytes"] < 0.02 * size
    found = {one.item_id: one.values.tobytes() for piece in plan.pieces for one in read_piece(piece)}
    assert found == read(tmp_path)[0]
    assert hub.counts["bytes"] < 1.2 * size
    assert (hub.counts["api"], hub.counts["downloads"]) == (planning["api"], 1)


def test_tasks_read_the_commit_that_was_planned(hub, tmp_path):
    save(tmp_path / "a.arrow")
    assert plan_source(SOURCE).pieces[0].files == (f"{SOURCE}@{hub.commit}/a.arrow",)


def test_a_store_that_has_answered_or_limits_the_rate_gets_more_than_ten_seconds(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr("time.sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))

    def waited(url, status):
        def fail():
            raise type("Failure", (Exception,), {"status": status})

        started = clock[0]
        with pytest.raises(StoreUnreachable):
            stores.patiently(fail, url, stores.FIRST_CONTACT)
        return clock[0] - started

    assert waited("test://new/a", 503) <= 10
    assert waited("test://new/a", 429) > 300
    stores.patiently(lambda: None, "test://new/b")
    assert 170 < waited("test://new/a", 503) <= 180


def test_a_collection_is_planned_from_one_listing_with_progress(hub, tmp_path, tmp_path_factory):
    for number in range(12):
        (tmp_path / str(number)).mkdir()
        save(tmp_path / f"{number}/a.arrow")
    told = []
    recipe = {"datasets": [{"source": SOURCE, "collection": True}]}
    planned = building.plan(str(tmp_path_factory.mktemp("out")), recipe, lambda *counts: told.append(counts))
    assert len(planned.inputs) == 12
    assert hub.counts["api"] <= 4
    assert told == [(done, 12) for done in range(1, 13)]
