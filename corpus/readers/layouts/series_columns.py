"""Recognising a file with a row per series, and the part that each of its columns plays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import filled, is_numeric, is_text
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Covariate, resolve
from corpus.readers.layouts.names import DATE_NAME, ID_NAME, TARGET_NAMES
from corpus.readers.layouts.tables import as_columns, read_blocks
from corpus.readers.numbers import holds_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.readers.time.parsing import is_stamp
from corpus.readers.time.parts import part_named
from corpus.series import Role

STEP_NAME = re.compile(r"(d_|V|t_?)\d+|(1[7-9]|20)\d\d")
GLUONTS_FEATURES: dict[str, Role] = {
    "feat_dynamic_real": "known", "feat_dynamic_cat": "known",
    "past_feat_dynamic_real": "past", "past_feat_dynamic_cat": "past",
}  # fmt: skip


@dataclass(frozen=True)
class SeriesColumns:
    """The part that each column plays."""

    ids: tuple[str, ...]
    values: tuple[str, ...]
    start: str | None = None
    freq: str | None = None
    stamps: str | None = None  # a list of them on each row
    across: bool = False  # the value columns are the successive steps of one series
    shapes: tuple[str, ...] = ()
    covariates: tuple[Covariate, ...] = ()

    def columns(self, covariates: bool) -> list[str]:
        beside = [each.name for each in self.covariates if covariates]
        return [
            *self.ids,
            *self.values,
            *beside,
            *self.shapes,
            *filter(None, (self.start, self.freq, self.stamps)),
        ]


def series_columns(
    container: Container, blocks: Sequence[Block], options: ReadOptions
) -> SeriesColumns | None:
    """None for a table with a row per stamp."""
    names = container.schema.names
    ignored = resolve(options.ignore_columns, names, required=False)
    kinds = {field.name: nesting(field.type) for field in container.schema if field.name not in ignored}
    lists = [
        name for name, (depth, kind) in kinds.items() if depth and is_numeric(kind) and "._np_" not in name
    ]
    scalars = [name for name, (depth, _) in kinds.items() if not depth]
    ids = resolve(options.id_columns, names)
    # Lists beside a stamp and plain numbers, such as embeddings, only describe a row of a table.
    stamped = any(map(DATE_NAME.fullmatch, scalars)) and any(is_numeric(kinds[name][1]) for name in scalars)
    values = resolve(options.target_columns or options.value_columns, names) if lists else ()
    asked = {*values, "target"} & {*lists}
    if not lists or (stamped and not asked):
        return _across(container, blocks, scalars, ids, options)
    dated = [
        name
        for name, (depth, kind) in kinds.items()
        if depth and (pa.types.is_temporal(kind) or DATE_NAME.fullmatch(name))
    ]
    starts = [name for name in scalars if pa.types.is_temporal(kinds[name][1])]
    times = resolve([options.time_column], names) if options.time_column else [*{"start"} & {*kinds}, *dated]
    time = next(iter([*times, *starts]), None)
    sequences = [
        name for name, (depth, kind) in kinds.items() if name in lists or (depth == 1 and is_text(kind))
    ]
    marked = _marked(names, [name for name in sequences if name != time], options)
    if options.target_columns or (
        not values and "target" in lists
    ):  # then the other sequences are covariates
        values = values or ("target",)
        for name in sequences:
            if name != time and kinds[name][0] == 1 and "static" not in name:
                marked.setdefault(name, "past")
    values = values or tuple(name for name in lists if name != time and name not in marked)
    if not values:
        raise UserError(f"no series here: there are only covariates ({listed(lists)})")
    if wrong := [name for name in values if name not in lists]:
        raise UserError(f"column {wrong[0]!r} does not hold lists of numbers, as {listed(lists)} do")
    covariates = tuple(
        Covariate(name, role, name.endswith("dynamic_cat") or is_text(kinds[name][1]))
        for name, role in marked.items()
        if name not in values
    )
    if options.id_columns is None:
        named = [name for name in scalars if ID_NAME.fullmatch(name)]
        ids = tuple(
            sorted(named, key=lambda name: name not in ("item_id", "id", "unique_id", "series_name"))[:1]
        )
    listed_stamps = time in dated and time != "start"
    return SeriesColumns(
        ids,
        values,
        start=None if listed_stamps else time,
        freq=next((name for name in scalars if name in ("freq", "frequency")), None),
        stamps=time if listed_stamps else None,
        shapes=tuple(f"{name}._np_shape" for name in (*values, *marked) if f"{name}._np_shape" in names),
        covariates=covariates,
    )


def _marked(names: list[str], sequences: list[str], options: ReadOptions) -> dict[str, Role]:
    """The sequences that their names or the options make covariates."""
    foreseen = [name for name in resolve(options.future_columns, names, False) if name not in TARGET_NAMES]
    marked = dict(GLUONTS_FEATURES)
    marked |= dict.fromkeys(resolve(options.past_columns, names), "past")
    marked |= dict.fromkeys([*resolve(options.known_columns, names), *foreseen], "known")
    return {name: role for name, role in marked.items() if name in sequences}


def _across(
    container: Container,
    blocks: Sequence[Block],
    names: list[str],
    ids: tuple[str, ...],
    options: ReadOptions,
) -> SeriesColumns | None:
    """Headers that are dates, years or numbered steps such as d_1, after those that name the series."""
    if (
        options.time_column
        or options.value_columns
        or options.target_columns
        or len(names) < 4
        or any(
            DATE_NAME.fullmatch(name) for name in names[names[0].lower() == "time" and is_stamp(names[1]) :]
        )
    ):
        return None
    if not any(STEP_NAME.fullmatch(name) or is_stamp(name) for name in names[:: len(names) // 20 | 1]):
        return None  # quickly, for a wide table
    dated = [name for name in names if (name.isdecimal() and STEP_NAME.fullmatch(name)) or is_stamp(name)]
    counted = [name for name in names if STEP_NAME.fullmatch(name) and not name.isdecimal()]
    spelled = sum(not name.isdecimal() for name in dated)  # bare years could number the columns instead
    if spelled < 8 and 2 * len(dated) < len(names) and (2 * len(counted) < len(names) or len(counted) < 12):
        return None
    head = as_columns([next(read_blocks(container, blocks[:1], names[:30]))[1].slice(0, 1000)])
    text = [name for name in head if is_text(head[name].type) and not holds_numbers(head[name], options)]
    if any(is_stamp(head[name][0].as_py() or "") for name in text):
        return None
    values = tuple(
        name for name in max(dated, counted, key=len) if name not in text or len(dated) > len(counted)
    )
    if options.id_columns is None:
        labels = [name for name in head if name not in values and (name in text or ID_NAME.fullmatch(name))]
        labels = labels or [name for name in names[:1] if part_named(name) and name not in values]
        data = np.logical_or.reduce(
            [filled(head[name], options) for name in [*head][len(labels) :] or labels]
        )
        alone = [name for name in labels if len(head[name].filter(data).unique()) == data.sum()]
        if len(dated) < len(counted) and not alone:
            return None
        ids = tuple(alone[:1] or labels)
    return SeriesColumns(ids, values, across=True)


def nesting(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """How many lists deep a column is, and what they hold."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        depth, leaf = nesting(kind.value_type)
        return depth + 1, leaf
    return 0, kind
