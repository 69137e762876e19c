"""A build and a run on three Ray nodes and an S3 server, while nodes die and the store fails."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from corpus import Corpus
from corpus.files.folder import Folder
from kairos import Forecaster
from pipelines.building import build
from tests.pipelines import nodes, training

pytestmark = pytest.mark.ray


@pytest.fixture
def cluster(bucket):
    with nodes.running() as started:
        for _ in range(4):
            started.add_node()
        yield started


@contextmanager
def outage(s3_server, seconds):
    s3_server.failures = 10**6
    yield
    time.sleep(seconds)
    refused, s3_server.failures = 10**6 - s3_server.failures, 0
    assert refused


def test_a_build_and_a_run_on_s3_survive_dead_nodes_and_outages_exactly(cluster, bucket, s3_server, tmp_path):
    sources = [training.write_table(tmp_path / f"meters_{n}.csv", 33, n) for n in range(8)]
    corpus, run, recipe = f"{bucket}/corpus", f"{bucket}/run", training.write_recipe(tmp_path, 120)

    command = training.start("build", *sources, "--out", corpus, environment=cluster.environment)
    try:
        training.wait_until(lambda: Folder(corpus).names("parts"), command)
        with outage(s3_server, 5):
            cluster.kill(cluster.nodes[-1])
        output = command.communicate(timeout=1200)[0]
        assert command.returncode == 0, output
        local = build(tmp_path / "corpus", {"datasets": sources})
        assert Corpus.open(corpus).fingerprint == local.fingerprint

        options = ("--out", run, "--recipe", recipe, "--workers", 2)
        command = training.start("pretrain", corpus, *options, environment=cluster.environment)
        training.wait_for_new_checkpoint(run, command)
        with outage(s3_server, 6):
            assert command.poll() is None
        cluster.kill(next(n for n in cluster.nodes[1:] if training.train_workers(cluster.processes(n))))
        output = command.communicate(timeout=1200)[0]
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
