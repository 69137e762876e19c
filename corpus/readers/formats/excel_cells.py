"""What an .xlsx sheet's XML shows and the library does not: how far apart cells lie, and bare formulas."""

import posixpath
import re
from xml.etree import ElementTree

from corpus.errors import UserError
from corpus.readers.source_file import File, archive

# The library holds the whole rectangle around a sheet's cells, at about 60 bytes for each, filled or not.
MOST_EMPTY_CELLS = 5_000_000
FILLED = re.compile(rb'c r="([A-Z]{1,3})(\d+)"[^>]*+(?<!/)>(?!</)')
COLUMN = re.compile(rb'c r="([A-Z]{1,3})[^>]*+(?<!/)>(?!</)')  # alone, it is found twice as fast
UNSAVED = re.compile(rb"(?:</f>|<f [^>]*/>)(?:<v ?/>|<v></v>)?</c>")


def check_cells(file: File, sheet: str) -> str | None:
    """Refuses a sheet that is nearly all empty. Gives the first cell whose formula has no saved value."""
    columns, rows, count, unsaved, rest = set[bytes](), list[int](), 0, None, b""
    with archive(file).open(_part(file, sheet), "rb") as stream:
        while more := stream.read(1 << 22):
            text, _, rest = (rest + more).rpartition(b"row>")
            if cells := COLUMN.findall(text):
                columns.update(cells)
                count += len(cells)
                ends = (
                    FILLED.search(text),
                    FILLED.search(text, max(0, text.rfind(b"c r=", 0, text.rfind(b"c>")))),
                )
                rows += [int(cell[2]) for cell in ends if cell]
            for formula in () if unsaved or b"<f" not in text else UNSAVED.finditer(text):
                cell = FILLED.match(text, text.rfind(b"<c ", 0, formula.start()) + 1)
                if cell and b't="str"' not in cell[0]:  # else its value is the empty text
                    unsaved = (cell[1] + cell[2]).decode()
                    break
    if count:
        numbers = {sum((letter - 64) * 26**at for at, letter in enumerate(c[::-1])): c for c in columns}
        area = (max(numbers) - min(numbers) + 1) * (max(rows) - min(rows) + 1)
        if area > MOST_EMPTY_CELLS + 4 * count:
            raise UserError(
                f"sheet {sheet!r} has only {count:,} cells, but they reach column "
                f"{numbers[max(numbers)].decode()} and row {max(rows):,}; delete those that lie far out, "
                "or name the other sheets with --sheet"
            )
    return unsaved


def _part(file: File, sheet: str) -> str:
    """The sheet's file within the workbook."""
    book, links = (
        ElementTree.fromstring(archive(file).cat_file(path))
        for path in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.join("/xl", target.removeprefix("xl/")).lstrip("/")
