"""Shared by the pretraining tests: a tiny recipe, runs without Ray, and commands in the background."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

from corpus import Corpus
from kairos import Forecaster
from kairos.storage.checkpoints import saved_steps
from pipelines.recipes import read_recipe
from pipelines.training.pretrain import make_job
from pipelines.training.stream import Stream
from pipelines.training.worker import work

ROOT = Path(__file__).parents[2]
RECIPE = """
[model]
width = 16
heads = 2
head_size = 8
feed_forward = 16
encoder_layers = 1
decoder_layers = 1
forecast_tokens = 2
strides = [1, 8, 24]
span = 96
context = 1024
[train]
steps = {steps}
batch_size = 7
precision = "fp32"  # whatever the processor has
checkpoint_every = 10
validate_every = {validate_every}
log_every = 5
"""


def write_recipe(folder, steps):
    """A validation costs more than ten steps, so a long run has only five."""
    (folder / "recipe.toml").write_text(RECIPE.format(steps=steps, validate_every=max(steps // 5, 10)))
    return str(folder / "recipe.toml")


def write_table(path, columns=40, seed=0):
    random, hours = np.random.default_rng(seed), np.arange(600)
    values = np.sin(hours[:, None] / random.uniform(2, 9, columns)) + random.normal(0, 0.1, (600, columns))
    stamps = pd.date_range("2024-01-01", periods=600, freq="h", name="time")
    pd.DataFrame(values, stamps).add_prefix("meter_").to_csv(path)
    return str(path)


def _rank(rank, ranks, job, meeting):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    corpus = Corpus.open(job.corpus)
    stream = Stream(corpus, job.recipe)
    batches = partial(stream.from_step, slots=stream.slots(rank, ranks))
    work(job, corpus, batches, torch.device("cpu"), lambda event: None, rank, ranks)


def train_without_ray(corpus, out, recipe, ranks):
    """An unbroken run on plain torch.distributed: the reference for runs on Ray."""
    job = make_job(Corpus.open(corpus), str(out), read_recipe(recipe))
    meeting = f"file://{out}.{uuid.uuid4().hex}"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.get_context("forkserver").set_forkserver_preload([__name__, "torch._dynamo"])
    torch.multiprocessing.start_processes(_rank, (ranks, job, meeting), ranks, start_method="forkserver")
    return Forecaster.load(out, device="cpu")


def start(*arguments, environment, prefix=(), output=subprocess.PIPE):
    """A `kairos` command in its own process group, with its output piped."""
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "pipelines", *map(str, arguments)],
        env=environment,
        cwd=ROOT,
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored under a shell's `&`
    )


def wait_until(condition, command, seconds=1200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert command.poll() is None, command.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_new_checkpoint(run, command):
    newest = max(saved_steps(str(run)), default=0)
    wait_until(lambda: max(saved_steps(str(run)), default=0) > newest + 10, command)


def each(processes, ask):
    """What each process answers, but for those that have just ended."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield process, ask(process)


def train_workers(processes):
    return [
        one for one, words in each(processes, psutil.Process.cmdline) if "RayTrainWorker" in " ".join(words)
    ]
