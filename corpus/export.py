"""A corpus's kept series as Parquet or Arrow files in GluonTS's layout: a row for each, and a file per part.

A file appears whole or not at all, so a rerun writes those that are absent.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.lock import exclusive, refuse_foreign
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT
from corpus.readers.layouts.series_columns import GLUONTS_FEATURES
from corpus.sampling.mixture import RunMixture
from corpus.sampling.selection import Selection, select
from corpus.store.catalog import SCHEMA, read_catalog
from corpus.store.corpus import Corpus
from corpus.store.manifest import Part
from corpus.tasks import MapTasks

MARKER, RECORD = ".kairos-export", ".export.json"  # hidden, so that the files' readers pass over them
LABELS = ("item_id", "start", "freq", "dataset", "series_id", "group_id", "tier")
NO_START = datetime(2000, 1, 1)  # for a series without stamps: GluonTS requires one
BATCH_POINTS = 2**20  # in a row group or record batch, which its readers hold in memory

Format = Literal["parquet", "arrow"]


@dataclass(frozen=True)
class Export:
    """What an export writes. It pickles."""

    corpus: Corpus
    where: str | None
    selection: Selection
    format: Format
    parts: list[int]  # those with a selected series, by their numbers in the manifest
    schema: pa.Schema  # of every file: Hugging Face casts them all to the first one's

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.schema.field("target").type.value_type.to_pandas_dtype())

    @property
    def points(self) -> int:
        """The selected series' observed points."""
        return int(self.selection.census.points.sum())

    @property
    def record(self) -> bytes:
        """Where the files came from. A rerun must have the same."""
        manifest = self.corpus.manifest
        used = {manifest.parts[number].dataset for number in self.parts}
        record = {
            "corpus": manifest.fingerprint,
            "where": self.where,
            "selection": self.selection.digest,
            "format": self.format,
            "dtype": self.dtype.name,
            "checked_against": [benchmark.name for benchmark in manifest.checked_against],
            "licences": {d.name: d.licence for d in manifest.datasets if d.name in used},
        }
        return json.dumps(record, indent=1).encode()


def plan_export(
    corpus: Corpus, where: str | None = None, format: Format = "parquet", float32: bool = False
) -> Export:
    """The values are float64 if any selected series is stored so, unless `float32` is set."""
    selection = select(corpus, RunMixture(where=where))
    numbers = np.flatnonzero(selection.census.series.sum(axis=1)).tolist()
    parts = [corpus.manifest.parts[number] for number in numbers]
    if not parts:
        raise UserError(f"{corpus.path} has no kept series: see why with `kairos audit --query rejections`")
    wide = not float32 and any(part.dtype == "float64" for part in parts)
    series = pa.list_(pa.float64() if wide else pa.float32())
    fields = [*map(SCHEMA.field, LABELS), ("target", series)]
    if any(part.covariates for part in parts):
        fields += [(name, pa.list_(series)) for name in GLUONTS_FEATURES]
    return Export(corpus, where, selection, format, numbers, pa.schema(fields))


def check_export(out: str, export: Export) -> None:
    """Refuse an output that holds anything but this same export."""
    folder = Folder(out, FIRST_CONTACT)
    refuse_overlap(folder.path, export.corpus.path)
    refuse_foreign(folder, MARKER)
    if folder.read(RECORD) not in (None, export.record):
        raise UserError(
            f"{folder.path} holds an export of other series, or in another form (see its {RECORD}): "
            "choose another output"
        )


def run_export(out: str, export: Export, map_tasks: MapTasks = map) -> int:
    """Write the files that `out` lacks, and return how many it had."""
    check_export(out, export)
    folder, count = Folder(out), len(export.parts)
    with exclusive(folder, MARKER):
        check_export(out, export)  # again: another export may have ended in between
        folder.ensure(RECORD, export.record)
        present = set(folder.names())
        names = (f"data-{index:05}-of-{count:05}.{export.format}" for index in range(count))
        absent = [task for task in zip(names, export.parts, strict=True) if task[0] not in present]
        for _ in map_tasks(partial(_write_file, folder, export), absent):
            pass
        folder.remove_drafts()
    return count - len(absent)


def _write_file(folder: Folder, export: Export, task: tuple[str, int]) -> None:
    name, number = task
    with folder.create(name) as file, _writer(file, export) as writer:
        for batch in _batches(export, number):
            writer.write_batch(batch)


def _writer(file: BinaryIO, export: Export) -> Any:
    if export.format == "arrow":
        return pa.ipc.new_file(file, export.schema)  # not compressed, so that it can be memory-mapped
    values = ["target.list.element", *(f"{name}.list.element.list.element" for name in GLUONTS_FEATURES)]
    return pq.ParquetWriter(
        file,
        export.schema,
        compression="zstd",
        use_dictionary=["freq", "dataset", "group_id"],
        use_byte_stream_split=values,
        write_statistics=list(LABELS),
    )


def _batches(export: Export, number: int) -> Iterator[pa.RecordBatch]:
    """A part's selected series. Each repeats its group's covariates, so batches are cut by what they hold."""
    part = export.corpus.manifest.parts[number]
    columns = [*LABELS, "length", "status", "role", "categorical"]
    rows = read_catalog(export.corpus.folder, part, columns).combine_chunks()
    selected, length = np.flatnonzero(export.selection.rows(number, rows)), rows["length"].to_numpy()
    series = _series(export, part, length)

    group = pc.coalesce(rows["group_id"], rows["series_id"]).combine_chunks().dictionary_encode()
    group = group.indices.to_numpy()  # rises from group to group
    covariate = pc.equal(rows["status"], "covariate").to_numpy()  # so never a leak or a duplicate
    known, categorical = pc.equal(rows["role"], "known").to_numpy(), rows["categorical"].to_numpy()
    features = {
        name: np.flatnonzero(
            covariate & (known == (role == "known")) & (categorical == name.endswith("_cat"))
        )
        for name, role in GLUONTS_FEATURES.items()
        if name in export.schema.names
    }

    points = (length + np.bincount(group, length * covariate)[group])[selected]
    batch_number = (np.cumsum(points) - points) // BATCH_POINTS
    for some in np.split(selected, np.flatnonzero(np.diff(batch_number)) + 1):
        batch = {name: rows[name].chunk(0).take(some) for name in LABELS} | {"target": _take(series, some)}
        batch["start"] = batch["start"].fill_null(NO_START)
        batch |= {name: _of_groups(series, own, group[own], group[some]) for name, own in features.items()}
        yield pa.record_batch(batch, export.schema)


def _series(export: Export, part: Part, lengths: np.ndarray) -> pa.ListArray:
    """Every series of the part, selected or not."""
    (values,) = export.corpus.store.read([(part, 0, part.points)])
    with np.errstate(over="ignore"):
        return pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)], values.astype(export.dtype, copy=False))


def _take(series: pa.Array, rows: np.ndarray) -> pa.Array:
    """series.take(rows), by runs of consecutive rows: Arrow's own copies a list value by value."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return pa.concat_arrays([series[run[0] : run[-1] + 1] for run in runs]) if len(rows) else series[:0]


def _of_groups(
    series: pa.Array, members: np.ndarray, their_groups: np.ndarray, groups: np.ndarray
) -> pa.Array:
    """For each of the groups, its `members` as [variate][time]; or null, since GluonTS refuses []."""
    first, stop = np.searchsorted(their_groups, groups), np.searchsorted(their_groups, groups, "right")
    offsets = np.r_[0, np.cumsum(stop - first)]
    places = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], stop - first)
    return pa.ListArray.from_arrays(offsets, _take(series, members[places]), mask=pa.array(first == stop))
