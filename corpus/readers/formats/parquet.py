"""Parquet files, as blocks."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.readers.formats.blocks import COSTLY_CUT, Block, cut
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File


class Parquet:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        if file.read(max(0, file.size - 4), file.size) != b"PAR1":
            raise UserError("truncated, or not Parquet: the footer is missing")
        with file.open() as stream:
            self.schema = pq.read_schema(stream).remove_metadata()

    def blocks(self, points: int) -> list[Block]:
        with self.file.open() as stream:
            metadata = pq.read_metadata(stream)
        blocks = []
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            cells = sum(group.column(column).num_values for column in range(group.num_columns))
            if group.num_rows:
                blocks += cut(Block(index, index + 1, group.num_rows, cells), COSTLY_CUT * points)
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        with self.file.open(read_ahead=False) as stream:
            # Ids are stored as dictionaries, and are cheapest to group as such.
            text = [
                field.name
                for field in self.schema
                if re.fullmatch("(large_)?string(_view)?", str(field.type))
            ]
            parquet = pq.ParquetFile(
                stream,
                read_dictionary=text,
                buffer_size=1 << 22,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            group, position = -1, 0
            for block in blocks:
                if block.start != group or block.skip < position:
                    rows = max(1, min(1 << 21, block.rows * (1 << 23) // max(1, block.points)))
                    batches = parquet.iter_batches(rows, [block.start], list(columns), use_threads=False)
                    group, position, batch = block.start, 0, next(batches)
                while position < block.skip + block.rows:  # `batch` holds the rows from `position` on
                    batch = batch if batch.num_rows else next(batches)
                    wanted = position >= block.skip
                    count = min(batch.num_rows, block.skip + wanted * block.rows - position)
                    if wanted:
                        yield block, pa.Table.from_batches([batch.slice(0, count)]).select(columns)
                    batch, position = batch.slice(count), position + count
