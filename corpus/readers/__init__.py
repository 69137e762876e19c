"""Files as people have them, in; series on regular grids, out. See docs/reading.md."""

from corpus.readers.options import ReadOptions
from corpus.readers.pieces import Piece, SourcePlan, plan_source, read_piece, read_series
from corpus.readers.sources import BadFile, dataset_name

__all__ = [
    "BadFile",
    "Piece",
    "ReadOptions",
    "SourcePlan",
    "dataset_name",
    "plan_source",
    "read_piece",
    "read_series",
]
