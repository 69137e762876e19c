"""A table's covariates as numbers, and the last rows in which they run on past the targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import Columns, as_text, blanked, cast, is_numeric, is_text
from corpus.readers.layouts.column_roles import Covariate
from corpus.readers.layouts.extent import observed_ends
from corpus.readers.numbers import parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.series import Role

NO_CATEGORY = {"", "na", "nan", "null", "<na>", "#n/a"}  # "None" and "unknown" are categories like any other


class CovariateValues(NamedTuple):
    name: str
    role: Role | None
    values: np.ndarray
    categories: tuple[str, ...] | None


def category_codes(column: pa.Array, known: Sequence[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """Codes with NaN for none, and the text of each as it was first spelled. Known categories keep theirs."""
    cells, codes, categories = as_text(column).dictionary_encode(), list[float](), list(known)
    numbers = {label.casefold(): code for code, label in enumerate(known)}
    for label in cells.dictionary.to_pylist():
        if (key := label.casefold()) in NO_CATEGORY:
            codes.append(numbers.get("", np.nan))
            continue
        if key not in numbers:
            numbers[key] = len(categories)
            categories.append(label)
        codes.append(numbers[key])
    return np.array(codes, np.float32)[cells.indices.to_numpy()], tuple(categories)


def covariate_numbers(
    name: str, column: pa.Array, options: ReadOptions, semicolons: bool, notes: list[str]
) -> np.ndarray:
    if not (is_text(column.type) or is_numeric(column.type) or column.type in (pa.bool_(), pa.null())):
        raise UserError(f"column {name!r} holds {column.type}, but a covariate holds numbers or categories")
    if is_text(column.type) and as_text(column[:1])[0].as_py().lower() in ("true", "false"):
        column = cast(blanked(column, options), pa.bool_()) or column
    return parse_numbers({name: column}, options, semicolons, notes)[name]


def parse_covariates(
    covariates: Sequence[Covariate],
    columns: Columns,
    options: ReadOptions,
    semicolons: bool,
    notes: list[str],
) -> list[CovariateValues]:
    """A covariate that nobody asked for does not stop the targets from being read."""
    members = []
    for name, role, categorical in covariates:
        try:
            if categorical:
                members.append(CovariateValues(name, role, *category_codes(columns[name])))
            else:
                members.append(
                    CovariateValues(
                        name, role, covariate_numbers(name, columns[name], options, semicolons, notes), None
                    )
                )
        except UserError as error:
            if role == "known" or name in (options.past_columns or ()):
                raise
            notes.append(f"a covariate was left out: {error}")
    return members


def with_ordinary_days(member: CovariateValues) -> CovariateValues:
    """A mostly empty column of several labels names events, so an empty cell is a category: no event."""
    if not member.categories or not member.categories[1:] or np.mean(empty := np.isnan(member.values)) <= 0.5:
        return member
    values = np.where(empty, np.float32(len(member.categories)), member.values)
    return member._replace(values=values, categories=(*member.categories, ""))


def future_rows(
    targets: dict[str, np.ndarray],
    members: list[CovariateValues],
    edges: np.ndarray,
    horizon: int,
    notes: list[str],
) -> tuple[np.ndarray | None, list[CovariateValues]]:
    """Where each id's future begins, if it has one, and the members with their roles settled.

    If most ids end in rows that have covariates but no target, those rows are the future. Rows are by id,
    then time. A flag is known even in empty rows, if they span the horizon.
    """
    stops, ahead = None, set[str]()
    if any(member.role != "past" for member in members):
        observed = observed_ends(targets.values(), edges)
        seen = observed > edges[:-1]
        left = edges[1:] - observed
        if 2 * np.count_nonzero(seen & (left > 0)) > seen.sum():
            beyond = {
                name: seen & (observed_ends([values], edges) > observed)
                | (seen & (left >= max(1, horizon)) & is_flag(values, left.sum()))
                for name, role, values, _ in members
                if role != "past"
            }
            if 2 * np.logical_or.reduce(list(beyond.values())).sum() > seen.sum():
                stops = np.where(seen, observed, edges[1:])
                ahead = {name for name, runs_on in beyond.items() if runs_on.any()}
                known = listed([name for name in beyond if name in ahead])
                notes.append(f"the last rows, without {listed(list(targets))}, are the future of {known}")
    return stops, [
        each._replace(role=each.role or ("known" if each.name in ahead else "past")) for each in members
    ]


def is_flag(values: np.ndarray, future: int = 0) -> bool:
    """One value or empty, and empty in more cells than those of the future."""
    return bool(np.fmin.reduce(values) == np.fmax.reduce(values) and np.isnan(values).sum() > future)
