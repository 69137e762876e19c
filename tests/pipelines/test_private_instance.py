"""`kairos pretrain` on its own Ray instance, as a user runs it, with things dying around it."""

import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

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


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    return build(folder / "corpus", {"datasets": [training.write_table(folder / "meters.csv")]}).path


@pytest.fixture(scope="module")
def troubled(corpus, tmp_path_factory):
    """A run that loses a worker, then its driver, and is then stopped by Ctrl-C, with what was seen of it."""
    tmp_path = tmp_path_factory.mktemp("troubled")
    recipe, run = training.write_recipe(tmp_path, 160), tmp_path / "run"
    arguments = ("pretrain", corpus, "--out", run, "--recipe", recipe, "--workers", 2, "--device", "cpu")
    # Nothing is inherited that keeps Ray private: that is the command's job.
    environment = {name: value for name, value in os.environ.items() if name not in PRIVATE}
    environment |= {"HOME": str(tmp_path), "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    environment["TMPDIR"] = temporary = tempfile.mkdtemp()  # short, because Ray may put sockets there
    seen = SimpleNamespace(run=run, recipe=recipe, requests_before=unroutable_requests())

    command = training.start(*arguments, environment=environment)
    try:
        training.wait_for_new_checkpoint(run, command)
        processes = psutil.Process(command.pid).children(recursive=True)
        asked = training.each([psutil.Process(command.pid), *processes], psutil.Process.net_connections)
        sockets = [connection for _, connections in asked for connection in connections]
        listening = [one for one in sockets if one.status == psutil.CONN_LISTEN]
        seen.addresses = {one.laddr.ip.removeprefix("::ffff:") for one in listening}

        training.train_workers(processes)[0].kill()
        training.wait_for_new_checkpoint(run, command)
        processes = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        seen.killed_output = command.communicate(timeout=60)[0]
        psutil.wait_procs(processes, timeout=10)
        seen.scratch_of_killed = set(Path(temporary).glob("kairos-*"))

        command = training.start(*arguments, environment=environment)
        training.wait_for_new_checkpoint(run, command)
        os.killpg(command.pid, signal.SIGINT)
        seen.output, seen.status = command.communicate(timeout=60)[0], command.returncode
        seen.requests_after, seen.scratch = unroutable_requests(), set(Path(temporary).glob("kairos-*"))
    finally:
        command.kill()
        shutil.rmtree(temporary, ignore_errors=True)
    return seen


def test_a_private_run_survives_a_worker_a_driver_and_ctrl_c(troubled, corpus, tmp_path):
    assert "Ray Train has started 2 anew" in troubled.killed_output
    assert troubled.status == 130
    assert troubled.output.splitlines()[-1].startswith("interrupted")
    assert "Traceback" not in troubled.output
    continued = training.train_without_ray(corpus, troubled.run, troubled.recipe, 2)
    whole = training.train_without_ray(corpus, tmp_path / "whole", troubled.recipe, 2)
    assert continued.digest == whole.digest


def test_the_next_instance_removes_a_killed_ones_scratch(troubled):
    assert troubled.scratch_of_killed
    assert not troubled.scratch_of_killed & troubled.scratch


def test_a_private_instance_listens_on_loopback_alone(troubled):
    assert troubled.addresses == {"127.0.0.1"}


@pytest.mark.skipif(unroutable_requests() is None, reason="needs loopback as the only network, as in .ci/run")
def test_a_private_instance_contacts_nothing(troubled):
    assert troubled.requests_after - troubled.requests_before == 0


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
