"""Workbooks. Each sheet is turned into CSV, so that titles, headers and totals are found in one way."""

import csv
import io
import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from typing import IO, Any, NamedTuple

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from corpus.errors import UserError
from corpus.readers.formats.excel_cells import check_cells
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import File, Inner, archive
from corpus.readers.time.parsing import is_stamp

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_WORKBOOK = 1 << 30  # bytes, unpacked: about 25M cells, all of which are held in memory


class Converted(NamedTuple):
    text: bytes = b""  # empty unless the sheet holds a table
    has_numbers: bool = False
    hidden: bool = False
    unsaved: str | None = None  # the first cell whose formula has no saved value


@dataclass(frozen=True, kw_only=True)
class Sheet(Inner):
    asked: tuple[str, ...] | None  # the sheets that were named, with which this one is converted

    @property
    def suffix(self) -> str:
        return ".csv"

    @property
    def compression(self) -> None:
        return None

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        return io.BytesIO(_converted(self.outer, self.asked)[self.path].text)


def is_workbook(file: File) -> bool:
    """Portals give text with tabs the ending .xls, so that it opens in a spreadsheet."""
    return file.suffix in WORKBOOKS and not (
        file.suffix == ".xls" and re.match(rb"[^\0<]+\t", file.read(0, 64))
    )


def sheets(file: File, options: ReadOptions, notes: list[str]) -> list[File]:
    """The sheets that were named, or else the visible ones that hold a table of numbers."""
    found = _converted(file, options.sheets)
    tables = [name for name, one in found.items() if one.has_numbers or options.aggregate == "count"]
    tables = [name for name in tables if found[name].text]
    for name, sheet in found.items():
        if sheet.unsaved:
            problem = (
                f"sheet {name!r} has formulas without saved values, from {sheet.unsaved} on, which are read "
                "as empty cells; open the workbook in a spreadsheet program and save it"
            )
            if not tables:
                raise UserError(problem)
            notes.append(problem)
    if hidden := [name for name, sheet in found.items() if sheet.hidden]:
        problem = f"hidden sheets were not read: {listed(hidden)}; name one with --sheet to read it"
        if not tables:
            raise UserError(problem)
        notes.append(problem)
    if others := [name for name in found if name not in (*tables, *hidden)]:
        notes.append(f"sheets without a table of numbers: {listed(others)}")
    return [
        Sheet(
            file.fs,
            name,
            f"{file.name}/{name}",
            f"{file.shown}/{name}",
            len(found[name].text),
            outer=file,
            asked=options.sheets,
        )
        for name in tables
    ]


@lru_cache(maxsize=8)
def _converted(file: File, asked: tuple[str, ...] | None) -> dict[str, Converted]:
    unpacked = file.size if file.suffix == ".xls" else archive(file).du("")
    if unpacked > LARGEST_WORKBOOK:
        raise UserError(
            f"the workbook is over the limit of {LARGEST_WORKBOOK >> 30} GB unpacked; save it as CSV"
        )
    found = {}
    with file.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
        if absent := [name for name in asked or () if name not in book.sheet_names]:
            raise UserError(f"there is no sheet {absent[0]!r}; the sheets are {listed(book.sheet_names, 12)}")
        for sheet in (each for each in book.sheets_metadata if not asked or each.name in asked):
            if not asked and sheet.visible != SheetVisibleEnum.Visible:
                found[sheet.name] = Converted(hidden=True)
            elif sheet.typ == SheetTypeEnum.WorkSheet:
                unsaved = check_cells(file, sheet.name) if file.suffix in (".xlsx", ".xlsm") else None
                merges = file.suffix != ".ods"
                rows = _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=merges), merges)
                found[sheet.name] = _as_csv(rows)._replace(unsaved=unsaved)
    return found


def _rows(sheet: CalamineSheet, merges: bool) -> list[list[Any]]:
    """A cell that is merged down over rows of data stands in each of them."""
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if 0 <= first - top < len(rows) and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                if any(isinstance(cell, float | int | date) or is_stamp(str(cell)) for cell in row):
                    row[column - left] = rows[first - top][column - left]
    return rows


def _as_csv(rows: list[list[Any]]) -> Converted:
    """A cover sheet has a number or a date here and there; a table, in much of its length, or across."""
    some = [row for row in rows if row.count("") < len(row)]
    some = [list(map(str, _spelled(row[:30]))) for row in some[:: len(some) // 200 + 1]]
    numbers = [sum(map(is_number, row)) for row in some]
    data = sum(bool(count) or any(map(is_stamp, row)) for count, row in zip(numbers, some, strict=True))
    fewest = 1 if max(numbers, default=0) > 8 else 2
    if data < max(fewest, len(some) // 4):
        return Converted()
    text = io.StringIO()
    csv.writer(text).writerows(map(_spelled, rows))
    return Converted(text.getvalue().encode(), sum(map(bool, numbers)) >= fewest)


def _spelled(row: list[Any]) -> list[Any]:
    return [
        int(cell)
        if type(cell) is float and cell.is_integer()
        else _clock(cell)
        if type(cell) is timedelta
        else cell
        for cell in row
    ]


def _clock(time: timedelta) -> str:
    """A time of day from 24:00 on."""
    minutes, seconds = divmod(round(time.total_seconds()), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
