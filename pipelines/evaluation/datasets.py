"""GIFT-Eval's datasets, and how to find and read them in a download."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from corpus.errors import UserError
from corpus.files.stores import locate, read_file


class GiftDataset(NamedTuple):
    domain: str
    variates: int
    frequencies: str  # a star marks a frequency that also has medium and long tasks
    folder: str = ""  # its name in the official download, where that differs


DATASETS = {
    "bitbrains_fast_storage": GiftDataset("Web/CloudOps", 2, "5T* H"),
    "bitbrains_rnd": GiftDataset("Web/CloudOps", 2, "5T* H"),
    "bizitobs_application": GiftDataset("Web/CloudOps", 2, "10S*"),
    "bizitobs_l2c": GiftDataset("Web/CloudOps", 7, "5T* H*"),
    "bizitobs_service": GiftDataset("Web/CloudOps", 2, "10S*"),
    "car_parts": GiftDataset("Sales", 1, "M", "car_parts_with_missing"),
    "covid_deaths": GiftDataset("Healthcare", 1, "D"),
    "electricity": GiftDataset("Energy", 1, "15T* H* D W"),
    "ett1": GiftDataset("Energy", 7, "15T* H* D W"),
    "ett2": GiftDataset("Energy", 7, "15T* H* D W"),
    "hierarchical_sales": GiftDataset("Sales", 1, "D W"),
    "hospital": GiftDataset("Healthcare", 1, "M"),
    "jena_weather": GiftDataset("Nature", 21, "10T* H* D"),
    "kdd_cup_2018": GiftDataset("Nature", 1, "H* D", "kdd_cup_2018_with_missing"),
    "loop_seattle": GiftDataset("Transport", 1, "5T* H* D", "LOOP_SEATTLE"),
    "m4_daily": GiftDataset("Econ/Fin", 1, "D"),
    "m4_hourly": GiftDataset("Econ/Fin", 1, "H"),
    "m4_monthly": GiftDataset("Econ/Fin", 1, "M"),
    "m4_quarterly": GiftDataset("Econ/Fin", 1, "Q"),
    "m4_weekly": GiftDataset("Econ/Fin", 1, "W"),
    "m4_yearly": GiftDataset("Econ/Fin", 1, "A"),
    "m_dense": GiftDataset("Transport", 1, "H* D", "M_DENSE"),
    "restaurant": GiftDataset("Sales", 1, "D"),
    "saugeen": GiftDataset("Nature", 1, "D W M", "saugeenday"),
    "solar": GiftDataset("Energy", 1, "10T* H* D W"),
    "sz_taxi": GiftDataset("Transport", 1, "15T* H", "SZ_TAXI"),
    "temperature_rain": GiftDataset("Nature", 1, "D", "temperature_rain_with_missing"),
    "us_births": GiftDataset("Healthcare", 1, "D W M"),
}


def all_shards(files: list[str]) -> list[str]:
    """Shards are named like data-00000-of-00003.arrow; without one, a task would silently be another task."""
    shard = re.search(r"-of-(\d+)\.\w+\Z", files[-1]) if files else None
    if shard and len(files) != int(shard[1]):
        folder = files[0].rpartition("/")[0]
        raise UserError(f"{folder} holds {len(files)} of its {int(shard[1])} files: download it again")
    return files


def find_files(root: str, name: str, frequency: str) -> tuple[str, ...]:
    """A dataset's files under `root`, as `save_to_disk` Arrow or as Parquet; none if it is absent."""
    filesystem, path = locate(root)
    dataset = DATASETS[name]
    names = [name, dataset.folder] if dataset.folder else [name]
    folders = [f"{path}/{folder}/{frequency}" for folder in names]
    if len(dataset.frequencies.split()) == 1:
        folders += [f"{path}/{folder}" for folder in names]
    for folder in filter(filesystem.isdir, folders):
        files = sorted(filesystem.ls(folder, detail=False))
        arrow = [f for f in files if f.endswith(".arrow") and f.rpartition("/")[2].startswith("data-")]
        if found := all_shards(arrow) or [f for f in files if f.endswith(".parquet")]:
            return tuple(map(filesystem.unstrip_protocol, found))
    return ()


def read_csv(path: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(BytesIO(read_file(path)), compression=infer_compression(path), **options)


def read_targets(files: Sequence[str]) -> Iterator[np.ndarray]:
    """Every variate of every row, as stored."""
    for path in files:
        try:
            file = pa.BufferReader(read_file(path))
            table = pa.ipc.open_stream(file).read_all() if path.endswith(".arrow") else pq.read_table(file)
            target = table["target"]
        except (pa.ArrowException, OSError, KeyError) as error:
            raise UserError(f"cannot read the benchmark file {path}: {error}") from error
        for rows in target.chunks:
            if pa.types.is_nested(rows.type.value_type):
                rows = rows.flatten()
            values = rows.flatten().to_numpy(zero_copy_only=False)
            if len(rows):
                yield from np.split(values, np.cumsum(rows.value_lengths().to_numpy())[:-1])
