"""From the covariates as a user gives them to distinct columns: blanks as flags, and copies as one."""

from typing import NamedTuple

import numpy as np

from kairos.covariates import Remark

COPY = 0.999  # the correlation from which two columns are one; a change of unit with rounding stays above it
REPEATS = 0.1  # a column's changes over a period, as a share of those from step to step
NEVER_VARIED = "covariate {name} never varied in the history, so its change has no effect"
NEW_LABEL = "covariate {name} has the new label {label}"


class Column(NamedTuple):
    values: np.ndarray  # [history + horizon]
    categorical: bool
    rows: tuple[int, ...]  # of the given covariates that it stands for
    ambiguity: np.ndarray | None = None  # [horizon] how far apart the values lie that it could equally have

    def breaks(self, period: int, points: int) -> bool:
        """Whether it has all but always repeated at this period, and is now to do otherwise.

        Its effect would then pass for a season: a weekly promotion would stay on the day that it has left.
        """
        future, before = self.values[points:], self.values[points - period : len(self.values) - period]
        if self.categorical:
            moved = np.unique(np.r_[future[future != before], before[future != before]])
            rows = 1.0 * (self.values == moved[:, None])
        else:
            rows = self.values[None]
        across, along = (
            np.fmax(np.abs(rows[:, period:] - rows[:, :-period]), 0),
            np.fmax(np.abs(np.diff(rows[:, :points])), 0),
        )
        repeats = across[:, : points - period].sum(1) < REPEATS * along[:, period:].sum(1)
        return bool((repeats & (2 * across[:, points - period :].max(1) > along.max(1))).any())


def distinct_columns(
    values: np.ndarray, categorical: np.ndarray, observed: np.ndarray, remarks: list[Remark]
) -> list[Column]:
    """Those that vary in the history, of which `observed` marks the points that have a target."""
    numbers, categories = list[Column](), dict[bytes, Column]()
    for row, (cells, is_category) in enumerate(zip(values, categorical.tolist(), strict=True)):
        for column in (_of_labels if is_category else _of_numbers)(cells, row, observed, remarks):
            if not column.categorical:
                numbers.append(column)
            elif (first := categories.setdefault(column.values.tobytes(), column)) is not column:
                categories[column.values.tobytes()] = first._replace(rows=(*first.rows, row))
    return [*_without_copies(numbers, len(observed)), *categories.values()]


def _of_numbers(cells: np.ndarray, row: int, observed: np.ndarray, remarks: list[Remark]) -> list[Column]:
    """A column that is mostly blank, or has one value and blanks, also says when something takes place."""
    points, present = len(observed), ~np.isnan(cells)
    low, high = np.fmin.reduce(cells[:points]), np.fmax.reduce(cells[:points])
    count, columns = np.count_nonzero(present[:points]), []
    if low < high:
        columns.append(Column(cells, False, (row,)))
    switches = np.count_nonzero(present[1:points] != present[: points - 1])
    if 0 < count < points / 2 or (low == high and switches > 2):
        on = present & (cells != 0) if low == high != 0 else present  # a future may say "off" with a 0
        columns.append(Column(on.astype(np.float64), False, (row,)))
    if not columns and (present[points:] & (cells[points:] != low)).any():
        remarks.append(Remark(NEVER_VARIED, row))
    return columns


def _of_labels(cells: np.ndarray, row: int, observed: np.ndarray, remarks: list[Remark]) -> list[Column]:
    """NaN is a label too. Labels are numbered as they first appear, and two of them make a flag."""
    points = len(observed)
    if np.isnan(cells[points:]).all() and np.isnan(cells[:points]).mean() < 0.5:
        return []  # a past covariate; where most are NaN, that is the usual "none"
    labels, first, codes = np.unique(cells, return_index=True, return_inverse=True)
    seen = np.bincount(codes[:points][observed], minlength=len(labels)) > 0
    new = ~seen[codes[points:]]
    remarks += [Remark(NEW_LABEL, row, label) for label in labels[np.unique(codes[points:][new])].tolist()]
    if seen.sum() != 2:
        return [Column(np.argsort(first).argsort()[codes].astype(np.float64), True, (row,))] * int(
            seen.sum() > 2
        )
    flag = np.where(seen[codes], codes == seen.argmax(), 0.5)
    return [Column(flag, False, (row,), new * 1.0 if new.any() else None)]


def _without_copies(columns: list[Column], points: int) -> list[Column]:
    """Copies are averaged. Where their futures disagree, the history cannot say which of them matters."""
    if len(columns) < 2:
        return columns
    rows = np.array([column.values for column in columns])
    low, high = (extreme.reduce(rows[:, :points], 1, keepdims=True) for extreme in (np.fmin, np.fmax))
    rows = (rows - low) / (high - low)
    missing = np.isnan(rows[:, :points])
    past = np.where(missing, 0, rows[:, :points])
    means = past.sum(1, keepdims=True) / (points - missing.sum(1, keepdims=True))
    past = np.where(missing, 0, past - means)
    norms = np.sqrt(np.vecdot(past, past))[:, None]
    correlations = (past / norms) @ (past / norms).T
    groups = (np.abs(correlations) > COPY).argmax(1)
    distinct = []
    for first in np.unique(groups).tolist():
        members = np.flatnonzero(groups == first)
        if len(members) == 1:
            distinct.append(columns[members[0]])
            continue
        alike = (rows[members] - means[members]) / (
            norms[members] * np.sign(correlations[members, first, None])
        )
        lowest, highest = np.fmin.reduce(alike), np.fmax.reduce(alike)
        # More than rounding has ever parted them.
        apart = np.fmax(
            (highest - lowest)[points:] - 2 * np.fmax.reduce((highest - lowest)[:points]) - 1e-9, 0
        )
        for member in members:
            if (own := columns[member].ambiguity) is not None:
                apart = np.maximum(apart, own / ((high - low) * norms)[member])
        sources = tuple(row for member in members for row in columns[member].rows)
        distinct.append(Column((lowest + highest) / 2, False, sources, apart if apart.any() else None))
    return distinct
