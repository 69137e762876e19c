"""Reads a fev dataset: a row per item, with a list of stamps and a list for each dynamic column."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.files.stores import read_file
from corpus.series import Role, Series
from pipelines.evaluation.fev_tasks import Definition

BATCH_ITEMS = 256  # items decoded at a time: M5's 30,490 would take gigabytes together


class FevItem(NamedTuple):
    stamps: pd.DatetimeIndex
    members: list[Series]  # the targets first, in the task's order


def read_items(files: Sequence[str], task: Definition) -> Iterator[FevItem]:
    try:
        for batch in rows_of_lists(chain.from_iterable(map(record_batches, files)), task):
            for row in range(len(batch)):
                yield from items_of(batch, row, task)
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise UserError(f"cannot read task {task.name} from {files[0]}: {error}") from error


def record_batches(path: str) -> Iterator[pa.RecordBatch]:
    file = pa.BufferReader(read_file(path))
    yield from (
        pa.ipc.open_stream(file)
        if path.endswith(".arrow")
        else pq.ParquetFile(file).iter_batches(BATCH_ITEMS)
    )


def rows_of_lists(batches: Iterator[pa.RecordBatch], task: Definition) -> Iterator[pa.RecordBatch]:
    """The batches as they are, or a long table's rows gathered by id."""
    for batch in batches:
        if pa.types.is_nested(batch[task.timestamp_column].type):
            yield batch
        else:
            table = pa.Table.from_batches([batch, *batches]).sort_by(task.timestamp_column)
            names = [
                name for name in table.column_names if name not in (task.id_column, *task.static_columns)
            ]
            lists = table.group_by(task.id_column, use_threads=False).aggregate([(n, "list") for n in names])
            yield from lists.rename_columns({f"{name}_list": name for name in names}).to_batches()


def items_of(batch: pa.RecordBatch, row: int, task: Definition) -> Iterator[FevItem]:
    """The row's item, or one for each of `generate_univariate_targets_from`."""
    lists = [field.name for field in batch.schema if pa.types.is_nested(field.type)]

    def cells(name: str) -> pa.Array:
        if name not in lists:
            raise ValueError(f"it has no column {name!r} of lists, only {', '.join(lists)}")
        return batch[name].slice(row, 1).flatten()

    def member(name: str, role: Role) -> Series:
        values, categorical = as_numbers(cells(name))
        if len(values) != len(stamps):
            raise ValueError(f"{name!r} has {len(values)} values for {len(stamps)} stamps")
        if categorical and role == "target":
            raise ValueError(f"the target {name!r} is text")
        return Series(name, None, None, values, role=role, categorical=categorical)

    stamps = pd.DatetimeIndex(cells(task.timestamp_column).to_numpy(zero_copy_only=False))
    covariates = [member(name, "known") for name in task.known_dynamic_columns]
    covariates += [member(name, "past") for name in task.past_dynamic_columns]
    apart = task.generate_univariate_targets_from
    if isinstance(apart, str):
        apart = tuple(name for name in lists if name != task.timestamp_column)
    for targets in [(name,) for name in apart] if apart else [task.targets]:
        yield FevItem(stamps, [*(member(name, "target") for name in targets), *covariates])


def as_numbers(cells: pa.Array) -> tuple[np.ndarray, bool]:
    """The values, and whether they are codes of text.

    Codes count up in order of first appearance, so that those of a history do not depend on what follows it.
    """
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    numbers = cells.dictionary_encode().indices if text else cells
    if numbers.type != pa.float32():
        numbers = numbers.cast(pa.float64(), safe=False)
    return numbers.to_numpy(zero_copy_only=False), text
