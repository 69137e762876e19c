"""A sample of a user's series that fits in memory, whatever the size of the file."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from corpus.readers.time import frequency
from corpus.series import Series
from kairos.forecasting.groups import covariate_members, covariate_name

MOST_POINTS = 20_000_000  # 160 MB as float64, and more than a few minutes of tuning can draw windows from
MOST_GROUPS = 20_000
LATEST_POINTS = 65_536  # of one series: seven years of hours

Members = list[Series]  # a target, then the covariates and related targets that a model is given with it


class Sample(NamedTuple):
    targets: list[Members]
    in_file: int  # how many targets it was drawn from
    roles: list[tuple[str, str]]  # (role, name) of the file's covariates, whether or not the model uses them


def sample_targets(groups: Iterable[list[Series]], covariates: bool, horizon: int, seed: int) -> Sample:
    """One pass. Each group gets a random key, and those with the highest keys that fit the limits stay.

    Targets that are not given to the model together are drawn one by one, so a wide table is sampled too.
    """
    random, points, in_file, lowest = np.random.default_rng(seed), 0, 0, 0.0
    heap: list[tuple[float, int, list[Series]]] = []
    roles = dict[tuple[str, str], None]()
    for members in groups:
        roles |= {(other.role, covariate_name(other)): None for other in covariate_members(members)}
        targets = [member for member in members if member.role == "target"]
        others = covariate_members(members) if covariates else []
        for part in [others] if targets[0] in others else ([target, *others] for target in targets):
            in_file += sum(member.role == "target" for member in part)
            if (key := random.random()) < lowest:
                continue
            end = len(part[0].values)
            part = cut(part, max(end - max(LATEST_POINTS, 8 * horizon), 0), end)
            # Copies, since a view would keep its whole piece of the file in memory.
            heapq.heappush(heap, (key, in_file, [replace(one, values=one.values.copy()) for one in part]))
            points += sum(len(member.values) for member in part)
            while len(heap) > 1 and (points > MOST_POINTS or len(heap) > MOST_GROUPS):
                lowest, _, dropped = heapq.heappop(heap)
                points -= sum(len(member.values) for member in dropped)
    kept = [
        [target, *(member for member in part if member is not target)]
        for _, _, part in sorted(heap, key=lambda entry: entry[1])
        for target in part
        if target.role == "target"
    ]
    return Sample(kept, in_file, list(roles))


def cut(members: Sequence[Series], first: int, end: int) -> Members:
    """Views of the values, which keep their stamps."""
    start = members[0].start
    if first and start and members[0].freq:
        start = frequency.stamps(members[0], first, 1)[0].to_pydatetime()
    return [replace(member, start=start, values=member.values[first:end]) for member in members]
