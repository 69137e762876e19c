"""Public datasets against the counts of an independent reader."""

import csv
import json

import numpy as np
import pytest

from corpus.readers import read_series
from corpus.readers.time.frequency import split


def described(real_data):
    with open(real_data / "train.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def step(freq):
    count, unit = split(freq)
    return count, unit[0] if unit[0] in "MQY" else unit


def test_every_dataset_gives_its_counts_with_its_columns(real_data):
    rows = described(real_data)
    assert len(rows) == 56
    for row in rows:
        options = json.loads(row["read_options"] or "{}") | {"time_column": row["time_column"] or None}
        for name in ("id_column", "value_columns", "ignore_columns"):
            options |= {name: row[name].split("|")} if row[name] not in ("", "*") else {}
        found = list(read_series(real_data / "train" / row["dataset"], **options))
        present = sum(np.count_nonzero(~np.isnan(series.values)) for series in found)
        repeats = sum(series.repeated_stamps for series in found)
        gaps = sum(len(series.values) for series in found) - present
        # One stamp there is a minute off its grid: a repeat of a step for us, but not of a stamp.
        moved = row["dataset"] == "nab_aws"
        assert (
            row["dataset"],
            len({series.item_id for series in found}),
            present + repeats,
            repeats,
            gaps,
        ) == (
            row["dataset"],
            int(row["n_series"]),
            int(row["n_points"]),
            int(row["n_duplicate_stamps"]) + moved,
            int(row["n_missing"]) + int(row["n_absent_steps"]),
        )
        assert {step(series.freq) for series in found} == set(map(step, row["freq"].split("|")))


def test_every_table_reads_without_options(real_data):
    for row in (row for row in described(real_data) if row["layout"] in ("wide", "long")):
        notes = []
        found = list(read_series(real_data / "train" / row["dataset"], notes))
        assert len({series.item_id for series in found}) == len(found) >= int(row["n_series"])
        assert {step(series.freq) for series in found} == {step(row["freq"])}
        ids = f"; id {row['id_column'].replace('|', ' + ')}" if row["id_column"] else ""
        assert any(note.startswith(f"time {row['time_column']}{ids}; values") for note in notes), row[
            "dataset"
        ]


@pytest.mark.parametrize(
    ("folder", "example"),
    [
        ("gift_eval", "ett1/H/data.parquet:item_0/6"),
        ("leaky", "global_economy/data.parquet:GDP/ABW"),
        ("tslib", "ETTh2.csv.gz:OT"),
    ],
)
def test_benchmark_tree_gives_distinct_ids_that_name_the_file(real_data, read_pieces, folder, example):
    assert example in read_pieces(real_data / folder)[1]
