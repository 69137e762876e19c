"""Groups in a build: which series belong together, and cutting batches between them."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.series import Series

GRID = ("group_name", "start", "freq")  # neighbours that agree in all three are members of one group


def group_numbers(rows: pa.Table) -> np.ndarray:
    """Each row's group, counted from 0 in order. A series without a group name is a group of its own."""
    if "group_name" not in rows.column_names:
        return np.arange(len(rows))
    joins = rows["group_name"].is_valid().to_numpy()[1:]
    for name in set(GRID) & set(rows.column_names):
        codes = pc.dictionary_encode(rows[name].combine_chunks(), "encode").indices.to_numpy()
        joins = joins & (codes[1:] == codes[:-1])
    return np.concatenate([[0], np.cumsum(~joins)])


def cut_between_groups(
    series: Iterable[Series], most_points: int, most_series: int, notes: list[str]
) -> Iterator[list[Series]]:
    """The series in order, in batches that keep to the limits unless one group exceeds them.

    A group may take twice the limits. Beyond that it is cut, so that memory stays bounded, and its
    stretches become groups of their own.
    """
    held: list[Series] = []
    points = 0
    first_member = 0  # in `held`, of the group that is being read
    for one in series:
        last = held[-1] if held else None
        if not (last and one.group is not None and _grid(one) == _grid(last)):
            first_member = len(held)
        fullness = max((points + len(one.values)) / most_points, (len(held) + 1) / most_series)
        if fullness > 1 and first_member > 0:
            yield held[:first_member]
            held, first_member = held[first_member:], 0
            points = sum(len(member.values) for member in held)
        elif fullness > 2 and held:
            notes.append(f"the group {one.group!r} is too large for one part, and is stored as several")
            yield held
            held, points = [], 0
        held.append(one)
        points += len(one.values)
    if held:
        yield held


def _grid(series: Series) -> tuple[object, ...]:
    return series.group, series.start, series.freq
