"""Files and frames as people have them, in; series on regular grids, out. See docs/reading.md."""

from corpus.readers.options import ReadOptions
from corpus.readers.pieces import (
    PIECE_POINTS,
    Piece,
    SourcePlan,
    plan_source,
    read_piece,
    read_series,
    read_table,
)
from corpus.readers.source_file import BadFile
from corpus.readers.sources import dataset_name

__all__ = [
    "PIECE_POINTS",
    "BadFile",
    "Piece",
    "ReadOptions",
    "SourcePlan",
    "dataset_name",
    "plan_source",
    "read_piece",
    "read_series",
    "read_table",
]
