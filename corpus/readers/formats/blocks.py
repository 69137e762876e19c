"""Every format is read as blocks: runs of rows that can be fetched without the rest of the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.source_file import File

T = TypeVar("T")
# A row range inside a compressed block costs the decoding of all before it, so such ranges are longer.
COSTLY_CUT = 2


class Block(NamedTuple):
    start: int  # a byte offset, or a Parquet row group
    stop: int
    rows: int
    points: int  # an estimate
    skip: int = 0  # rows to pass over first, in a block that was cut


class Container(Protocol):
    """An opened file: small, picklable, and without values."""

    file: File
    schema: pa.Schema

    def blocks(self, points: int) -> list[Block]:
        """The whole file, in blocks of about so many points where the format allows."""

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]: ...


def cut(block: Block, points: int) -> list[Block]:
    """Equal row ranges of a block that is too large."""
    count = max(1, min(block.rows, round(block.points / points)))
    edges = [block.rows * index // count for index in range(count + 1)]
    return [
        block._replace(rows=high - low, points=block.points // count, skip=low)
        for low, high in pairwise(edges)
    ]


def bundles(items: Iterable[T], weight: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items whose weights stay within the limit; a heavier item stands alone."""
    bundle: list[T] = []
    total = 0
    for item in items:
        if bundle and total + weight(item) > limit:
            yield bundle
            bundle, total = [], 0
        bundle.append(item)
        total += weight(item)
    if bundle:
        yield bundle


def byte_ranges(stream: IO[Any], blocks: Sequence[Block]) -> Iterator[tuple[Block, bytes]]:
    """The bytes of blocks in rising order, also from a stream that only moves forward."""
    position = 0
    for block in blocks:
        if stream.seekable():
            position = stream.seek(block.start)
        while position < block.start and (passed := stream.read(min(block.start - position, 1 << 24))):
            position += len(passed)
        data = stream.read(block.stop - block.start)
        if len(data) != block.stop - block.start:
            raise EOFError("the file changed while it was read")
        position = block.stop
        yield block, data


def bounded_lines(stream: IO[bytes], longest: int) -> Iterator[bytes]:
    """A stream's lines. A small compressed file can hold one line that no memory would."""
    while line := stream.readline(longest + 1):
        if len(line) > longest:
            raise too_long(longest)
        yield line


def too_long(longest: int) -> UserError:
    return UserError(f"a line is longer than the limit of {longest >> 20} MB; save such data as Parquet")
