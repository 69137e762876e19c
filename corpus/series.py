"""One univariate series on a regular grid."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Series:
    item_id: str
    start: datetime | None  # None where the source has no stamps; aware where it has offsets or a zone
    freq: str | None  # a current pandas alias, such as "h", "15min" or "ME"
    values: np.ndarray  # 1-D, float32 or float64; NaN is missing; perhaps a read-only view
    repeated_stamps: int = 0  # rows that shared a stamp with another and were resolved
    end: datetime | None = None  # the last stamp, given only where its UTC offset differs from start's
    steps: range | None = None  # each value's number, where the time column counts steps
