"""Which table files belong together, and how a large table is shared out."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.formats.blocks import Block, bundles
from corpus.readers.layouts.column_roles import Roles
from corpus.readers.layouts.row_per_stamp import FileBlocks, TableJob
from corpus.readers.layouts.survey import Survey
from corpus.readers.layouts.tables import as_columns, data_rows, ids_of, partitions, read_blocks
from corpus.readers.options import ReadOptions
from corpus.readers.time.dates import MONTH_NAMES
from corpus.readers.time.parsing import in_either_order

SHARD_FILE = re.compile(
    r"^(part|chunk|shard)[-_.]?\d+.*|[-_]\d+-of-\d+.*|^[0-9a-f]{32}-\d+.*|^data_\d+(?=\.parquet)|^\d+_\d{6}_\d{6}.*"
)
MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in (names.split()[0] for names in MONTH_NAMES))
PERIOD = re.compile(
    rf"(?<![0-9a-z])((19|20)\d\d([-_]?(\d\d|[Qq]\d)){{0,3}}|(?<![A-Z])(?i:{MONTH}))(?![0-9a-z])"
)
SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_BLOCKS = 200_000, 2_000_000, 8
# Where every block holds every id, each job decodes the whole table, so jobs are fewer and larger.
SCATTERED = 4


def families(parts: Sequence[FileBlocks], options: ReadOptions) -> Iterator[tuple[str, list[FileBlocks]]]:
    """The sets of files that are one table, each with the pattern that names it.

    They have the same columns and a common folder. That is enough for long tables, whose ids say what
    belongs together. Wide tables must also be named as shards or periods of one thing.
    """
    alike = defaultdict(list)
    for part in parts:
        name = part[0].file.name
        folder = re.sub(r"(?<![^/])([^/]*=[^/]*|[-\d]+)(?![^/])", "*", posixpath.dirname(name))
        columns = frozenset([*part[0].schema.names, *partitions(part[0].file)])
        alike["" if options.join_files else folder, columns, type(part[0])].append(part)
    for (folder, _, _), members in alike.items():
        if (
            len(members) > 1
            and options.join_files is not False
            and (options.join_files or _is_long(members, options))
        ):
            yield posixpath.join(folder, "*"), members
            continue
        named = defaultdict(list)
        for part in members:
            name = part[0].file.name
            pattern = PERIOD.sub("*", SHARD_FILE.sub("*", posixpath.basename(name)))
            above = posixpath.dirname(name)
            above = folder if "=" in above or PERIOD.search(above) else above
            named[name if options.join_files is False else posixpath.join(above, pattern)].append(part)
        for pattern, group in named.items():
            if (
                len(group) > 1
                and (roles := _try_roles(group[:1], options))
                and (roles.time or SHARD_FILE.search(posixpath.basename(group[0][0].file.name)))
            ):
                yield pattern, group
            else:
                yield from ((part[0].file.name, [part]) for part in group)


def table_jobs(
    parts: list[FileBlocks], prefix: str, options: ReadOptions, limit: int
) -> Iterator[tuple[TableJob, int]]:
    """Jobs with their sizes: the whole table, or else shares of its ids, or else of its columns."""
    points = sum(block.points for _, blocks in parts for block in blocks)
    if points <= limit:
        yield TableJob(parts, prefix), points
        return
    roles = _sample_roles(parts, options)
    rows = sum(block.rows for _, blocks in parts for block in blocks)
    width = len(roles.values) + len(roles.covariates)
    if rows * width <= limit and points <= SCATTERED * limit:  # most of its cells are stamps and ids
        yield TableJob(parts, prefix), rows * width
        return
    if not roles.ids:
        for values in _column_shares(roles, rows, limit):
            yield TableJob(parts, prefix, roles, values=values), rows * len(values)
        return
    survey = Survey(roles, rows, options, getattr(parts[0][0], "semicolons", False))
    names, counts, holders = _census(parts, roles, survey)
    extent = survey.extent()
    for size in (limit, SCATTERED * limit):
        shares = list(bundles(range(len(names)), lambda at: counts[at] * (width + 1), size))
        share_of = np.repeat(np.arange(len(shares)), [len(share) for share in shares])
        needs: list[dict[int, list[Block]]] = [defaultdict(list) for _ in shares]
        for (at, block), (low, high) in holders.items():
            for need in needs[share_of[low] : share_of[high] + 1]:
                need[at].append(block)
        if sum(block.points for need in needs for blocks in need.values() for block in blocks) <= 4 * points:
            break
    for share, need in zip(shares, needs, strict=True):
        rows, mine = sum(counts[at] for at in share), [(parts[at][0], blocks) for at, blocks in need.items()]
        ids = pa.array([names[at] for at in share], pa.string())
        for values in _column_shares(roles, rows, size):
            yield TableJob(mine, prefix, roles, ids, values, extent), rows * len(values)


def _column_shares(roles: Roles, rows: int, limit: int) -> list[Sequence[str]]:
    step = len(roles.values) if roles.folded else max(1, limit // rows)
    return [roles.values[first : first + step] for first in range(0, len(roles.values), step)]


def _census(
    parts: list[FileBlocks], roles: Roles, survey: Survey
) -> tuple[list[str], list[int], dict[tuple[int, Block], tuple[int, int]]]:
    """The ids in order of appearance, their row counts, and the range of them that each block holds."""
    numbers: dict[str, int] = {}
    counts = np.zeros(0, np.int64)
    holders: dict[tuple[int, Block], tuple[int, int]] = {}
    for at, (container, blocks) in enumerate(parts):
        for block, table in read_blocks(container, blocks, survey.columns):
            if len(table):
                names, grouping = ids_of(table, roles.ids)
                held = np.array([numbers.setdefault(name, len(numbers)) for name in names.to_pylist()])
                survey.add(table, held, grouping.codes)
                counts = np.pad(counts, (0, len(numbers) - len(counts)))
                counts[held] += np.diff(grouping.edges)
                held = np.array([*holders.get((at, block), ()), held.min(), held.max()])
                holders[at, block] = int(held.min()), int(held.max())
    return list(numbers), counts.tolist(), holders


def _sample_roles(parts: Sequence[FileBlocks], options: ReadOptions) -> Roles:
    """Roles from the first rows of some blocks all over the table: its head may hold only one id."""
    blocks = [(container, block) for container, blocks in parts for block in blocks]
    width = len(parts[0][0].schema)
    count = min(len(blocks), SAMPLE_BLOCKS if width < 1000 else 1)  # so wide a table has no ids to miss
    rows, tables = max(20, min(SAMPLE_ROWS, SAMPLE_CELLS // width) // count), []
    for at in np.linspace(0, len(blocks) - 1, count).astype(int).tolist():
        container, block = blocks[at]
        block = block._replace(rows=min(rows, block.rows))  # so that no more are decoded
        tables += [table.slice(0, rows) for _, table in islice(read_blocks(container, [block]), 1)]
    file = parts[0][0].file
    with file.blamed():
        columns = as_columns(tables)
        found = in_either_order(  # both give the same roles
            lambda each: data_rows(columns, each, partitions(file), [], whole_table=False), options
        )[0]
        if found is None:
            raise UserError("no series here: the table has no rows of data")
    return found.roles


def _try_roles(parts: Sequence[FileBlocks], options: ReadOptions) -> Roles | None:
    try:
        return _sample_roles(parts, options)
    except UserError:
        return None  # reading the file will say what is wrong with it


def _is_long(parts: Sequence[FileBlocks], options: ReadOptions) -> bool:
    """Judged on one file: between files, any label would seem to tell the rows of a stamp apart."""
    roles = next(filter(None, (_try_roles([part], options) for part in parts)), None)
    return bool(
        roles and roles.ids and (roles.time or SHARD_FILE.search(posixpath.basename(parts[0][0].file.name)))
    )
