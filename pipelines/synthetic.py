"""Generated series as a dataset of a corpus, or as Parquet files in the GluonTS layout."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import synth
from corpus.build.ingest import Remarks, SeriesBatch
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.lock import exclusive, refuse_foreign
from corpus.files.stores import FIRST_CONTACT
from corpus.packed import Packed
from corpus.store.manifest import Dataset, checksum
from corpus.tasks import MapTasks

DATASET = "synthetic"
BLOCK_POINTS = 8_000_000
BLOCK_SERIES = 65_536
GROUP_SIZE = 4  # for sizing blocks: a group holds about as many points as this many series, or fewer
GROUPS = "groups"  # their family in the catalog, and their table of ranges
MOST_BLOCKS = 1_000_000
EXPORT_MARKER = ".kairos-synth"
SETTINGS_FILE = ".settings.json"  # hidden, so that Parquet readers pass over it
START, FREQ = datetime(2000, 1, 1), "h"  # placeholders: GluonTS requires both
FEATURE_COLUMNS = {  # GluonTS's names, by role and by whether a member is categorical
    "target": ("target", False),
    "feat_dynamic_real": ("known", False),
    "feat_dynamic_cat": ("known", True),
    "past_feat_dynamic_real": ("past", False),
    "past_feat_dynamic_cat": ("past", True),
}


@dataclass(frozen=True)
class SyntheticBlock:
    """Series `first` to `first + count` of one family: one task, and one part or file."""

    settings: synth.SynthSettings
    family: str
    first: int
    count: int
    dataset: str = DATASET
    real: bool = False

    @property
    def label(self) -> str:
        return f"{self.family}-{self.first:012d}"

    @property
    def points(self) -> int:
        return self.count * self.settings.length_of(self.family)

    @property
    def key(self) -> str:
        settings, family = self.settings, self.family
        ranges = getattr(settings.ranges, family).model_dump_json()
        return repr(
            (synth.VERSION, self.label, self.count, settings.length_of(family), settings.seed, ranges)
        )

    def batches(self, remarks: Remarks) -> Iterator[SeriesBatch]:
        draws = self.settings.draw(self.family, self.count, self.first)
        known = {
            "item_id": [f"{self.family}-{number}" for number in range(self.first, self.first + self.count)],
            "family": pa.repeat(self.family, self.count),
            "parameters": pd.DataFrame(draws.parameters).to_json(orient="records", lines=True).splitlines(),
            "repeated_stamps": np.zeros(self.count, np.int64),
        }
        offsets = np.arange(self.count + 1) * draws.values.shape[1]
        yield Packed(draws.values.reshape(-1), offsets), pa.table(known)

    def gluonts_columns(self) -> dict[str, pa.Array]:
        """A row for each series."""
        packed, known = next(self.batches(Remarks()))
        target = pa.ListArray.from_arrays(packed.offsets.astype(np.int32), packed.values)
        return {"item_id": known["item_id"], "target": target, "parameters": known["parameters"]}


class GroupBlock(SyntheticBlock):
    """Groups `first` to `first + count`. A group's parameters are recorded with its first member."""

    @property
    def points(self) -> int:
        return self.count * self.settings.length * GROUP_SIZE

    def _groups(self) -> dict[str, synth.Group]:
        groups = self.settings.draw_groups(self.count, self.first)
        return {f"group-{number}": group for number, group in enumerate(groups, self.first)}

    def batches(self, remarks: Remarks) -> Iterator[SeriesBatch]:
        groups = self._groups()
        rows = [
            {
                "item_id": f"{name}/{number}",
                "family": GROUPS,
                "parameters": json.dumps(group.parameters) if number == 0 else None,
                "repeated_stamps": 0,
                "group_name": name,
                "role": role,
                "categorical": bool(group.categorical[number]),
            }
            for name, group in groups.items()
            for number, role in enumerate(group.roles)
        ]
        yield (
            Packed.of([row for group in groups.values() for row in group.values]),
            pa.Table.from_pylist(rows),
        )

    def gluonts_columns(self) -> dict[str, pa.Array]:
        """A row for each group, whose members are [variate][time] in the column for their kind."""
        groups = self._groups()
        columns = {"item_id": pa.array(groups.keys(), pa.string())}
        for name, (role, categorical) in FEATURE_COLUMNS.items():
            members = [
                list(group.values[(np.array(group.roles) == role) & (group.categorical == categorical)])
                for group in groups.values()
            ]
            columns[name] = pa.array(members, pa.list_(pa.list_(pa.float32())))
        return columns | {"parameters": pa.array([json.dumps(group.parameters) for group in groups.values()])}


def blocks(settings: synth.SynthSettings) -> list[SyntheticBlock]:
    """The cuts depend on the lengths alone, so asking for more series keeps the full blocks."""
    counts = settings.counts()
    sizes = {
        family: min(max(BLOCK_POINTS // settings.length_of(family), 1), BLOCK_SERIES) for family in counts
    }
    counts[GROUPS] = settings.group_count
    sizes[GROUPS] = max(min(BLOCK_POINTS // settings.length, BLOCK_SERIES) // GROUP_SIZE, 1)
    if sum(counts[family] // size for family, size in sizes.items()) > MOST_BLOCKS:
        raise UserError(f"so many synthetic series and groups need over {MOST_BLOCKS:,} parts: ask for fewer")
    return [
        (GroupBlock if family == GROUPS else SyntheticBlock)(
            settings, family, first, min(size, counts[family] - first)
        )
        for family, size in sizes.items()
        for first in range(0, counts[family], size)
    ]


def dataset(settings: synth.SynthSettings) -> Dataset:
    families = ", ".join(settings.families) if settings.series else GROUPS
    source = f"seed {settings.seed}, length {settings.length}: {families}"
    return Dataset(name=DATASET, source=source, origin="synthetic", domain="synthetic", licence="generated")


def check_export(out: str, settings: synth.SynthSettings) -> bytes:
    """Refuse a folder that holds anything but this same export. Returns its settings file."""
    folder = Folder(out, FIRST_CONTACT)
    refuse_foreign(folder, EXPORT_MARKER)
    unused: dict[str, Any] = {} if settings.group_count else {GROUPS: True, "ranges": {GROUPS}}
    used = settings.model_dump(mode="json", exclude=unused)
    record = {"format_version": 1, "generators": synth.VERSION, "synthetic": used}
    wanted = json.dumps(record, indent=1).encode()
    if folder.read(SETTINGS_FILE) not in (None, wanted):
        raise UserError(f"{folder.path} was generated with other settings: choose another output")
    return wanted


def export(out: str, settings: synth.SynthSettings, map_tasks: MapTasks = map) -> int:
    """Write one Parquet file per block, and return how many were there already."""
    check_export(out, settings)
    folder = Folder(out)
    with exclusive(folder, EXPORT_MARKER):
        folder.ensure(SETTINGS_FILE, check_export(out, settings))
        present = {found[1]: found[0] for found in map(_FILE.fullmatch, folder.names()) if found}
        tasks = [(block, present.get(block.label)) for block in blocks(settings)]
        reused = sum(map_tasks(partial(_export_block, folder), tasks))
        folder.remove_drafts()
    return reused


_FILE = re.compile(r"(\w+-\d{12})-([0-9a-f]{16})\.parquet")  # the block's label, the file's checksum


def _export_block(folder: Folder, task: tuple[SyntheticBlock, str | None]) -> bool:
    block, earlier = task
    if earlier:
        if earlier.endswith(f"{checksum(folder.read(earlier) or b'')}.parquet"):
            return True
        folder.remove(earlier)
    columns = block.gluonts_columns()
    item_id, parameters = columns.pop("item_id"), columns.pop("parameters")
    table = pa.table(
        {
            "item_id": item_id,
            "start": pa.repeat(pa.scalar(START, pa.timestamp("ms")), block.count),
            "freq": pa.repeat(FREQ, block.count),
            **columns,
            "family": pa.repeat(block.family, block.count),
            "parameters": parameters,
        }
    )
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=["freq", "family"])
    data = sink.getvalue().to_pybytes()
    folder.write(f"{block.label}-{checksum(data)}.parquet", data)
    return False
