"""Which other members of its group a training window carries.

A window's own series is always a kept target. It carries the group's covariates, and other targets as such.
A leak, a series that cannot be scored, a target that the run does not select and, in training, a held-out
series is never a covariate.
A duplicate is: the same temperature may belong to every shop's group.
"""

from dataclasses import dataclass

import numpy as np

from corpus.sampling.mixture import SYNTHETIC
from corpus.sampling.part_index import Members
from corpus.sampling.sampler import Sampler, Visits

PURPOSE = 4  # the purpose tag of these random numbers; the sampler has 1 and 2, and the shapes 3


@dataclass(frozen=True)
class WindowCovariates:
    """One entry per covariate of a window, ordered by visit, then by window."""

    visit: np.ndarray
    window: np.ndarray
    offset: np.ndarray  # of the covariate's first value in the visit's part
    known: np.ndarray
    categorical: np.ndarray


def choose_covariates(
    sampler: Sampler, visits: Visits, slots: int, related_chance: float
) -> WindowCovariates:
    """Up to `slots` covariates for each window, as a function of its visit's keys alone.

    A window with covariates is several times as dear to train on, and teaches less without a known one.
    So a real group without a known member gives them only with `related_chance`; others always do.
    The windows that a visit takes from one series share their covariates, so each is read once.
    """
    indexes = sampler.indexes_of(np.unique(visits.part).tolist())
    entries = [np.empty((5, 0), np.int64)]
    keys = visits.key[:, 0]  # uniform, and the augmentations use only hashes of them
    from_any_group = (keys / 2.0**64 < related_chance) | (visits.stratum == SYNTHETIC)
    for visit, (part, any_group) in enumerate(
        zip(visits.part.tolist(), from_any_group.tolist(), strict=True)
    ):
        members = indexes[part].members
        if members is None or not (any_group or members.any_known):
            continue
        random = np.random.default_rng([PURPOSE, int(keys[visit])])
        starts, chosen = visits.start[visit].tolist(), {}
        for start in sorted(set(starts)):
            rows = _others_in_group(members, start)
            if sampler.by_series and not sampler.validation:
                rows = rows[~members.held_out[rows]]
            wanted = any_group or members.known[rows].any()
            chosen[start] = _subset(members, rows, start, slots, random) if wanted else rows[:0]
        rows = np.concatenate([chosen[start] for start in starts])
        windows = np.repeat(np.arange(len(starts)), [len(chosen[start]) for start in starts])
        about = members.offset[rows], members.known[rows], members.categorical[rows]
        entries.append(np.stack([np.full(len(rows), visit), windows, *about]))
    visit_numbers, window, offset, known, categorical = np.concatenate(entries, axis=1)
    return WindowCovariates(visit_numbers, window, offset, known.astype(bool), categorical.astype(bool))


def _others_in_group(members: Members, start: int) -> np.ndarray:
    """Rows of `members` that share the group of the target at offset `start`, and cover all its stamps."""
    own = np.searchsorted(members.offset, start)
    if own == len(members.offset) or members.offset[own] != start:  # it belongs to no group
        return np.empty(0, np.int64)
    rows = np.arange(*np.searchsorted(members.group, [members.group[own], members.group[own] + 1]))
    return rows[(rows != own) & (members.length[rows] >= members.length[own])]


def _subset(
    members: Members, rows: np.ndarray, start: int, slots: int, random: np.random.Generator
) -> np.ndarray:
    """At most `slots` of these rows, for the target at offset `start`.

    Covariates come first: all, or a random subset. Related targets fill the other slots. They are a run
    of the target's neighbours, so that one request serves even a group of thousands.
    """
    covariates, related = rows[members.covariate[rows]], rows[~members.covariate[rows]]
    if len(covariates) >= slots:
        return np.sort(random.choice(covariates, slots, replace=False))
    room = slots - len(covariates)
    if len(related) > room:
        place = np.searchsorted(members.offset[related], start)
        first = np.clip(place - random.integers(room + 1), 0, len(related) - room)
        related = related[first : first + room]
    return np.concatenate([covariates, related])
