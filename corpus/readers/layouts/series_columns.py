"""Recognising a file with a row per series, and the part that each of its columns plays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import DATE_NAME, ID_NAME, resolve
from corpus.readers.layouts.row_per_stamp import as_columns
from corpus.readers.numbers import is_numeric, is_text, number_share
from corpus.readers.options import ReadOptions
from corpus.readers.sources import listed
from corpus.readers.time.parsing import is_stamp


@dataclass(frozen=True)
class Fields:
    """The part that each column plays."""

    ids: tuple[str, ...]
    values: tuple[str, ...]
    start: str | None = None
    freq: str | None = None
    stamps: str | None = None  # a list of them on each row
    across: bool = False  # the value columns are the successive steps of one series
    shapes: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.ids, *self.values, *self.shapes, *filter(None, (self.start, self.freq, self.stamps))]


def row_fields(container: Container, blocks: Sequence[Block], options: ReadOptions) -> Fields | None:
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
    asked = {*resolve(options.value_columns, names), "target"} & {*lists}
    if not lists or (stamped and not asked):
        return _across(container, blocks, scalars, ids, options)
    dated = [
        name
        for name, (depth, kind) in kinds.items()
        if depth and (pa.types.is_temporal(kind) or DATE_NAME.fullmatch(name))
    ]
    time = next(
        iter(
            resolve([options.time_column], names)
            if options.time_column
            else [*({"start"} & {*kinds}), *dated]
        ),
        None,
    )
    time = time or next((name for name in scalars if pa.types.is_temporal(kinds[name][1])), None)
    values = resolve(options.value_columns, names) or (
        ("target",) if "target" in lists else tuple(name for name in lists if name != time)
    )
    if wrong := [name for name in values if name not in lists]:
        raise UserError(f"column {wrong[0]!r} does not hold lists of numbers, as {listed(lists)} do")
    if options.id_columns is None:
        named = [name for name in scalars if ID_NAME.fullmatch(name)]
        ids = tuple(
            sorted(named, key=lambda name: name not in ("item_id", "id", "unique_id", "series_name"))[:1]
        )
    listed_stamps = time in dated and time != "start"
    return Fields(
        ids,
        values,
        start=None if listed_stamps else time,
        freq=next((name for name in scalars if name in ("freq", "frequency")), None),
        stamps=time if listed_stamps else None,
        shapes=tuple(f"{name}._np_shape" for name in values if f"{name}._np_shape" in names),
    )


def _across(
    container: Container,
    blocks: Sequence[Block],
    names: list[str],
    ids: tuple[str, ...],
    options: ReadOptions,
) -> Fields | None:
    """Headers that are dates, years or numbered steps such as d_1, after those that name the series."""
    if options.time_column or options.value_columns or len(names) < 4 or any(map(DATE_NAME.fullmatch, names)):
        return None
    dated = [name for name in names if re.fullmatch(r"(1[7-9]|20)\d\d", name) or is_stamp(name)]
    counted = [name for name in names if re.fullmatch(r"(d_|V|t_?)\d+", name)]
    if 2 * len(dated) < len(names) and (2 * len(counted) < len(names) or len(counted) < 12):
        return None
    head = as_columns(next(container.read(blocks[:1], names[:30]))[1].slice(0, 1000))
    text = [name for name in head if is_text(head[name].type) and number_share(head[name], options) < 0.5]
    if any(is_stamp(head[name][0].as_py() or "") for name in text):
        return None
    values = tuple(name for name in max(dated, counted, key=len) if name not in text)
    if options.id_columns is None:
        labels = [name for name in head if name not in values and (name in text or ID_NAME.fullmatch(name))]
        alone = [name for name in labels if len(head[name].unique()) == len(head[name])]
        if len(dated) < len(counted) and not alone:
            return None
        ids = tuple(alone[:1] or labels)
    return Fields(ids, values, across=True)


def nesting(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """How many lists deep a column is, and what they hold."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        depth, leaf = nesting(kind.value_type)
        return depth + 1, leaf
    return 0, kind
