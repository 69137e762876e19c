"""Arrow IPC files and streams, as blocks."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.blocks import COSTLY_CUT, Block, cut
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File

CONTINUATION = b"\xff\xff\xff\xff"  # begins every message
HEADER_BYTES = 4096  # enough for most messages' headers


class Message(NamedTuple):
    """The header of an IPC message (Message.fbs in the Arrow format)."""

    kind: int  # 1 schema, 2 dictionary, 3 record batch
    body: int  # where the body starts in the file
    stop: int
    rows: int = 0
    cells: int = 0
    buffers: Sequence[tuple[int, int]] = ()  # offset in the body, length
    compressed: bool = False


class Arrow:
    """An IPC file or stream.

    A stream has no index, and pyarrow lists its batches only by fetching them. Stepping from header to
    header finds them without reading values, on an object store too.
    """

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.last, self.mapped = file, file.size, file.mappable
        self.dictionaries: list[tuple[int, int]] = []
        head, start = file.read(0, 72), 0
        self.has_footer = head.startswith(b"ARROW1")
        if self.has_footer:
            tail = file.read(max(0, file.size - 10), file.size)
            if file.size < 20 or not tail.endswith(b"ARROW1"):
                raise UserError("truncated: the Arrow footer is missing")
            start = len(head) - len(head[6:].lstrip(b"\0"))
            self.last = file.size - 10 - int.from_bytes(tail[:4], "little")
        if self.has_footer and not head[start:].startswith(CONTINUATION):
            # polars writes a file's schema bare, so only the footer says where the next message is.
            self.first = min(_message_starts(file.read(self.last, file.size)), default=self.last)
            self.schema_message = (
                CONTINUATION + (self.first - 8).to_bytes(4, "little") + file.read(8, self.first)
            )
        elif message := self.message(start):
            self.first, self.schema_message = message.stop, file.read(start, message.stop)
        else:
            raise UserError("not an Arrow file or stream")
        self.schema = pa.ipc.read_schema(pa.py_buffer(self.schema_message)).remove_metadata()

    def message(self, start: int) -> Message | None:
        data = self.file.read(start, min(start + HEADER_BYTES, self.last)) if start < self.last else b""
        if not data or data[4:8] == bytes(4):
            return None
        if not data.startswith(CONTINUATION[: len(data)]):
            raise UserError("damaged, or not an Arrow file or stream")
        body = start + 8 + int.from_bytes(data[4:8], "little")
        if body <= self.last:
            message = _header((data if body <= start + len(data) else self.file.read(start, body))[8:], body)
            if body <= message.stop <= self.last:
                return message
        raise UserError("truncated: the file ends inside a record batch")

    def blocks(self, points: int) -> list[Block]:
        blocks, start, self.dictionaries, plain = [], self.first, [], True
        while message := self.message(start):
            plain &= message.kind == 3 and not message.compressed
            if message.kind == 2:
                self.dictionaries.append((start, message.stop))
            elif message.rows:
                block = Block(start, message.stop, message.rows, message.cells)
                blocks += cut(block, points if plain else COSTLY_CUT * points)
            start = message.stop
        self.mapped &= plain
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        fields = sorted(map(self.schema.get_field_index, columns))
        for (start, stop), grouped in groupby(blocks, lambda block: (block.start, block.stop)):
            cuts = list(grouped)
            if self.mapped:
                with pa.memory_map(self.file.path) as mapping:
                    mapping.seek(start)
                    batch = pa.ipc.read_record_batch(mapping.read_buffer(stop - start), self.schema)
            else:
                rows = min(cut.skip for cut in cuts), max(cut.skip + cut.rows for cut in cuts)
                batch = self.fetch(start, fields, *rows)
            for block in cuts:
                wanted = batch.select(columns).slice(block.skip, block.rows)
                wanted.validate(full=True)
                yield block, pa.Table.from_batches([wanted])

    def fetch(self, start: int, fields: list[int], first_row: int, stop_row: int) -> pa.RecordBatch:
        """One batch as a stream of its own, in which other columns and other rows' numbers stay unfilled."""
        message = self.message(start)
        assert message is not None
        # A stream may replace a dictionary later on; a file's dictionaries hold wherever they stand.
        spans = [span for span in self.dictionaries if self.has_footer or span[0] < start]
        preamble = self.schema_message + b"".join(self.file.read(*span) for span in spans)
        stream = np.zeros(len(preamble) + message.stop - start, np.uint8)
        stream[: len(preamble)] = np.frombuffer(preamble, np.uint8)

        def filled(ranges: list[tuple[int, int]]) -> pa.RecordBatch:
            for low, high in _joined(ranges):
                at = len(preamble) + low - start
                stream[at : at + high - low] = np.frombuffer(self.file.read(low, high), np.uint8)
            options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            return pa.ipc.open_stream(pa.py_buffer(stream), options=options).read_next_batch()

        edges = np.cumsum([0, *(_buffer_count(field.type) for field in self.schema)])
        if edges[-1] != len(message.buffers):  # view types have a varying number of buffers
            return filled([(start, message.stop)])
        buffers = [(message.body + at, message.body + at + size) for at, size in message.buffers]
        if any(not message.body <= low <= high <= message.stop for low, high in buffers):
            raise UserError("damaged: a record batch points outside itself")
        # First all but the numbers; the lists' offsets then say which of those belong to the wanted rows.
        whole = message.compressed or (first_row, stop_row) == (0, message.rows)
        later = (
            {} if whole else {f: edges[f + 1] - 1 for f in fields if _is_numbers(self.schema.field(f).type)}
        )
        now = [buffers[n] for f in fields for n in range(edges[f], edges[f + 1]) if n != later.get(f)]
        batch = filled([(start, message.body), *now])
        if not later:
            return batch
        batch.validate(full=True)
        numbers = []
        for field, buffer in later.items():
            low, high = _bytes_of_rows(batch.column(fields.index(field)), first_row, stop_row)
            numbers.append((buffers[buffer][0] + low, buffers[buffer][0] + high))
        return filled(numbers)


def _joined(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Rising byte ranges, with those that lie close together as one request."""
    joined: list[tuple[int, int]] = []
    for low, high in ranges:
        if joined and high > low and 0 <= low - joined[-1][1] <= HEADER_BYTES:
            joined[-1] = joined[-1][0], high
        elif high > low:
            joined.append((low, high))
    return joined


def _is_numbers(kind: pa.DataType) -> bool:
    """Whether a column holds numbers or stamps, within lists or not. They are then its last buffer."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _is_numbers(kind.value_type)
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_timestamp(kind)


def _bytes_of_rows(column: pa.Array, low: int, high: int) -> tuple[int, int]:
    """Where some rows' numbers lie in the last buffer of such a column."""
    column = getattr(column, "storage", column)
    if pa.types.is_fixed_size_list(column.type):
        return _bytes_of_rows(column.values, low * column.type.list_size, high * column.type.list_size)
    if column.type.num_fields:
        return _bytes_of_rows(column.values, column.offsets[low].as_py(), column.offsets[high].as_py())
    return low * column.type.byte_width, high * column.type.byte_width


def _buffer_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    children = sum(_buffer_count(kind.field(index).type) for index in range(kind.num_fields))
    return 0 if pa.types.is_null(kind) else kind.num_buffers + children


class _Flatbuffer:
    def __init__(self, data: bytes) -> None:
        self.data, self.root = data, int.from_bytes(data[:4], "little")

    def number(self, code: str, at: int) -> int:
        return struct.unpack_from("<" + code, self.data, at)[0] if at else 0

    def slot(self, table: int, index: int) -> int:
        """Where a table keeps a field; 0 if it has the default."""
        vtable = table - self.number("i", table)
        offset = self.number("H", vtable + 4 + 2 * index) if 4 + 2 * index < self.number("H", vtable) else 0
        return offset and table + offset

    def structs(self, code: str, at: int) -> list[Any]:
        at += self.number("I", at)
        return list(
            struct.iter_unpack(code, self.data[at + 4 :][: struct.calcsize(code) * self.number("I", at)])
        )


def _header(data: bytes, body: int) -> Message:
    flat = _Flatbuffer(data)
    kind, stop = flat.number("B", flat.slot(flat.root, 1)), body + flat.number("q", flat.slot(flat.root, 3))
    if kind != 3:
        return Message(kind, body, stop)
    batch = flat.slot(flat.root, 2) + flat.number("I", flat.slot(flat.root, 2))
    rows, nodes, buffers, compression = (flat.slot(batch, index) for index in range(4))
    cells = sum(length for length, _ in flat.structs("<qq", nodes))
    return Message(
        kind, body, stop, flat.number("q", rows), cells, flat.structs("<qq", buffers), bool(compression)
    )


def _message_starts(footer: bytes) -> list[int]:
    """Of a file's dictionaries and record batches (File.fbs)."""
    flat = _Flatbuffer(footer)
    return [start for index in (2, 3) for start, _, _ in flat.structs("<qqq", flat.slot(flat.root, index))]
