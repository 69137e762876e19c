"""A build and a run on three Ray nodes and an S3 server, while nodes die and the store fails."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from corpus import Corpus
from corpus.files.folder import Folder
from kairos import Forecaster
from pipelines.building import build
from pipelines.cluster import PRIVATE
from tests.pipelines import training

pytestmark = pytest.mark.ray
# The setting that keeps Ray's processes on loopback also makes its command refuse a second node.
RAY = "import ray.scripts.scripts as cli; cli.ray_constants.ENABLE_RAY_CLUSTER = True; cli.main()"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Nodes of one CPU each, as `ray start` processes on loopback."""

    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        self.address, self.nodes, self.log = f"127.0.0.1:{free_port()}", [], home / "nodes.log"
        self.environment = os.environ | PRIVATE | {"HOME": str(home), "RAY_TMPDIR": str(home)}
        self.environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ADDRESS": self.address}
        self.environment |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}

    def add_node(self):
        port = self.address.split(":")[1]
        role = (
            [f"--address={self.address}"]
            if self.nodes
            else ["--head", f"--port={port}", "--include-dashboard=0"]
        )
        options = ["--block", "--num-cpus=1", "--num-gpus=0", "--object-store-memory=200000000"]
        options += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with self.log.open("a") as log:
            command = [sys.executable, "-c", RAY, "start", "--node-ip-address=127.0.0.1", *role, *options]
            environment = self.environment | {"PYTHONUNBUFFERED": "1"}
            self.nodes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        started = len(self.nodes)
        training.wait_until(lambda: self.log.read_text().count("runtime started") == started, self.nodes[-1])

    def processes(self, node):
        return psutil.Process(node.pid).children(recursive=True) if node.poll() is None else []

    def kill(self, node):
        for process in [*self.processes(node), node]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        node.wait()


@pytest.fixture
def cluster(bucket):
    with TemporaryDirectory() as home:  # short, because Ray puts sockets there
        nodes = Cluster(Path(home))
        try:
            for _ in range(4):
                nodes.add_node()
            yield nodes
        finally:
            for node in nodes.nodes:
                nodes.kill(node)


@contextmanager
def outage(s3_server, seconds):
    s3_server.failures = 10**6
    yield
    time.sleep(seconds)
    refused, s3_server.failures = 10**6 - s3_server.failures, 0
    assert refused


def test_a_build_and_a_run_on_s3_survive_dead_nodes_and_outages_exactly(cluster, bucket, s3_server, tmp_path):
    sources = [training.write_table(tmp_path / f"meters_{n}.csv", 33, n) for n in range(8)]
    corpus, run, recipe = f"{bucket}/corpus", f"{bucket}/run", training.write_recipe(tmp_path, 250)

    command = training.start("build", *sources, "--out", corpus, environment=cluster.environment)
    try:
        training.wait_until(lambda: Folder(corpus).names("parts"), command)
        with outage(s3_server, 5):
            cluster.kill(cluster.nodes[-1])
        output = command.communicate(timeout=300)[0]
        assert command.returncode == 0, output
        local = build(tmp_path / "corpus", {"datasets": sources})
        assert Corpus.open(corpus).fingerprint == local.fingerprint

        options = ("--out", run, "--recipe", recipe, "--workers", 2)
        command = training.start("pretrain", corpus, *options, environment=cluster.environment)
        training.wait_for_new_checkpoint(run, command)
        with outage(s3_server, 6):
            assert command.poll() is None
        cluster.kill(next(n for n in cluster.nodes[1:] if training.train_workers(cluster.processes(n))))
        output = command.communicate(timeout=300)[0]
        assert command.returncode == 0, output
    finally:
        command.kill()
    assert "Ray Train has started 2 anew" in output
    unbroken = training.train_without_ray(local.path, tmp_path / "whole", recipe, 2)
    assert Forecaster.load(run, device="cpu").digest == unbroken.digest

    secret, store = os.environ["AWS_SECRET_ACCESS_KEY"].encode(), Folder(bucket).fs
    logs = [path for path in cluster.log.parent.glob("ray/session_2*/logs/**/*") if path.is_file()]
    assert logs
    written = [output.encode(), *map(store.cat_file, store.find(bucket)), *map(Path.read_bytes, logs)]
    assert not any(secret in content for content in written)
