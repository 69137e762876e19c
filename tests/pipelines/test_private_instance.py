"""`kairos pretrain` on its own Ray instance, as a user runs it, with things dying around it."""

import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

from pipelines.building import build
from pipelines.cli import main
from pipelines.cluster import PRIVATE
from tests.pipelines import training

pytestmark = pytest.mark.ray


def unroutable_requests():
    """Where loopback is the only network, the kernel counts every attempt to reach anything else."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        return None
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


@pytest.fixture
def corpus(tmp_path):
    return build(tmp_path / "corpus", {"datasets": [training.write_table(tmp_path / "meters.csv")]}).path


def test_a_private_run_survives_a_worker_a_driver_and_ctrl_c_and_stays_on_loopback(corpus, tmp_path):
    recipe, run = training.write_recipe(tmp_path, 400), tmp_path / "run"
    arguments = ("pretrain", corpus, "--out", run, "--recipe", recipe, "--workers", 2, "--device", "cpu")
    # Nothing is inherited that keeps Ray private: that is the command's job.
    environment = {name: value for name, value in os.environ.items() if name not in PRIVATE}
    environment |= {"HOME": str(tmp_path), "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    requests = unroutable_requests()

    command = training.start(*arguments, environment=environment)
    try:
        training.wait_for_new_checkpoint(run, command)
        processes = psutil.Process(command.pid).children(recursive=True)
        asked = training.each([psutil.Process(command.pid), *processes], psutil.Process.net_connections)
        sockets = [connection for _, connections in asked for connection in connections]
        listening = {c.laddr.ip.removeprefix("::ffff:") for c in sockets if c.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"}

        training.train_workers(processes)[0].kill()
        training.wait_for_new_checkpoint(run, command)
        processes = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        assert "Ray Train has started 2 anew" in command.communicate(timeout=60)[0]
        psutil.wait_procs(processes, timeout=10)

        command = training.start(*arguments, environment=environment)
        training.wait_for_new_checkpoint(run, command)
        os.killpg(command.pid, signal.SIGINT)
        output = command.communicate(timeout=60)[0]
        assert command.returncode == 130
        assert output.splitlines()[-1].startswith("interrupted")
        assert "Traceback" not in output
        assert unroutable_requests() == requests
    finally:
        command.kill()

    continued = training.train_without_ray(corpus, run, recipe, 2)
    assert continued.digest == training.train_without_ray(corpus, tmp_path / "whole", recipe, 2).digest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", "9999", "--batch-size", "9999"], "needs 4999.5 CPUs"),
        (["--workers", "3", "--batch-size", "2"], "batch of 2"),
    ],
)
def test_workers_that_cannot_be_placed_are_refused_with_the_numbers(
    ray_instance, corpus, tmp_path, capsys, options, message
):
    assert main(["pretrain", corpus, "--out", str(tmp_path / "run"), "--device", "cpu", *options]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
