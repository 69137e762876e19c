"""Ray clusters for tests: `ray start` processes on loopback, each ended by its id."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from pipelines.cluster import PRIVATE
from tests.pipelines import training

# The setting that keeps Ray's processes on loopback also makes its command refuse a second node.
RAY = "import ray.scripts.scripts as cli; cli.ray_constants.ENABLE_RAY_CLUSTER = True; cli.main()"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Nodes as `ray start` processes on loopback."""

    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        self.address, self.nodes, self.log = f"127.0.0.1:{free_port()}", [], home / "nodes.log"
        self.environment = os.environ | PRIVATE | {"HOME": str(home), "RAY_TMPDIR": str(home)}
        self.environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ADDRESS": self.address}
        self.environment |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}

    def add_node(self, *extra, cpus=1, address="127.0.0.1", prefix=()):
        port = self.address.split(":")[1]
        role = (
            [f"--address={self.address}"]
            if self.nodes
            else ["--head", f"--port={port}", "--include-dashboard=0"]
        )
        options = ["--block", f"--num-cpus={cpus}", "--num-gpus=0", "--object-store-memory=200000000"]
        options += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with self.log.open("a") as log:
            command = [*prefix, sys.executable, "-c", RAY, "start", f"--node-ip-address={address}", *role]
            command += [*options, *extra]
            environment = self.environment | {"PYTHONUNBUFFERED": "1"}
            self.nodes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        started = len(self.nodes)
        training.wait_until(lambda: self.log.read_text().count("runtime started") == started, self.nodes[-1])
        return self.nodes[-1]

    def processes(self, node):
        return psutil.Process(node.pid).children(recursive=True) if node.poll() is None else []

    def kill(self, node):
        for process in [*self.processes(node), node]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        node.wait()


@contextmanager
def running(kind=Cluster):
    with TemporaryDirectory() as home:  # short, because Ray puts sockets there
        cluster = kind(Path(home))
        try:
            yield cluster
        finally:
            for node in cluster.nodes:
                cluster.kill(node)
            print(cluster.log.read_text()[-4000:] if cluster.nodes else "")  # shown if the test fails
