"""Time-300B: raw arrays in data-K-of-N.bin, cut into series by the meta.json beside them."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats import check_head
from corpus.readers.formats.blocks import bundles
from corpus.readers.numbers import floats
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File
from corpus.readers.sources import natural
from corpus.series import Series


@dataclass(frozen=True, eq=False)
class RawJob:
    meta: File
    arrays: Sequence[tuple[File, int]]  # each with the number of its first element
    dtype: np.dtype
    scales: np.ndarray  # [series, 4]: offset, length, mean, std
    first_row: int
    prefix: str

    @property
    def files(self) -> list[File]:
        return [self.meta, *(file for file, _ in self.arrays)]

    def describe(self) -> object:
        return self.first_row, len(self.scales), self.prefix

    def read(self, options: ReadOptions, notes: list[str], covariates: bool) -> list[Series]:
        notes.append("Time-300B arrays, without stamps")
        low, high, size = (
            int(self.scales[:, 0].min()),
            int(self.scales[:, :2].sum(1).max()),
            self.dtype.itemsize,
        )
        chunks = []
        for file, first in self.arrays:
            with file.parsing():
                chunks.append(file.read(max(0, low - first) * size, min(file.size, (high - first) * size)))
        stored = floats(pa.array(np.frombuffer(b"".join(chunks), self.dtype)), options)
        found = []
        for row, (offset, length, mean, std) in enumerate(self.scales.tolist(), self.first_row):
            values = stored[int(offset) - low : int(offset + length) - low]
            if (mean, std) != (0, 1):
                values = values.astype(np.float64) * std + mean
                if abs(mean) <= 1000 * std < 1e30:  # else float32 would round the variation away
                    values = values.astype(stored.dtype)
            found.append(Series(f"{self.prefix}{row}", None, options.freq, values))
        return found


def raw_jobs(meta: File, files: Sequence[File], prefix: str, limit: int) -> Iterator[tuple[RawJob, int]]:
    with meta.parsing():
        described = json.loads(meta.read(0, meta.size))
        if not isinstance(described, dict) or not {"dtype", "scales", "files"} <= described.keys():
            raise UserError("not Time-300B's meta.json, which has dtype, scales and files")
        dtype = np.dtype(described["dtype"])
        scales = np.array(
            [
                (each["offset"], each["length"], each.get("mean", 0), each.get("std", 1))
                for each in described["scales"]
            ],
            np.float64,
        )
        beside = {posixpath.basename(file.name): file for file in files}
        arrays, total = [], 0
        for name in sorted(described["files"], key=natural):
            if name not in beside:
                raise UserError(f"{name} is missing; give the whole folder")
            if (size := beside[name].size) != (expected := described["files"][name] * dtype.itemsize):
                check_head(beside[name])
                raise beside[name].fault(f"truncated: it has {size:,} bytes, and meta.json says {expected:,}")
            arrays.append((beside[name], total))
            total += described["files"][name]
        if not len(scales) or scales[:, :2].min() < 0 or scales[:, :2].sum(1).max() > total:
            raise UserError("it lists no series, or series beyond the end of the data")
    lengths = scales[:, 1].astype(np.int64).tolist()
    for rows in bundles(range(len(scales)), lengths.__getitem__, limit):
        mine = scales[rows[0] : rows[-1] + 1]
        low, high = mine[:, 0].min(), mine[:, :2].sum(1).max()
        needed = [
            (file, first)
            for file, first in arrays
            if first < high and low < first + file.size // dtype.itemsize
        ]
        yield RawJob(meta, needed, dtype, mine, rows[0], prefix), int(mine[:, 1].sum())
