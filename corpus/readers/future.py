"""A table of the future: ids, stamps and the known covariates, a row per stamp to forecast."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import Columns, distinct, filled
from corpus.readers.formats import open_file
from corpus.readers.layouts.column_roles import resolve
from corpus.readers.layouts.covariates import category_codes, covariate_numbers, is_flag
from corpus.readers.layouts.names import ROW_NUMBER_NAME, TARGET_NAMES
from corpus.readers.layouts.tables import as_columns, ids_of, read_blocks, stamped_rows
from corpus.readers.layouts.time_columns import find_time
from corpus.readers.options import ReadOptions, listed
from corpus.readers.pieces import PIECE_POINTS
from corpus.readers.source_file import BadFile
from corpus.readers.sources import find_files
from corpus.readers.time import frequency
from corpus.readers.time.parsing import Stamps, in_either_order
from corpus.readers.time.parts import join_stamps
from corpus.readers.time.steps import JITTER, periods
from corpus.series import Origin, Series


class Future:
    """Its id and time columns are the history's, so they are looked up when the first group comes."""

    def __init__(self, columns: Columns, name: str, options: ReadOptions, semicolons: bool = False) -> None:
        self.columns, self.name, self.options, self.semicolons = columns, name, options, semicolons
        self.keys: tuple[str, ...] = ()
        self.rows_of: dict[str, np.ndarray] = {}
        self.extended: set[str] = set()  # ids
        self.readings: list[Stamps] = []  # two where only the history tells whether the day comes first
        self.numbers: dict[str, np.ndarray] = {}
        self.latest: tuple[object, np.ndarray, pd.Index] | None = None  # ids mostly share their stamps
        self.known = tuple(
            name
            for name, column in columns.items()
            if name.lower() not in TARGET_NAMES
            and not (ROW_NUMBER_NAME.fullmatch(name) or pa.types.is_temporal(column.type))
            and name not in (options.past_columns or ())
            and name not in options.ignore_columns
            and filled(column, options).any()
        )

    @classmethod
    def read(cls, source: str | os.PathLike[str], options: ReadOptions) -> "Future":
        failures, tables, semicolons = list[BadFile](), [], False
        files = find_files(source, [], failures)
        if failures:
            raise failures[0]
        for file in files:
            with file.parsing():
                container = open_file(file, options)
                blocks = container.blocks(PIECE_POINTS)
            tables += [table for _, table in read_blocks(container, blocks)]
            semicolons |= getattr(container, "semicolons", False)
        if not sum(map(len, tables)):
            raise files[0].fault("the future has no rows")
        return cls(as_columns(tables), f"the future ({files[0].shown})", options, semicolons)

    @property
    def ids(self) -> list[str]:
        """Empty if it has no id columns, and until the first group has said which they are."""
        return [key for key in self.rows_of if key]

    def unused_ids(self) -> list[str]:
        """The ids for which `extend` was never called."""
        return [key for key in self.ids if key not in self.extended]

    def extend(self, members: list[Series], horizon: int) -> list[Series]:
        """The group, with its known covariates continued over the horizon."""
        assert members[0].origin
        if not self.keys:
            self._index(members[0].origin)
        self.extended.add(members[0].origin.key)
        members = self._meeting_it(list(map(self._with_role, members)), horizon)
        target = members[0]
        names = {member: self._column(member.origin.column) for member in members if member.origin}
        if strays := [name for name in self.known if name not in (*self.keys, *names.values())]:
            raise UserError(
                f"{self.name} has {listed(strays)}, which the history of {target.item_id!r} lacks"
            )
        if not any(member.role == "known" for member in members):
            raise UserError(
                f"{self.name} has no covariate column with values; add the history's columns that are known "
                "in advance, and name the one to forecast with --target, or leave out --future"
            )
        rows, steps = self._rows(target, horizon)
        extended = []
        for member, name in names.items():
            if member.role == "known" and name is None:
                raise UserError(f"{self.name} has no column {member.origin and member.origin.column!r}")
            if member.role == "known" and name:
                member = self._continued(member, name, rows, steps, len(target.values), horizon)
            extended.append(member)
        return extended

    def _with_role(self, member: Series) -> Series:
        """An empty column says nothing, unless it is a flag's: then the flag is known to be off."""
        name = member.origin and self._column(member.origin.column)
        if member.role != "past" or not name or name in (self.options.past_columns or ()):
            return member
        return replace(member, role="known") if is_flag(member.values) else member

    def _meeting_it(self, members: list[Series], horizon: int) -> list[Series]:
        """Empty steps at the end of the history count as far as this table begins only after them."""
        target, longest = members[0], max(len(member.values) for member in members)
        given = len(target.values)
        if given == longest and not np.isnan(target.values[-1:]).any():
            return members
        seen = [np.flatnonzero(~np.isnan(one.values)) for one in members if one.role == "target"]
        observed = max(each.max(initial=0) for each in seen) + 1
        steps = observed + self._places(target, observed, longest - observed + horizon)[1]
        steps = steps[steps >= observed]
        if np.isin(np.arange(given, given + horizon), steps).all() or not len(steps) or steps.min() > longest:
            return members
        gaps = np.full(longest, np.nan)
        return [replace(one, values=np.r_[one.values, gaps][: steps.min()]) for one in members]

    def _column(self, name: str) -> str | None:
        return next(iter(resolve([name], list(self.columns), required=False)), None)

    def _index(self, origin: Origin) -> None:
        ids = resolve(origin.id_columns, list(self.columns), required=False)
        time = resolve(origin.time_columns, list(self.columns), required=False)
        if len(time) < max(1, len(origin.time_columns)):
            time = find_time(
                {name: column for name, column in self.columns.items() if name not in ids}, self.options, True
            )
        if not time:
            raise UserError(f"{self.name} has no time column {' + '.join(origin.time_columns)}".rstrip())
        keep, _ = stamped_rows(self.columns, time, self.options, [])
        if not keep.any():
            raise UserError(f"{self.name} has no stamps in {time[0]!r}")
        self.columns = {name: column.filter(keep) for name, column in self.columns.items()}
        try:
            cells = {name: self.columns[name] for name in time}
            self.readings = in_either_order(lambda options: join_stamps(cells, options, []), self.options)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from error
        shared = not ids and distinct(self.readings[0].instants) == len(self.readings[0])
        if not shared and (absent := [name for name in origin.id_columns if not self._column(name)]):
            raise UserError(f"{self.name} has no column {absent[0]!r} to say which series a row belongs to")
        self.keys, everything = (*ids, *time), np.arange(keep.sum())
        self.rows_of = {"": everything}
        if ids:
            keys, grouping = ids_of(pa.table(self.columns), ids)
            self.rows_of = dict(
                zip(keys.to_pylist(), np.split(grouping.rows(everything), grouping.edges[1:-1]), strict=True)
            )
            self.rows_of.pop("", None)

    def _places(self, target: Series, first: int, count: int) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        """The target's rows; each one's place among some steps, or -1; the stamps from one step before those.

        A table without ids serves every target.
        """
        assert target.origin
        rows = self.rows_of.get(target.origin.key, self.rows_of.get(""))
        if rows is None:
            raise UserError(f"{self.name} has no rows for {target.origin.key!r}")
        readings = [each[rows] for each in self.readings]
        grid = repr(target.start), repr(target.end), target.freq, target.steps, target.calendar, first, count
        key = grid, [(each.wall.tobytes(), each.instants.tobytes()) for each in readings]
        if not self.latest or self.latest[0] != key:
            wanted = frequency.stamps(target, first - 1, count + 1)
            steps = max((self._steps(wanted, each) for each in readings), key=lambda steps: len(set(steps)))
            self.latest = key, steps, wanted
        return rows, *self.latest[1:]

    def _rows(self, target: Series, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """The target's rows within the horizon, and the step of each."""
        rows, steps, wanted = self._places(target, len(target.values), horizon)
        if len(absent := np.flatnonzero(np.bincount(steps[steps >= 0], minlength=horizon) == 0)):
            raise UserError(
                f"{self.name} has no row for {target.item_id!r} at {wanted[absent[0] + 1]}: it lacks "
                f"{len(absent)} of the {horizon} steps from {wanted[1]} to {wanted[-1]}"
            )
        if not self.options.freq and np.count_nonzero(steps >= 0) > horizon:
            twice = wanted[np.bincount(steps[steps >= 0]).argmax() + 1]
            raise UserError(f"{self.name} has several rows for {target.item_id!r} at {twice}")
        return rows[steps >= 0], steps[steps >= 0]

    def _steps(self, wanted: pd.Index, stamps: Stamps) -> np.ndarray:
        """Each stamp's place among those after the first wanted one, or -1."""
        if isinstance(wanted, pd.DatetimeIndex) == bool(stamps.counted):
            return np.full(len(stamps), -1)
        ours, theirs = wanted.to_numpy(), stamps.wall
        if isinstance(wanted, pd.DatetimeIndex):
            ours = wanted.tz_localize(None).as_unit("us").asi8
            # Hours are matched as instants where both sides have a zone, since a clock time may come twice.
            if wanted.tz and stamps.offset is not None and np.diff(ours).min() < frequency.DAY:
                ours, theirs = wanted.as_unit("us").asi8, stamps.instants
            if self.options.freq:  # resampled as the history was
                together = np.r_[ours, theirs]
                order, cells = np.argsort(together, kind="stable"), np.empty_like(together)
                cells[order] = periods(Stamps(together[order]), self.options.freq)[0]
                ours, theirs = cells[: len(ours)], cells[len(ours) :]
        nearest = np.searchsorted((ours[1:] + ours[:-1]) / 2, theirs)
        spans = np.diff(np.unique(ours))
        near = np.abs(theirs - ours[nearest]) <= JITTER * (spans.min() if len(spans) else 0)
        return np.where(near, nearest - 1, -1)

    def _continued(
        self, member: Series, name: str, rows: np.ndarray, steps: np.ndarray, length: int, horizon: int
    ) -> Series:
        """Labels that the history lacks are added to its categories."""
        origin, ahead = member.origin, np.full(horizon, np.nan)
        assert origin
        if member.categorical and origin.categories:
            ahead[steps], categories = category_codes(self.columns[name].take(rows), origin.categories)
            origin = origin._replace(categories=categories)
        elif not np.isnan(member.values).all():  # else it has no effect to learn, and may be meant for text
            ahead = self._means(name, rows, steps, horizon)
        return replace(member, values=np.r_[member.values[:length], ahead], origin=origin)

    def _means(self, name: str, rows: np.ndarray, steps: np.ndarray, horizon: int) -> np.ndarray:
        if name not in self.numbers:
            try:
                self.numbers[name] = covariate_numbers(
                    name, self.columns[name], self.options, self.semicolons, []
                )
            except UserError as error:
                raise UserError(f"{self.name}: {error}") from error
        values = self.numbers[name][rows]
        totals, counts = (
            np.bincount(steps, each, horizon) for each in (np.nan_to_num(values), ~np.isnan(values))
        )
        return totals / np.where(counts > 0, counts, np.nan)
