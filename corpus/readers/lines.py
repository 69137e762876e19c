"""JSON lines and Monash .tsf files, as blocks of whole lines."""

import codecs
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpus.errors import CorpusError
from corpus.frequency import canonical
from corpus.readers.blocks import Block, byte_ranges
from corpus.readers.files import File
from corpus.readers.numbers import missing_words
from corpus.readers.options import ReadOptions

NUMBERS = pa.large_list(pa.float64())


class Lines:
    """A record on each line from byte `first` on. Subclasses say what a line holds."""

    schema: pa.Schema

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.first = file, options, 0

    def blocks(self, points: int) -> list[Block]:
        blocks, start, position, rows, cells = [], self.first, 0, 0, 0
        with self.file.text(self.options.encoding) as stream:
            for line in stream:
                position += len(line)
                if position > self.first and self.is_record(line):
                    rows, cells = rows + 1, cells + line.count(b",") + 1
                if cells >= min(points // 4 + 1, 1 << 20):
                    blocks.append(Block(start, position, rows, cells))
                    start, rows, cells = position, 0, 0
        return [*blocks, Block(start, position, rows, cells)] if rows else blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        with self.file.text(self.options.encoding) as stream:
            for block, data in byte_ranges(stream, blocks):
                yield block, self.parse([line for line in io.BytesIO(data) if self.is_record(line)], columns)

    def is_record(self, line: bytes) -> bool:
        return not line.isspace() and not line.startswith(b"#")

    def parse(self, lines: list[bytes], columns: Sequence[str]) -> pa.Table:
        raise NotImplementedError

    def numbers(self, cells: list[Any], where: str) -> np.ndarray:
        try:
            return np.array(cells, np.float64)
        except (ValueError, TypeError):
            words = missing_words(self.options)
        try:
            return np.array(
                [None if str(cell).strip().lower() in words else cell for cell in cells], np.float64
            )
        except (ValueError, TypeError) as error:
            raise CorpusError(f"{where}: {error}; if it marks a gap, pass it to --missing-value") from error


class JsonLines(Lines):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        fields: dict[str, pa.DataType] = {}
        with file.text(options.encoding) as stream:
            for line in filter(self.is_record, stream.readlines(1 << 16)):
                for name, value in self.record(line).items():
                    if fields.get(name, pa.string()) == pa.string():
                        fields[name] = self.type_of(name, value)
        self.schema = pa.schema(fields)

    @staticmethod
    def type_of(name: str, value: Any) -> pa.DataType:
        if not isinstance(value, list):
            return pa.string()
        words = missing_words(ReadOptions())
        if name != "target" and any(
            isinstance(cell, str) and cell.lower() not in words for cell in value[:9]
        ):
            return pa.large_list(pa.string())
        return pa.large_list(NUMBERS) if value and isinstance(value[0], list) else NUMBERS

    @staticmethod
    def record(line: bytes) -> dict[str, Any]:
        try:
            record = json.loads(line.decode("utf-8-sig"))
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            begins = line[:40].decode(errors="replace").strip()
            raise CorpusError(
                f"truncated, or not JSON lines: the line that begins {begins!r} is not one whole object"
            )
        return record

    def parse(self, lines: list[bytes], columns: Sequence[str]) -> pa.Table:
        if all(self.schema.field(name).type == pa.string() for name in columns):
            lines = [
                re.sub(rb":\s*\[[-+.\deE, Na\"]{64,}\]", b":0", line) for line in lines
            ]  # ids need no numbers
        records = [self.record(line) for line in lines]
        if "target" not in self.schema.names and (late := set().union(*records) - set(self.schema.names)):
            raise CorpusError(
                f"the field {min(late)!r} is absent from the first lines; add it there, as null"
            )
        return pa.table(
            {name: self.column(name, [record.get(name) for record in records]) for name in columns}
        )

    def column(self, name: str, cells: list[Any]) -> pa.Array:
        kind = self.schema.field(name).type
        if kind == pa.string():
            cells = [None if cell is None else str(cell) for cell in cells]
        elif kind == NUMBERS:
            cells = [self.numbers(cell or [], name) for cell in cells]
            if any(cell.ndim != 1 for cell in cells):
                raise CorpusError(f"{name} must be a flat list on every line, as it is on the first")
        elif kind == pa.large_list(NUMBERS):
            cells = [[self.numbers(variate, name) for variate in cell or []] for cell in cells]
        return pa.array(cells, kind)


class Tsf(Lines):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.attributes: list[str] = []
        self.freq: str | None = None
        self.equal_lengths = False
        self.encoding = "utf-8" if options.encoding else "cp1252"
        with file.text(options.encoding) as stream:
            for line in stream:
                self.first += len(line)
                match line.removeprefix(codecs.BOM_UTF8).decode(self.encoding, "replace").split():
                    case ["@attribute", name, kind]:
                        first_date = kind == "date" and "start" not in self.attributes
                        self.attributes.append("start" if first_date else name)
                    case ["@frequency", word] if not options.freq:
                        self.freq = word
                        canonical(word)
                    case ["@equallength", "true"]:
                        self.equal_lengths = True
                    case ["@data"]:
                        break
            else:
                raise CorpusError("truncated, or not .tsf: there is no @data line")
        self.schema = pa.schema(dict.fromkeys([*self.attributes, "freq"], pa.string()) | {"target": NUMBERS})

    def parse(self, lines: list[bytes], columns: Sequence[str]) -> pa.Table:
        rows = [line.decode(self.encoding, "replace").strip().split(":") for line in lines]
        for row in rows:
            if len(row) != len(self.attributes) + 1:
                raise CorpusError(
                    f"truncated or damaged: series {row[0][:40]!r} does not match the @attribute lines"
                )
        shorter = self.equal_lengths and rows[-1][-1].count(",") < rows[0][-1].count(",")
        if not lines[-1].endswith(b"\n") and (shorter or lines[-1].endswith((b",", b":"))):
            raise CorpusError(f"truncated: the file ends inside series {rows[-1][0][:40]!r}")
        table: dict[str, Any] = {
            name: [row[index] for row in rows] for index, name in enumerate(self.attributes)
        }
        table["freq"] = pa.array([self.freq] * len(rows), pa.string())
        if "target" in columns:
            cells = (row[-1].replace("?", "nan").split(",") for row in rows)
            arrays = [
                self.numbers(each, f"series {row[0][:40]!r}") for each, row in zip(cells, rows, strict=True)
            ]
            table["target"] = pa.array(arrays, NUMBERS)
        return pa.table(table).select(columns)
