"""Arrow IPC files and streams, as blocks."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.blocks import COSTLY_CUT, Block, cut
from corpus.readers.sources import File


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

    def __init__(self, file: File) -> None:
        self.file, self.first, self.last = file, 0, file.size
        head = file.read(0, 72)
        if head.startswith(b"ARROW1"):
            tail = file.read(max(0, file.size - 10), file.size)
            if file.size < 20 or not tail.endswith(b"ARROW1"):
                raise UserError("truncated: the Arrow footer is missing")
            self.first = len(head) - len(head[6:].lstrip(b"\0"))
            self.last = file.size - 10 - int.from_bytes(tail[:4], "little")
        message = self.message(self.first)
        if message is None:
            raise UserError("not an Arrow file or stream")
        self.preamble = [(self.first, message.stop)]  # the schema, then any dictionaries
        self.schema = pa.ipc.read_schema(pa.py_buffer(file.read(self.first, message.stop))).remove_metadata()
        self.mapped = file.local

    def message(self, start: int) -> Message | None:
        data = self.file.read(start, min(start + 4096, self.last)) if start < self.last else b""
        if not data or data[4:8] == bytes(4):
            return None
        if not data.startswith(b"\xff\xff\xff\xff"[: len(data)]):
            raise UserError("damaged, or not an Arrow file or stream")
        body = start + 8 + int.from_bytes(data[4:8], "little")
        if body <= self.last:
            message = _header((data if body <= start + len(data) else self.file.read(start, body))[8:], body)
            if body <= message.stop <= self.last:
                return message
        raise UserError("truncated: the file ends inside a record batch")

    def blocks(self, points: int) -> list[Block]:
        del self.preamble[1:]
        blocks, start = [], self.preamble[0][1]
        while message := self.message(start):
            self.mapped &= message.kind == 3 and not message.compressed
            if message.kind == 2:
                self.preamble.append((start, message.stop))
            elif message.rows:
                block = Block(start, message.stop, message.rows, message.cells)
                blocks += cut(block, points if self.mapped else COSTLY_CUT * points)
            start = message.stop
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        start = -1
        for block in blocks:
            if block.start != start and self.mapped:
                with pa.memory_map(self.file.path) as mapping:
                    mapping.seek(block.start)
                    batch = pa.ipc.read_record_batch(
                        mapping.read_buffer(block.stop - block.start), self.schema
                    )
            elif block.start != start:
                batch = self.fetch(block, sorted(self.schema.names.index(name) for name in columns))
            start = block.start
            rows = batch.select(columns).slice(block.skip, block.rows)
            rows.validate(full=True)
            yield block, pa.Table.from_batches([rows])

    def fetch(self, block: Block, fields: list[int]) -> pa.RecordBatch:
        """One batch as a stream of its own, in which the other columns' bytes are never filled in."""
        message = self.message(block.start)
        assert message is not None
        ranges = [(block.start, message.body)]
        edges = np.cumsum([0, *(_buffer_count(field.type) for field in self.schema)])
        if edges[-1] == len(message.buffers):
            for field in fields:
                buffers = [buffer for buffer in message.buffers[edges[field] : edges[field + 1]] if buffer[1]]
                ranges += [(message.body + buffers[0][0], message.body + sum(buffers[-1]))] if buffers else []
        else:  # view types have a varying number of buffers
            ranges.append((message.body, block.stop))
        # A stream may replace a dictionary later on; a file's dictionaries hold wherever they stand.
        preamble = b"".join(
            self.file.read(*span) for span in self.preamble if self.first or span[0] < block.start
        )
        stream = np.zeros(len(preamble) + block.stop - block.start, np.uint8)
        stream[: len(preamble)] = np.frombuffer(preamble, np.uint8)
        for low, high in ranges:
            at = len(preamble) + low - block.start
            stream[at : at + high - low] = np.frombuffer(self.file.read(low, high), np.uint8)
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        return pa.ipc.open_stream(pa.py_buffer(stream), options=options).read_next_batch()


def _buffer_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    children = sum(_buffer_count(kind.field(index).type) for index in range(kind.num_fields))
    return 0 if pa.types.is_null(kind) else kind.num_buffers + children


def _header(data: bytes, body: int) -> Message:
    def number(code: str, at: int) -> int:
        return struct.unpack_from("<" + code, data, at)[0] if at else 0

    def slot(table: int, index: int) -> int:
        """Where a flatbuffer table keeps a field; 0 if it has the default."""
        vtable = table - number("i", table)
        offset = number("H", vtable + 4 + 2 * index) if 4 + 2 * index < number("H", vtable) else 0
        return offset and table + offset

    def pairs(at: int) -> list[tuple[int, int]]:
        at += number("I", at)
        return list(struct.iter_unpack("<qq", data[at + 4 : at + 4 + 16 * number("I", at)]))

    root = int.from_bytes(data[:4], "little")
    kind, stop = number("B", slot(root, 1)), body + number("q", slot(root, 3))
    if kind != 3:
        return Message(kind, body, stop)
    batch = slot(root, 2) + number("I", slot(root, 2))
    cells = sum(length for length, _ in pairs(slot(batch, 1)))
    return Message(
        kind, body, stop, number("q", slot(batch, 0)), cells, pairs(slot(batch, 2)), bool(slot(batch, 3))
    )
