"""Workbooks. Each sheet is turned into CSV, so that titles, headers and totals are found in one way."""

import csv
import io
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import IO, Any

from python_calamine import CalamineWorkbook, SheetTypeEnum

from corpus.errors import UserError
from corpus.readers.numbers import is_number
from corpus.readers.options import listed
from corpus.readers.source_file import File, Inner, archive

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_WORKBOOK = 1 << 30  # bytes, unpacked: about 25M cells, all of which are held in memory


@dataclass(frozen=True, kw_only=True)
class Sheet(Inner):
    @property
    def suffix(self) -> str:
        return ".csv"

    @property
    def compression(self) -> None:
        return None

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        return io.BytesIO(_as_csv(self.outer)[self.path])


def is_workbook(file: File) -> bool:
    """Portals give text with tabs the ending .xls, so that it opens in a spreadsheet."""
    return file.suffix in WORKBOOKS and not (
        file.suffix == ".xls" and re.match(rb"[^\0<]+\t", file.read(0, 64))
    )


def sheets(file: File, notes: list[str]) -> list[File]:
    """The sheets that hold a table of numbers."""
    tables = _as_csv(file)
    if others := [name for name, text in tables.items() if not text]:
        notes.append(f"sheets without a table of numbers: {listed(others)}")
    return [
        Sheet(file.fs, name, f"{file.name}/{name}", f"{file.shown}/{name}", len(text), outer=file)
        for name, text in tables.items()
        if text
    ]


@lru_cache(maxsize=8)
def _as_csv(file: File) -> dict[str, bytes]:
    unpacked = file.size if file.suffix == ".xls" else archive(file).du("")
    if unpacked > LARGEST_WORKBOOK:
        raise UserError(
            f"the workbook is over the limit of {LARGEST_WORKBOOK >> 30} GB unpacked; save it as CSV"
        )
    tables = {}
    with file.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
        for sheet in book.sheets_metadata:
            rows = (
                book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
                if sheet.typ == SheetTypeEnum.WorkSheet
                else []
            )
            cells = [[_spelled(cell) for cell in row] for row in rows]
            text = io.StringIO()
            # A cover sheet has a number here and there; a table has them in much of its length, or across.
            numbers = [sum(map(is_number, row[:30])) for row in cells[:200]]
            length = min(200, sum(map(any, cells)))
            if sum(map(bool, numbers)) >= max(1 if max(numbers, default=0) > 8 else 2, length // 4):
                csv.writer(text).writerows(cells)
            tables[sheet.name] = text.getvalue().encode()
    return tables


def _spelled(cell: Any) -> str:
    if isinstance(cell, timedelta):  # a time of day from 24:00 on
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
