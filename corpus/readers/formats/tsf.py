"""Monash .tsf files, as blocks."""

import codecs
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.blocks import bounded_lines
from corpus.readers.formats.lines import LONGEST_RECORD, NUMBERS, Lines
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File
from corpus.readers.time.frequency import canonical


class Tsf(Lines):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.attributes: list[str] = []
        self.freq: str | None = None
        self.equal_lengths = False
        self.encoding = "utf-8" if options.encoding else "cp1252"
        with file.text(options.encoding) as stream:
            for line in bounded_lines(stream, LONGEST_RECORD):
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
                raise UserError("truncated, or not .tsf: there is no @data line")
        self.schema = pa.schema(dict.fromkeys([*self.attributes, "freq"], pa.string()) | {"target": NUMBERS})

    def parse(self, lines: list[bytes], columns: Sequence[str]) -> pa.Table:
        rows = [line.decode(self.encoding, "replace").strip().split(":") for line in lines]
        for row in rows:
            if len(row) != len(self.attributes) + 1:
                raise UserError(
                    f"truncated or damaged: series {row[0][:40]!r} does not match the @attribute lines"
                )
        shorter = self.equal_lengths and rows[-1][-1].count(",") < rows[0][-1].count(",")
        if not lines[-1].endswith(b"\n") and (shorter or lines[-1].endswith((b",", b":"))):
            raise UserError(f"truncated: the file ends inside series {rows[-1][0][:40]!r}")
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
