"""Devices, room on a cluster, and how long a run waits for its workers."""

import os
from pathlib import Path

import pytest
import torch
import yaml

from corpus import UserError
from kairos import devices
from pipelines.cli import main
from pipelines.cluster import gpu_share, map_tasks, usable_gpus
from pipelines.training import ray_train
from pipelines.training.placement import Placement
from tests.pipelines.training import ROOT, write_table

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def test_a_card_that_this_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    def no_kernel(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(devices, "cuda_fault", devices.cuda_fault.__wrapped__)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.ones", no_kernel)
    assert devices.choose_device().type == "cpu"
    with pytest.raises(UserError, match=r"no kernel image is available\)"):
        devices.choose_device("cuda")


@without_gpu
@pytest.mark.parametrize(("device", "status"), [("cpu", 0), ("cuda", 1)])
def test_forecast_and_evaluate_take_a_device(tmp_path, capsys, device, status):
    from kairos import Forecaster
    from tests.kairos.tiny import tiny_model

    Forecaster(tiny_model()).save(model := str(tmp_path / "model"))
    table, options = write_table(tmp_path / "a.csv", 2), ["--horizon", "2", "--device", device]
    assert main(["forecast", model, table, "--out", str(tmp_path / "f.csv"), *options]) == status
    assert main(["evaluate", model, "--backtest", table, *options]) == status
    assert capsys.readouterr().err.count("needs a GPU") == 2 * status


@pytest.mark.parametrize(
    ("gpus", "tasks", "on_one"), [(4, None, 1), (4, 2, 1), (4, 8, 2), (2, 5, 3), (1, 7, 7)]
)
def test_tasks_are_spread_evenly_over_the_gpus(gpus, tasks, on_one):
    assert int(1 / gpu_share(gpus, tasks)) == on_one


@pytest.mark.ray
@without_gpu
def test_a_gpu_that_only_ray_counts_is_not_used(ray_instance, capsys):
    assert usable_gpus("auto") == 0
    assert "torch cannot use" in capsys.readouterr().err
    with pytest.raises(UserError, match="Ray counts a GPU, but torch cannot"):
        usable_gpus("cuda")


@pytest.mark.ray
def test_tasks_that_ask_for_a_gpu_get_one_and_share_a_process(ray_instance):
    found = list(
        map_tasks(lambda item: (item, os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]), range(3), gpus=1)
    )
    assert sorted(found) == [(item, found[0][1], "0") for item in range(3)]


def test_each_outage_may_last_ten_minutes(monkeypatch):
    now, placed, said = [0], [True], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(ray_train, "is_placed", lambda group: placed[0])
    monkeypatch.setattr("pipelines.cluster.log_folder", Path)
    watch = ray_train.Watch(Placement(2, 2, False, None, 1), said.append)
    watch.reservation = object()
    watch.started(2)

    def spend(minutes, running):
        placed[0] = running
        for _ in range(minutes):
            now[0] += 60
            watch.check()

    for _ in range(3):
        spend(20, running=True)
        spend(9, running=False)
    assert said == ["waiting up to 10 min for 2 workers to start"] * 3
    with pytest.raises(UserError, match="could not be started for 10 min"):
        spend(2, running=False)


def test_the_rayjob_gets_a_token_and_keeps_its_logs():
    job = yaml.safe_load((ROOT / "recipes/rayjob.yaml").read_text())["spec"]
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    for pod in (group["template"]["spec"] for group in groups):
        mount = next(one for one in pod["containers"][0]["volumeMounts"] if one["mountPath"] == "/tmp/ray")
        assert "persistentVolumeClaim" in next(one for one in pod["volumes"] if one["name"] == mount["name"])
