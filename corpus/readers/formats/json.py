"""JSON lines, and JSON files that hold one array of records."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import MISSING
from corpus.readers.formats.blocks import Block, bounded_lines
from corpus.readers.formats.lines import LONGEST_RECORD, NUMBERS, Lines
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File

HEAD_BYTES = 1 << 16  # of JSON lines, from which the fields are learnt
MATRICES = re.compile(r"target|(past_)?feat_dynamic_(real|cat)")  # the only lists of lists that are series
NESTED = "this is nested JSON, not a table; save it as an array of flat records, or as CSV"


def open_json(file: File, options: ReadOptions) -> "JsonLines":
    with file.text(options.encoding) as stream:
        start = stream.read(4096).decode("utf-8-sig", "ignore")
    return (JsonDocument if re.match(r"\s*(\[|\{\s*\n)", start) else JsonLines)(file, options)


class JsonLines(Lines):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        records = self.head()
        fields: dict[str, pa.DataType] = {}
        for record in records:
            for name, value in record.items():
                if fields.get(name, pa.string()) == pa.string() or (MATRICES.fullmatch(name) and value):
                    fields[name] = self.type_of(name, value)
        if (
            "target" not in fields
            and (pa.null() in fields.values() or any("." in name for name in fields))
            and (len(records) == 1)
        ):
            raise UserError(NESTED)
        self.schema = pa.schema({name: kind for name, kind in fields.items() if kind != pa.null()})
        self.nested = fields.keys() - {*self.schema.names}
        if not self.schema.names and fields:
            raise UserError(NESTED)

    def head(self) -> list[dict[str, Any]]:
        records, size = [], 0
        with self.file.text(self.options.encoding) as stream:
            for line in filter(self.is_record, bounded_lines(stream, LONGEST_RECORD)):
                records.append(self.record(line))
                if (size := size + len(line)) > HEAD_BYTES and len(records) > 1:
                    break
        return records

    @staticmethod
    def type_of(name: str, value: Any) -> pa.DataType:
        """The null type stands for a field that is too deep to read."""
        if not isinstance(value, list):
            return pa.string()
        if value and isinstance(value[0], list | dict):
            return (
                pa.large_list(NUMBERS)
                if MATRICES.fullmatch(name) and isinstance(value[0], list)
                else pa.null()
            )
        words = [cell for cell in value[:9] if isinstance(cell, str) and cell.lower() not in MISSING]
        return pa.large_list(pa.string()) if words and not MATRICES.fullmatch(name) else NUMBERS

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
        return _flat(record)

    def parse(self, lines: list[bytes], columns: Sequence[str]) -> pa.Table:
        if all(self.schema.field(name).type == pa.string() for name in columns):  # ids need no numbers
            lines = [re.sub(rb":\s*\[[-+.\deE, Na\"]{64,}\]", b":0", line) for line in lines]
        return self.table([self.record(line) for line in lines], columns)

    def table(self, records: list[dict[str, Any]], columns: Sequence[str]) -> pa.Table:
        if "target" not in self.schema.names and (
            late := set().union(*records) - {*self.schema.names, *self.nested}
        ):
            raise UserError(f"the field {min(late)!r} is absent from the first lines; add it there, as null")
        return pa.table(
            {name: self.column(name, [record.get(name) for record in records]) for name in columns}
        )

    def column(self, name: str, cells: list[Any]) -> pa.Array:
        kind = self.schema.field(name).type
        if kind == pa.string():
            return pa.array([None if cell is None else str(cell) for cell in cells], kind)
        if any(cell is not None and not isinstance(cell, list) for cell in cells):
            raise UserError(f"`{name}` is not a list in every record, as it is in the first")
        if kind == NUMBERS:
            cells = [self.numbers(cell or [], name) for cell in cells]
            if any(cell.ndim != 1 for cell in cells):
                raise UserError(f"{name} must be a flat list on every line, as it is on the first")
        elif kind == pa.large_list(NUMBERS):
            cells = [[self.numbers(variate, name) for variate in cell or []] for cell in cells]
        else:
            cells = [[None if each is None else str(each) for each in cell or []] for cell in cells]
        return pa.array(cells, kind)


class JsonDocument(JsonLines):
    """The whole file is one value, so it is one block, and is held to the limit of one line."""

    def head(self) -> list[dict[str, Any]]:
        with self.file.text(self.options.encoding) as stream:
            text = stream.read(LONGEST_RECORD + 1)
        if len(text) > LONGEST_RECORD:
            raise UserError(
                f"it is over the limit of {LONGEST_RECORD >> 20} MB for one JSON value; save it as JSON lines"
            )
        value = json.loads(text.decode("utf-8-sig"))
        records = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in records):
            raise UserError(NESTED)
        self.block = Block(0, len(text), len(records), text.count(b",") + 1)
        return [_flat(record) for record in records]

    def blocks(self, points: int) -> list[Block]:
        return [self.block] if self.block.rows else []

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        yield self.block, self.table(self.head(), columns)


def _flat(record: dict[str, Any], above: str = "") -> dict[str, Any]:
    """{"tags": {"host": "a"}} as {"tags.host": "a"}."""
    if not above and dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flat(value, f"{above}{name}.") if isinstance(value, dict) else {above + name: value}
    return flat
