"""JSON lines, as blocks."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.lines import NUMBERS, Lines
from corpus.readers.numbers import missing_words
from corpus.readers.options import ReadOptions
from corpus.readers.sources import File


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
            raise UserError(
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
            raise UserError(f"the field {min(late)!r} is absent from the first lines; add it there, as null")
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
                raise UserError(f"{name} must be a flat list on every line, as it is on the first")
        elif kind == pa.large_list(NUMBERS):
            cells = [[self.numbers(variate, name) for variate in cell or []] for cell in cells]
        return pa.array(cells, kind)
