"""Corpora of series that a test makes itself, with their groups and roles."""

from dataclasses import dataclass

import numpy as np

from corpus import Series
from corpus.build.plan import batch_of, plan_build
from corpus.build.run import run_build
from corpus.build.settings import BuildSettings
from corpus.store.manifest import Dataset


@dataclass
class Handmade:
    series: list
    label: str
    dataset = "handmade"
    real = True
    key = ""

    def batches(self, remarks):
        yield batch_of(self.series)


def build_of(out, *pieces, **settings):
    """One dataset, with a task for each list of series."""
    inputs = [Handmade(series, str(number)) for number, series in enumerate(pieces)]
    plan = plan_build(BuildSettings(**settings), (Dataset(name="handmade", source="test"), inputs))
    return run_build(str(out), plan).corpus


def member(name, values, role="target", categorical=False):
    """A name with a slash, as in "shop/sales", puts it in the group before the slash."""
    group = name.rpartition("/")[0] or None
    return Series(name, None, None, np.asarray(values), group=group, role=role, categorical=categorical)


def walk(seed, length=300):
    return np.random.default_rng(seed).normal(size=length).cumsum().astype(np.float32)
