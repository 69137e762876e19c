"""From the reader's groups of series to what the forecaster takes: each target with its covariates."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.readers.future import Future
from corpus.readers.layouts.series_columns import GLUONTS_FEATURES
from corpus.readers.options import listed
from corpus.series import Series
from kairos.covariates import Covariates
from kairos.forecasting.calendar import with_calendar, with_holidays

MOST_RELATED = 32  # in a group with more targets each is forecast without the others, whose cost is quadratic
BATCH_COVARIATE_POINTS = 20_000_000  # held at a time, since they are copied for each target


class Case(NamedTuple):
    target: Series
    covariates: Covariates | None


def groups_of(series: Iterable[Series]) -> Iterator[list[Series]]:
    """The members of each group, targets first. A series without a group is alone."""
    return (list(members) for _, members in groupby(series, lambda one: one.group or one))


def covariate_members(members: Sequence[Series]) -> list[Series]:
    """The members behind the rows of a target's covariates, in order. Its own row is left out there."""
    targets = [member for member in members if member.role == "target"]
    related = targets if 1 < len(targets) <= MOST_RELATED else []
    return [*related, *(member for member in members if member.role != "target")]


def covariate_name(member: Series) -> str:
    """Its column, and its number where a column holds several."""
    column = member.origin.column if member.origin else member.item_id
    return member.item_id[member.item_id.rindex(column) :] if column in member.item_id else member.item_id


def cases_at(members: Sequence[Series], first: int, origin: int, horizon: int) -> Iterator[Case]:
    """Each target with the other members and its calendar, from `first` on. Only known ones pass `origin`."""
    if len(members) == 1:
        yield Case(members[0], with_calendar(None, members[0], first, origin, horizon))
        return
    targets, others = [member for member in members if member.role == "target"], covariate_members(members)
    related = targets[0] in others
    values = np.full((len(others), origin + horizon - first), np.nan)
    for row, member in zip(values, others, strict=True):
        seen = member.values[first : origin + horizon * (member.role == "known")]
        row[: len(seen)] = seen
    categorical = np.array([member.categorical for member in others], bool)
    names = [covariate_name(member) for member in others]
    labels = [member.origin.categories if member.origin else () for member in others]
    for at, target in enumerate(targets):
        given = Covariates(values, categorical, names, labels) if others else None
        if given and related:
            given = given.chosen(np.arange(len(others)) != at)
        yield Case(target, with_calendar(given, target, first, origin, horizon))


def forecast_cases(
    series: Iterable[Series],
    horizon: int,
    covariates: bool,
    future: Future | None = None,
    holidays: str | None = None,
) -> Iterator[Case]:
    """Each target, for a forecast from its end; with the rest of its group if the model uses `covariates`."""
    for members in groups_of(series):
        if not covariates or not any(
            np.isfinite(member.values).any() for member in members if member.role == "target"
        ):
            yield from (Case(member, None) for member in members if member.role == "target")
            continue
        members = future.extend(members, horizon) if future else members
        _refuse_short_future(members, horizon)
        yield from cases_at(with_holidays(members, holidays, horizon), 0, len(members[0].values), horizon)


def _refuse_short_future(members: Sequence[Series], horizon: int) -> None:
    target = members[0]
    known = {one.origin.column: one for one in members if one.origin and one.role == "known"}
    steps = {name: len(one.values) - len(target.values) for name, one in known.items()}
    # Corpora store GluonTS's features as long as their targets. They then serve as past covariates.
    if short := [name for name in known if steps[name] < horizon and name not in GLUONTS_FEATURES]:
        subject = listed(list(map(repr, short)), 20) + (" are" if short[1:] else " is")
        raise UserError(
            f"{subject} known for {steps[short[0]]} steps after the last value of {target.item_id!r}, and "
            f"the horizon is {horizon}: give every step, in the last rows or with --future; shorten the "
            "horizon; or pass the names to --past"
        )


def case_batches(cases: Iterable[Case], size: int) -> Iterator[list[Case]]:
    batch, points = list[Case](), 0
    for case in cases:
        batch.append(case)
        points += case.covariates.values.size if case.covariates else 0
        if len(batch) >= size or points >= BATCH_COVARIATE_POINTS:
            yield batch
            batch, points = [], 0
    if batch:
        yield batch
