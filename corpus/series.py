"""One univariate series on a regular grid."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

Role = Literal["target", "past", "known"]  # to forecast; a covariate known up to now; one known in advance


class Origin(NamedTuple):
    """Where in a table a series stands, so that other tables and results can be matched with it."""

    time_columns: tuple[str, ...]
    id_columns: tuple[str, ...]
    key: str  # the id columns' text
    row: int  # of its first stamp
    column: str
    categories: tuple[str, ...] = ()  # the text that each code stands for


@dataclass(eq=False, slots=True)  # never changed, but not frozen: that makes it four times as slow to create
class Series:
    item_id: str
    start: datetime | None  # None where the source has no stamps; aware where it has offsets or a zone
    freq: str | None  # a current pandas alias, such as "h", "15min" or "ME"
    values: np.ndarray  # 1-D, float32 or float64; NaN is missing; perhaps a read-only view
    repeated_stamps: int = 0  # rows that shared a stamp with another and were resolved
    end: datetime | None = None  # the last stamp, given only where its UTC offset differs from start's
    steps: range | None = None  # each value's number, where the time column counts steps
    group: str | None = None  # shared by series that lie on one grid and belong together
    role: Role = "target"
    categorical: bool = False  # the values are codes 0, 1, 2, ... of categories
    calendar: bytes | None = None  # which steps of the week exist, where some never do: see time/calendars.py
    origin: Origin | None = None
