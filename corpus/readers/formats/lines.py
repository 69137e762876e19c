"""What JSON lines and .tsf share: a record on each line, read in blocks of whole lines."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import missing_words
from corpus.readers.formats.blocks import Block, bounded_lines, byte_ranges
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import File

NUMBERS = pa.large_list(pa.float64())
LONGEST_RECORD = 256 << 20  # bytes: about 25M points, which take ten times that as Python numbers


class Lines:
    """A record on each line from byte `first` on. Subclasses say what a line holds."""

    schema: pa.Schema

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.first = file, options, 0

    def blocks(self, points: int) -> list[Block]:
        blocks, start, position, rows, cells = [], self.first, 0, 0, 0
        with self.file.text(self.options.encoding) as stream:
            for line in bounded_lines(stream, LONGEST_RECORD):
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
        cells = [None if str(cell).strip().lower() in words else cell for cell in cells]
        try:
            return np.array(cells, np.float64)
        except (ValueError, TypeError) as error:
            odd = [
                *dict.fromkeys(
                    repr(cell)[:40] for cell in cells if cell is not None and not is_number(str(cell))
                )
            ]
            advice = "pass each word that marks a gap to --missing-value"
            raise UserError(f"{where} holds numbers but also {listed(odd, 20) or error}; {advice}") from error
