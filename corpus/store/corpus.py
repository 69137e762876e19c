"""A finished corpus, opened for queries and for reading values."""

import os
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import FIRST_CONTACT
from corpus.series import Series
from corpus.store.catalog import read_catalog
from corpus.store.manifest import MARKER, Manifest, Part, read_manifest
from corpus.store.shards import Store

LOOKED_UP = ("item_id", "start", "freq", "offset", "length", "group_id", "group_name", "role", "categorical")


class Corpus:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.store = Store(folder)
        self._last_rows: tuple[str, pa.Table] | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Corpus":
        """Open a local folder or a URL. Reads the manifest only."""
        folder = Folder(path)
        manifest = read_manifest(Folder(path, FIRST_CONTACT))
        if manifest is None:
            if folder.read(MARKER) is not None:
                raise UserError(f"the build of {folder.path} has not finished; rerun it to continue")
            raise UserError(f"{folder.path} is not a corpus: it has no manifest.json")
        return cls(folder, manifest)

    def __reduce__(self) -> tuple[type["Corpus"], tuple[Folder, Manifest]]:
        return Corpus, (self.folder, self.manifest)

    @property
    def path(self) -> str:
        return self.folder.path

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {part.id: part for part in self.manifest.parts}

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """An in-memory DuckDB database with the corpus's views."""
        from corpus.audit import views  # here, because the audit imports this class

        return views.connect(self.folder, self.manifest)

    def sql(self, query: str) -> pa.Table:
        from corpus.audit import views

        with views.plain_errors():
            result = self.connection.sql(query)  # None for a statement that returns no rows
            return pa.table({}) if result is None else result.to_arrow_table()

    def series(self, series_id: str) -> np.ndarray:
        """The values of any series in the catalog, kept or not. NaN is missing."""
        part, rows, row = self._find(series_id)
        offset, length = rows["offset"][row].as_py(), rows["length"][row].as_py()
        return self.store.read([(part, offset, offset + length)])[0]

    def group(self, series_id: str) -> list[Series]:
        """Every member of this series' group, kept or not, with its role; just the series if it is alone."""
        part, rows, row = self._find(series_id)
        group_id = rows["group_id"][row]
        own = rows.filter(pc.equal(rows["group_id"], group_id)) if group_id.is_valid else rows.slice(row, 1)
        members = own.to_pylist()
        values = self.store.read([(part, one["offset"], one["offset"] + one["length"]) for one in members])
        return [
            Series(
                one["item_id"],
                one["start"],
                one["freq"],
                array,
                group=one["group_name"],
                role=one["role"],
                categorical=one["categorical"],
            )
            for one, array in zip(members, values, strict=True)
        ]

    def _find(self, series_id: str) -> tuple[Part, pa.Table, int]:
        """A series' part, the part's catalog, and its row there."""
        part_id, _, row = str(series_id).partition("-")
        part = self.parts.get(part_id)
        if part is None or not row.isdecimal() or int(row) >= part.series:
            raise UserError(f"{self.path} has no series with the series_id {series_id!r}")
        if self._last_rows is None or self._last_rows[0] != part_id:
            self._last_rows = part_id, read_catalog(self.folder, part, LOOKED_UP)
        return part, self._last_rows[1], int(row)
