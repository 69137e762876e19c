"""A table's covariates as numbers, and the last rows in which they run on past the targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import Columns, as_text, blanked, cast, is_numeric, is_text
from corpus.readers.layouts.column_roles import Covariate
from corpus.readers.numbers import parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.series import Role

NO_CATEGORY = ["", "na", "nan", "null", "<na>", "#n/a"]  # "None" and "unknown" are categories like any other


class CovariateValues(NamedTuple):
    name: str
    role: Role | None
    values: np.ndarray
    categories: tuple[str, ...] | None


def category_codes(column: pa.Array, known: Sequence[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """Codes with NaN for none, and the text of each. Known categories keep their codes."""
    text = as_text(column)
    lowered = pc.ascii_lower(text)
    text = pc.if_else(pc.is_in(lowered, pa.array(["true", "false"])), lowered, text)
    text = pc.if_else(pc.is_in(lowered, pa.array(NO_CATEGORY)), "" if "" in known else None, text)
    encoded = pa.concat_arrays([pa.array(known, pa.string()), text]).dictionary_encode()
    codes = encoded.indices[len(known) :].cast(pa.float32()).to_numpy(zero_copy_only=False)
    return codes, tuple(encoded.dictionary.to_pylist())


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
    """A text column that is mostly empty names events, so an empty cell is a category: no event."""
    if not member.categories or np.mean(empty := np.isnan(member.values)) <= 0.5:
        return member
    values = np.where(empty, np.float32(len(member.categories)), member.values)
    return member._replace(values=values, categories=(*member.categories, ""))


def future_rows(
    targets: dict[str, np.ndarray], members: list[CovariateValues], edges: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, list[CovariateValues]]:
    """Where each id's history stops, and the members with their roles settled. Rows are by id, then time.

    If most ids end in rows that have covariates but no target, those rows are the future.
    """
    stops, ahead = edges[1:], set[str]()
    if any(member.role != "past" for member in members):

        def ends(present: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(np.where(present, np.arange(1, len(present) + 1), 0), edges[:-1])

        observed = ends(np.logical_or.reduce([~np.isnan(values) for values in targets.values()]))
        beyond = {
            each.name: (observed > 0) & (ends(~np.isnan(each.values)) > observed)
            for each in members
            if each.role != "past"
        }
        unfinished = np.logical_or.reduce(list(beyond.values()))
        if 2 * unfinished.sum() > np.count_nonzero(observed):
            stops = np.where(observed > 0, observed, stops)
            ahead = {name for name, runs_on in beyond.items() if runs_on.any()}
            known = listed([name for name in beyond if name in ahead])
            notes.append(f"the last rows, without {listed(list(targets))}, are the future of {known}")
    return stops, [
        each._replace(role=each.role or ("known" if each.name in ahead else "past")) for each in members
    ]
