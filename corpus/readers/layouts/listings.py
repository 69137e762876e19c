"""Tables that only describe the others in a workbook or an archive: contents pages, lists of stations."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from corpus.errors import UserError
from corpus.readers.cells import as_text, distinct, is_text
from corpus.readers.layouts.names import ID_NAME, IDENTIFIER_NAME
from corpus.readers.layouts.row_per_stamp import FileBlocks
from corpus.readers.layouts.tables import as_columns, data_rows, read_blocks
from corpus.readers.numbers import holds_numbers, holds_quantities
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import File, Inner
from corpus.readers.time.steps import infer_grid

LONGEST_LISTING = 5000  # rows. A longer table is not read twice to find out


def find_listings(tables: Sequence[FileBlocks], options: ReadOptions, notes: list[str]) -> set[File]:
    """Some table of the workbook or archive is always left, and a sheet that was named is never one."""
    found: set[File] = set()
    packed: dict[File, list[FileBlocks]] = {}
    for container, blocks in tables:
        if isinstance(container.file, Inner) and not options.sheets:
            packed.setdefault(container.file.stored, []).append((container, blocks))
    for parts in (parts for parts in packed.values() if len(parts) > 1):
        headers = Counter(tuple(container.schema.names) for container, _ in parts)
        names = {name for header in headers for name in header}
        names |= {posixpath.splitext(posixpath.basename(container.file.name))[0] for container, _ in parts}
        listings = {
            container.file
            for container, blocks in parts
            if headers[tuple(container.schema.names)] == len(blocks) == 1
            and blocks[0].rows <= LONGEST_LISTING
            and _is_listing((container, blocks), names, options)
        }
        found |= listings if len(listings) < len(parts) else set()
    if found:
        shown = listed(sorted(file.name for file in found))
        notes.append(f"tables that list things, with no series over time, were not read: {shown}")
    return found


def _is_listing(part: FileBlocks, names: set[str], options: ReadOptions) -> bool:
    """Text alone, or a row for each thing: with no steps in time, or naming other tables or their columns."""
    container, blocks = part
    try:
        head = as_columns([next(read_blocks(container, blocks, container.schema.names[:30]))[1]])
        if not options.has_values and not any(holds_numbers(each, options) for each in head.values()):
            return not any(is_text(each.type) and holds_quantities(each, options) for each in head.values())
        rows = data_rows(head, ReadOptions(day_first=options.day_first), (), [])
    except UserError:
        return False  # reading the table will say what is wrong with it
    if rows is None:
        return False
    labels = {
        name: column
        for name, column in rows.columns.items()
        if name not in rows.roles.time
        and is_text(column.type)
        and distinct(column) == len(column)
        and (ID_NAME.fullmatch(name) or IDENTIFIER_NAME.search(name) or not holds_numbers(column, options))
    }
    if any(2 * len(names & {*as_text(each).to_pylist()}) > len(each) for each in labels.values()):
        return True
    if not labels or not rows.stamps:
        return bool(labels)
    things = any(ID_NAME.fullmatch(name) and name.lower() != "id" for name in labels)  # not a log's rows
    if things and infer_grid(rows.stamps.distinct()[0]) is None:
        return True
    return not rows.grouping.steps.any()
