"""Minutes each, so run only by `pytest -m slow`: long outages, an autoscaler, and separate hosts."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from threading import Thread

import psutil
import pytest
from ray.autoscaler._private.fake_multi_node import node_provider
from werkzeug.serving import make_server

from corpus import Corpus
from corpus.files.folder import Folder
from kairos import Forecaster
from kairos.storage.checkpoints import latest_checkpoint
from pipelines.building import build
from tests.pipelines import nodes, training

pytestmark = [pytest.mark.ray, pytest.mark.slow]
needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="needs to be root in a network namespace of its own, as in .ci/run",
)


@contextmanager
def command(cluster, folder, *arguments, prefix=()):
    """A `kairos` command in the background, and a function that gives its output so far."""
    log = folder / f"{time.monotonic_ns()}.log"
    with log.open("w") as file:
        process = training.start(*arguments, environment=cluster.environment, prefix=prefix, output=file)
    try:
        yield process, log.read_text
    finally:
        process.kill()
        print(log.read_text())


def finish(*arguments, **options):
    with command(*arguments, **options) as (process, output):
        return process.wait(1200), output()


def test_a_run_shrinks_through_a_minutes_outage_and_grows_when_the_node_returns(bucket, s3_server, tmp_path):
    corpus = build(f"{bucket}/corpus", {"datasets": [training.write_table(tmp_path / "meters.csv")]}).path
    run, recipe, opened = f"{bucket}/run", training.write_recipe(tmp_path, 10**6), []

    def down(request):
        """From now until a minute after a restarted worker first asks for the corpus."""
        if request["PATH_INFO"].endswith("manifest.json"):
            opened.append(time.monotonic())
        if not opened and request["PATH_INFO"].endswith("run.lock"):  # it checks the lease before that
            return None
        return (not opened or time.monotonic() < opened[0] + 60) and ("503 Unavailable", [], b"")

    with nodes.running() as cluster:
        for cpus in (0, 1, 1):
            cluster.add_node(cpus=cpus)
        options = ("--out", run, "--recipe", recipe, "--workers", 3, "--min-workers", 2)
        with command(cluster, tmp_path, "pretrain", corpus, *options) as (process, output):
            training.wait_for_new_checkpoint(run, process)
            s3_server.before = down
            cluster.kill(cluster.nodes[-1])
            training.wait_until(lambda: "continuing from" in output(), process)
            assert "started 2 anew" in output()
            assert opened[-1] > opened[0] + 60
            training.wait_for_new_checkpoint(run, process)
            cluster.add_node()
            training.wait_until(lambda: output().count("continuing from") == 2, process)
            assert "started 3 anew" in output()
            training.wait_for_new_checkpoint(run, process)
    last = latest_checkpoint(run, print)
    assert [row["step"] for row in last.rows] == list(range(5, last.step + 1, 5))


@contextmanager
def autoscaling(version):
    """A head without CPUs. Ray's own AutoscalingCluster would end every Ray process on the machine."""
    with nodes.running() as cluster:
        config = {"cluster_name": "test", "max_workers": 2, "head_node_type": "ray.head.default"}
        config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 10}
        for kind in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        ):
            config[f"{kind}_commands"] = []
        small = {"object_store_memory": 200_000_000}
        config["available_node_types"] = {
            name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}
            for name, resources, most in (
                ("ray.head.default", {"CPU": 0}, 0),
                ("worker", {"CPU": 1} | small, 1),
            )
        }
        head = node_provider.FAKE_HEAD_NODE_ID
        config["provider"] = {"type": "external", "module": "tests.pipelines.slow_provider.SlowProvider"}
        config["provider"] |= {"gcs_address": cluster.address, "head_node_id": head}
        for flag in ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"):
            config["provider"][flag] = True
        (path := cluster.log.with_name("autoscaling.yaml")).write_text(json.dumps(config))
        own = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "PYTHONPATH": str(training.ROOT)}
        own |= {"RAY_enable_autoscaler_v2": str(version - 1), "RAY_CLOUD_INSTANCE_ID": head}
        prefix = ["env", f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={head}", *map("=".join, own.items())]
        cluster.add_node(f"--autoscaling-config={path}", cpus=0, prefix=prefix)
        yield cluster


def test_a_run_waits_for_an_autoscalers_first_worker(tmp_path):
    corpus = build(tmp_path / "corpus", {"datasets": [training.write_table(tmp_path / "meters.csv")]}).path
    options = ("pretrain", corpus, "--out", tmp_path / "run", "--recipe", training.write_recipe(tmp_path, 5))
    with autoscaling(version=2) as cluster:
        status, output = finish(cluster, tmp_path, *options)
    assert status == 0
    assert "for the autoscaler's new nodes" in output
    assert Forecaster.load(tmp_path / "run").provenance["step"] == 5


@needs_namespaces
def test_a_build_refuses_an_output_that_nodes_added_later_do_not_share(tmp_path):
    source, own = training.write_table(tmp_path / "meters.csv"), tmp_path / "own"
    own.mkdir()
    on_its_own_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs own "$0" && exec "$@"', str(own)]
    with autoscaling(version=1) as cluster:
        status, output = finish(
            cluster, tmp_path, "build", source, "--out", own / "c", prefix=on_its_own_disk
        )
    assert status == 1
    assert "for the autoscaler's new nodes" in output
    assert "does not share" in output
    assert not list(own.iterdir())


def ip(words, prefix=()):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


class Host:
    """A network namespace on a switch with no way out, and a disk of its own at the cluster's home."""

    def __init__(self, number, home, stack):
        self.address, self.cable = f"10.77.0.{number}", f"cable{number}"
        own_disk = (
            'mount -t tmpfs own "$0" && printf "provider:\\n  type: local\\n" >"$0/ray_bootstrap_config.yaml"'
        )
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", f"{own_disk} && exec sleep inf", home]
        )
        stack.callback(holder.kill)
        training.wait_until(lambda: psutil.Process(holder.pid).name() == "sleep", holder)
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={training.ROOT}"]
        ip(f"link add {self.cable} type veth peer name eth0 netns {holder.pid}")
        stack.callback(ip, f"link delete {self.cable}")
        ip(f"link set {self.cable} master switch up")
        for words in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            ip(words, self.enter)

    def join(self, cluster):
        self.node = cluster.add_node(address=self.address, prefix=self.enter)

    @contextmanager
    def cut_off(self):
        """Its packets vanish, and its processes run on."""
        ip(f"link set {self.cable} nomaster")
        yield
        ip(f"link set {self.cable} master switch")


@needs_namespaces
def test_three_hosts_with_their_own_disks_build_and_train_through_partitions(bucket, s3_server, tmp_path):
    corpus, run, recipe = f"{bucket}/corpus", f"{bucket}/run", training.write_recipe(tmp_path, 200)
    for n in range(8):
        training.write_table(tmp_path / "meters.csv", 33, n)
        Folder(bucket).write(f"data/{n}.csv", (tmp_path / "meters.csv").read_bytes())
    sources = [f"{bucket}/data/{n}.csv" for n in range(8)]

    with ExitStack() as stack:
        ip("link add switch type bridge")
        stack.callback(ip, "link delete switch")
        ip("link set switch up")
        ip("address add 10.77.0.254/32 dev lo")  # the store, on this namespace's loopback device
        stack.callback(ip, "address delete 10.77.0.254/32 dev lo")
        ip("route add 10.77.0.0/24 dev switch")
        store = make_server("10.77.0.254", 0, s3_server.application, threaded=True)
        Thread(target=store.serve_forever, daemon=True).start()
        stack.callback(store.shutdown)

        cluster = stack.enter_context(nodes.running())
        head, *others = hosts = [Host(number, cluster.log.parent, stack) for number in (1, 2, 3)]
        cluster.address = f"{head.address}:6379"
        cluster.environment |= {"RAY_ADDRESS": cluster.address, "GLOO_SOCKET_IFNAME": "eth0"}
        cluster.environment["AWS_ENDPOINT_URL"] = f"http://10.77.0.254:{store.server_port}"
        cluster.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # as it is on Linux by default
        for host in hosts:
            host.join(cluster)

        def kairos(*arguments):
            return command(cluster, tmp_path, *arguments, prefix=head.enter)

        with kairos("build", *sources, "--out", corpus) as (process, _):
            training.wait_until(lambda: Folder(corpus).names("parts"), process)
            with others[0].cut_off():
                assert process.wait(1200) == 0
        cluster.kill(others[0].node)
        others[0].join(cluster)

        with kairos("pretrain", corpus, "--out", run, "--recipe", recipe, "--workers", 2) as (
            process,
            output,
        ):
            training.wait_for_new_checkpoint(run, process)
            with next(h for h in others if training.train_workers(cluster.processes(h.node))).cut_off():
                training.wait_until(lambda: "started 2 anew" in output(), process)
            assert process.wait(1200) == 0

    local = build(tmp_path / "corpus", {"datasets": sources})
    assert Corpus.open(corpus).fingerprint == local.fingerprint
    unbroken = training.train_without_ray(local.path, tmp_path / "whole", recipe, 2)
    assert Forecaster.load(run, device="cpu").digest == unbroken.digest
