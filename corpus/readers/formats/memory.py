"""A table that is in memory already, as a file of one block."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from corpus.readers.formats.blocks import Block
from corpus.readers.source_file import File


class InMemory:
    def __init__(self, table: pa.Table, name: str) -> None:
        self.table, self.schema, self.file = table, table.schema, File(None, "", "", name, table.nbytes)

    def blocks(self, points: int) -> list[Block]:
        return [Block(0, 1, len(self.table), len(self.table) * self.table.num_columns)]

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        yield blocks[0], self.table.select(columns)
