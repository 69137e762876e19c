"""What became of a forecast's series."""

from pydantic import BaseModel, Field

from kairos.forecasting.notes import Notes
from pipelines.forecasting.inputs import Skipped

FIRST = 8  # series that are remembered, to be drawn or given as examples


class Tally(BaseModel):
    """Those of consecutive pieces and batches merge into that of the whole."""

    wanted: int = 0  # series that were read and are to be forecast
    written: int = 0
    first_read: list[str] = []
    first_written: list[tuple[str, int]] = []  # each id with the number of its piece
    named: set[str] = set()  # those of --series that exist
    empty: list[str] = []
    skipped: list[Skipped] = []
    reading: list[str] = []  # the readers' notes
    notes: Notes = Field(default_factory=Notes)
    future_ids: list[str] = []
    history_ids: set[str] = set()  # spelled as in the future, and kept only if there is one

    def merge(self, later: "Tally") -> None:
        self.wanted += later.wanted
        self.written += later.written
        self.first_read = (self.first_read + later.first_read)[:FIRST]
        self.first_written = (self.first_written + later.first_written)[:FIRST]
        self.named |= later.named
        self.empty += later.empty
        self.skipped += later.skipped
        self.reading += later.reading
        self.notes.merge(later.notes)
        self.future_ids += later.future_ids
        self.history_ids |= later.history_ids
