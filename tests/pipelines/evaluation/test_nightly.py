"""`kairos forecast` as a job: on several cores and on Ray, with bad series, and when it is killed."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pytest

from corpus.files.folder import Folder
from kairos import Forecaster
from pipelines import cluster, terminal
from pipelines.cli import main
from pipelines.evaluation.runner import SavedResults
from pipelines.forecasting import inputs, job, on_cores, on_ray, pictures, processes
from pipelines.forecasting.models import Model
from pipelines.outputs import READING_NOTES, reading_lines

ROOT = Path(__file__).parents[3]
IDS = [f"s{number}" for number in range(9)]


@pytest.fixture(autouse=True)
def shops(tmp_path, monkeypatch):
    """Nine series with a price, in history.csv and future.csv."""
    monkeypatch.chdir(tmp_path)
    index = pd.MultiIndex.from_product([IDS, pd.date_range("2024", periods=43)], names=["unique_id", "ds"])
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (len(index), 2)), index, ["y", "price"])
    past = (frame := frame.reset_index()).ds < "2024-02-10"
    frame[past].to_csv("history.csv", index=False)
    frame[~past].drop(columns="y").to_csv("future.csv", index=False)
    return frame[past], frame[~past].drop(columns="y")


@pytest.fixture
def model(make_model):
    return make_model(covariates=True)


@pytest.fixture
def small_parts(monkeypatch):
    """Three pieces, and batches of two series. Ray's workers keep the usual batches."""
    monkeypatch.setattr(inputs, "PIECE_POINTS", 400)
    monkeypatch.setattr(job, "BATCH_SERIES", 2)


def forecast(model, out, *options, file="history.csv"):
    return main(list(map(str, ["forecast", model, file, "--horizon", 3, "--out", out, *options])))


def on(cores, monkeypatch):
    monkeypatch.setattr(on_cores, "usable_cores", lambda: cores)


@pytest.fixture
def noting(monkeypatch):
    """Every forecast notes each series, and adds its process to the file `pids`."""
    predict = Model.predict

    def noted(self, histories, horizon, season, covariates, outputs, notes, ids):
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        for item_id in ids:
            notes.add("seen", item_id)
        return predict(self, histories, horizon, season, covariates, outputs, notes, ids)

    monkeypatch.setattr(Model, "predict", noted)


@pytest.mark.parametrize(("points", "out"), [(400, "f.csv"), (10**6, "f.parquet")])
def test_any_number_of_cores_writes_the_same_bytes_and_notes(
    model, points, out, small_parts, noting, monkeypatch, capsys
):
    monkeypatch.setattr(inputs, "PIECE_POINTS", points)
    found = []
    for cores in (1, 3):
        on(cores, monkeypatch)
        assert forecast(model, out, "--future", "future.csv", "--overwrite") == 0
        found.append((Path(out).read_bytes(), capsys.readouterr().err))
    assert found[0] == found[1]
    assert "note: seen: 9 series (s0, s1, s2, ...)" in found[0][1]
    assert len(set(Path("pids").read_text().split()) - {str(os.getpid())}) == 3


def test_the_columns_of_one_group_are_shared_among_the_cores(model, small_parts, noting, shops, monkeypatch):
    history, future = shops
    wide = history.pivot(index="ds", columns="unique_id", values="y").assign(price=history.price[:40].values)
    wide.to_csv("history.csv")
    (ahead := future[:3].drop(columns="unique_id")).to_csv("future.csv", index=False)
    monkeypatch.setattr(inputs, "PIECE_POINTS", 10**6)
    on(2, monkeypatch)
    assert forecast(model, "f.csv", "--future", "future.csv", "--target", *IDS) == 0
    assert len(set(Path("pids").read_text().split())) == 2
    expected = Forecaster.load(model).predict_df(wide.reset_index(), 3, future_df=ahead, target=IDS)
    np.testing.assert_allclose(pd.read_csv("f.csv").iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-3)


@pytest.mark.slow
def test_spawned_workers_write_the_same_bytes(model, monkeypatch):
    """As on macOS."""
    monkeypatch.setattr(job, "BATCH_SERIES", 2)
    assert forecast(model, "forked.csv", "--future", "future.csv") == 0
    monkeypatch.setattr(processes, "START_METHOD", "spawn")
    on(2, monkeypatch)
    assert forecast(model, "spawned.csv", "--future", "future.csv") == 0
    assert Path("spawned.csv").read_bytes() == Path("forked.csv").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")
@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 5), ("250000 100000", 3), ("900000 100000", 5)])
def test_the_cores_are_those_of_the_affinity_within_the_containers_limit(quota, cores, monkeypatch):
    Path("cpu.max").write_text(quota)
    monkeypatch.setattr(processes, "CPU_QUOTA", Path("cpu.max"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 2, 3, 5, 8})
    assert processes.usable_cores() == cores


def test_a_killed_worker_ends_the_command_and_leaves_no_output_or_process(small_parts, monkeypatch, capsys):
    before = set(psutil.Process().children())
    monkeypatch.setattr(Model, "predict", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    on(2, monkeypatch)
    assert forecast("seasonal-naive", "f.csv") == 1
    assert "a worker process was killed" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["future.csv", "history.csv"]
    assert set(psutil.Process().children()) <= before


STALLED = """
import os, signal, sys, time
from pipelines.cli import main
from pipelines.forecasting import job, models, on_cores
signal.signal(signal.SIGINT, signal.default_int_handler)
job.BATCH_SERIES, on_cores.usable_cores = 2, lambda: 2
models.Model.predict = lambda *_: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("interrupt", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_worker_outlives_the_command_and_its_draft_lasts_until_the_next_run(interrupt, capsys):
    command = [sys.executable, "-c", STALLED, "forecast", "seasonal-naive", "history.csv", "--horizon=3"]
    pipes, environment = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE), {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [*command, "--out=f.csv"], **pipes, env=os.environ | environment, start_new_session=True
    ) as stalled:
        try:
            assert len({int(stalled.stdout.readline()) for _ in range(2)} - {stalled.pid}) == 2
            assert forecast("seasonal-naive", "other.csv") == 0
            assert len(list(Path().glob(".*.draft"))) == 1
        finally:
            os.killpg(stalled.pid, signal.SIGINT) if interrupt else stalled.kill()
        said = stalled.communicate(timeout=60)[1]  # which returns once no process holds the pipes
    assert (stalled.returncode, b"Traceback" in said) == (130 if interrupt else -9, False)
    assert (Path("f.csv").exists(), len(list(Path().glob(".*.draft")))) == (False, 0 if interrupt else 1)
    assert forecast("seasonal-naive", "f.csv") == 0
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("cores", [1, 2])
def test_bad_series_are_named_or_skipped_and_leave_their_neighbours_alone(
    model, shops, cores, monkeypatch, capsys
):
    monkeypatch.setattr(job, "BATCH_SERIES", 5)
    on(cores, monkeypatch)
    assert forecast(model, "clean.csv", "--future", "future.csv") == 0
    history, future = (frame.replace({"s1": "=s1"}) for frame in shops)
    history.loc[history.unique_id == "s3", "y"] = np.resize([1.79e308, -1.79e308, 1e308], 40)
    history.loc[history.unique_id == "s6", "y"] = np.nan
    history.to_csv("history.csv", index=False)
    kept = future[future.unique_id != "=s1"].drop(future.index[future.unique_id == "s4"][1])
    pd.concat([kept, future[-1:], future[:3].assign(unique_id="new")]).to_csv("future.csv", index=False)

    assert forecast(model, "f.csv", "--future", "future.csv") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert ("'=s1'" in error, "--skip-bad" in error, Path("f.csv").exists()) == (True, True, False)
    assert forecast(model, "f.csv", "--future", "future.csv", "--series", "s3", "--series", "s2") == 1
    assert "cannot forecast 's3'" in capsys.readouterr().err

    assert forecast(model, "f.csv", "--future", "future.csv", "--skip-bad") == 0
    assert "no forecast, for these ids of future.csv: 'new'\n" in capsys.readouterr().err
    reasons = {
        "'=s1": "no rows",
        "s3": "not finite",
        "s4": "no row",
        "s6": "no observed",
        "s8": "several rows",
    }
    skipped = pd.read_csv("f.csv.skipped.csv", index_col="item_id").reason
    assert sorted(skipped.index) == list(reasons)
    assert all(reason in skipped[item_id] for item_id, reason in reasons.items())
    expected = pd.read_csv("clean.csv").query("item_id in ['s0', 's2', 's5', 's7']").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("f.csv"), expected, rtol=1e-3)

    assert forecast(model, "f.csv", "--series", "s0", "--overwrite") == 0
    assert not Path("f.csv.skipped.csv").exists()


@pytest.mark.parametrize("points", [400, 10**6])
def test_ids_that_the_reader_refuses_are_skipped_unless_they_are_many(shops, points, monkeypatch, capsys):
    monkeypatch.setattr(inputs, "PIECE_POINTS", points)
    assert forecast("seasonal-naive", "clean.csv") == 0
    history = shops[0].astype({"y": str}).reset_index(drop=True)
    history.loc[50, "y"] = "broken"
    history.loc[80, "ds"] = pd.Timestamp("1900-01-01")
    pd.concat([history, history[120:160].assign(y="20")]).to_csv("history.csv", index=False)
    assert forecast("seasonal-naive", "f.csv") == 1
    assert "--skip-bad" in capsys.readouterr().err
    assert forecast("seasonal-naive", "f.csv", "--skip-bad") == 0
    assert sorted(pd.read_csv("f.csv.skipped.csv").item_id) == ["s1", "s2", "s3"]
    expected = pd.read_csv("clean.csv").query("item_id not in ['s1', 's2', 's3']").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("f.csv"), expected)
    monkeypatch.setattr(inputs, "MOST_BAD_IDS", 0)
    assert forecast("seasonal-naive", "g.csv", "--skip-bad") == 1


def test_a_log_is_told_to_be_resampled_and_not_to_be_skipped(shops, capsys):
    minutes = np.random.default_rng(0).integers(1, 900, 90).cumsum()
    stamps = pd.Timestamp("2024") + pd.to_timedelta(minutes, "min")
    pd.DataFrame(
        {"ordered": stamps, "product": ["mug", "lamp", "sofa"] * 30, "quantity": minutes % 5 + 1}
    ).to_csv("history.csv", index=False)
    assert forecast("seasonal-naive", "f.csv") == 1
    message = capsys.readouterr().err
    assert "--aggregate sum" in message
    assert "--skip-bad" not in message


def test_a_fault_of_the_whole_job_is_not_skipped(model, capsys):
    assert forecast(model, "f.csv", "--holidays", "Atlantis", "--skip-bad") == 1
    assert capsys.readouterr().err.startswith("error: no holidays are known")
    assert not list(Path().glob("f.csv*"))


def test_a_bad_file_among_others_is_skipped_but_not_a_bad_part_of_a_table(shops, capsys):
    history = shops[0]
    for folder in ("apart", "parts"):
        Path(folder).mkdir()
    history[:40][["ds", "y"]].to_csv("apart/north.csv", index=False)
    Path("apart/south.csv").write_text("")
    Path("apart/west.csv").write_text("ds,y\n2024-01-01,1\n2024-01-02,2\n,3\n2024-01-04,4\n")
    assert forecast("seasonal-naive", "f.csv", file="apart") == 1
    assert "--skip-bad" in capsys.readouterr().err
    assert forecast("seasonal-naive", "f.csv", "--skip-bad", file="apart") == 0
    assert set(pd.read_csv("f.csv").item_id) == {"north.csv:y"}
    assert pd.read_csv("f.csv.skipped.csv").item_id.tolist() == ["south.csv", "west.csv"]

    for month, rows in history.groupby(history.ds.dt.month):
        rows.to_csv(f"parts/2024-0{month}.csv", index=False)
    Path("parts/2024-03.csv").write_text("")
    assert forecast("seasonal-naive", "g.csv", "--skip-bad", file="parts") == 1
    assert "2024-03.csv" in capsys.readouterr().err


def test_the_picture_of_a_total_has_the_past_totals_and_the_quantile_in_the_output(shops, monkeypatch):
    figures = []
    monkeypatch.setattr(pictures, "save", lambda figure, file: figures.append(figure))
    assert forecast("seasonal-naive", "f.csv", "--total", "--quantiles", 0.5, 0.95, "--plot", "p.png") == 0
    lines = {line.get_label(): line.get_ydata() for line in figures[0].axes[1].lines}
    written = pd.read_csv("f.csv").iloc[1]
    np.testing.assert_allclose(lines["history"], shops[0].y[44:80].values.reshape(-1, 3).sum(1), rtol=1e-6)
    np.testing.assert_allclose([*lines["median"], *lines["0.95 quantile"]], list(written[["0.5", "0.95"]]))


def test_progress_counts_series_and_estimates_from_the_work_done(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(terminal, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    with terminal.progress(on_cores.LABEL, None) as bar:
        now[0] = 50  # spent on reading, which says nothing of the rate
        bar.expect(900)
        now[0] = 60
        bar.advance(200)
        bar.expect(1000)
        assert bar.line() == "forecasting series 200/1000  40 s left"


def test_notes_that_are_left_out_are_counted():
    lines = reading_lines(map(str, [0, *range(READING_NOTES + 2)]))
    assert (lines[1], len(lines)) == ("read: 1", READING_NOTES + 1)
    assert lines[-1].startswith("read: and 2 more notes")


@pytest.mark.ray
@pytest.mark.parametrize("store", ["s3", pytest.param("disk", marks=pytest.mark.slow)])
def test_on_ray_a_stopped_run_resumes_and_writes_the_same_bytes(
    model, store, ray_instance, request, tmp_path, monkeypatch, capsys
):
    folder = Folder(request.getfixturevalue("bucket") if store == "s3" else tmp_path / "shared")
    keys = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}

    def with_keys(function, item):
        """The session's workers started before the bucket's server."""
        with patch.dict(os.environ, keys):
            return function(item)

    map_tasks, put = cluster.map_tasks, SavedResults.put
    monkeypatch.setattr(cluster, "map_tasks", lambda f, *rest: map_tasks(partial(with_keys, f), *rest))
    monkeypatch.setattr(inputs, "PIECE_POINTS", 600 if store == "disk" else 10**6)
    monkeypatch.setattr(on_ray, "SHARE_POINTS", 100)
    for name in ("history.csv", "future.csv"):
        folder.write(name, Path(name).read_bytes())
    out = "f.csv" if store == "disk" else "f.parquet"
    assert forecast(model, out, "--future", "future.csv") == 0

    def run(*options):
        given = "--future", f"{folder.path}/future.csv", "--workers", 2, "--device", "cpu", *options
        status = forecast(model, f"{folder.path}/{out}", *given, file=f"{folder.path}/history.csv")
        return status, capsys.readouterr().err

    def put_and_stop(*arguments):
        put(*arguments)
        raise KeyboardInterrupt

    with patch.object(SavedResults, "put", put_and_stop):
        assert run()[0] == 130
    assert not folder.exists(out)
    status, said = run("--skip-bad")
    assert (status, "reusing 1 of 2" in said) == (0, True)
    assert folder.read(out) == Path(out).read_bytes()
    assert folder.names() == sorted([out, f"{out}.skipped.csv", "future.csv", "history.csv"])


@pytest.mark.ray
def test_parts_are_reused_only_while_they_are_whole_and_nothing_has_changed(
    model, make_model, shops, ray_instance, monkeypatch, capsys
):
    monkeypatch.setattr(cluster, "map_tasks", lambda function, items, *_: map(function, items))

    def run(model, *options):
        given = "--future", "future.csv", "--ray", "--device", "cpu", "--overwrite", *options
        with patch.object(on_ray, "remove_parts"):  # as if it were killed at the very end
            status = forecast(model, "f.csv", *given)
        return status, "reusing" in capsys.readouterr().err

    assert [run(model), run(model)] == [(0, False), (0, True)]
    (part,), whole = Path("f.csv.parts").glob("*.rows"), Path("f.csv").read_bytes()
    part.write_bytes(part.read_bytes()[:-1])
    assert [run(model), run(model), Path("f.csv").read_bytes()] == [(1, True), (0, False), whole]
    other = make_model("other", seed=1, covariates=True)
    assert [run(other), run(model, "--mean"), run(model, "--no-flip")] == [(0, False)] * 3
    for name, frame in zip(("history.csv", "future.csv"), shops, strict=True):
        frame.assign(price=frame.price + 1).to_csv(name, index=False)
        assert run(model) == (0, False)
    assert forecast(model, "f.csv", "--overwrite") == 0
    assert not Path("f.csv.parts").exists()
