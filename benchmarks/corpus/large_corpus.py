"""A corpus with the catalog and manifest of a very large one, made in seconds.

    python -m benchmarks.corpus.large_corpus OUT      # 50M series, 36,000 parts, 300B points; 1.6 GB on disk

It opens, audits and trains like any other, but its scores are random numbers and every part is a link to
the same values. Each dataset's catalog file is encoded once, and copied with the part's id replaced.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.files.folder import Folder
from corpus.sampling.mixture import MixtureSettings
from corpus.store.catalog import SCHEMA, catalog_name, complete, kept_counts
from corpus.store.manifest import Benchmark, Dataset, Manifest, Part, checksum, write_manifest
from corpus.store.shards import write_part
from corpus.tiers import TierSettings, assign_tiers

BLANK = "#" * 16  # stands for the part's id
DOMAINS = ("energy", "transport", "nature", "web", "sales", "finance", "health")
FREQUENCIES = ("min", "5min", "15min", "h", "D", "W", "MS")
STATUSES = {"kept": 0.96, "duplicate": 0.025, "constant": 0.014, "leak": 0.001}


def generate(
    out: Path, series: int = 50_000_000, parts: int = 36_000, points: int = 300 * 10**9, datasets: int = 200
) -> Manifest:
    """Series and points are rounded up to a multiple of the parts."""
    (out / "catalog").mkdir(parents=True)
    folder, random = Folder(out), np.random.default_rng(0)
    rows, cells = -(-series // parts), -(-points // parts)
    values = np.sin(np.arange(cells) * (2 * np.pi / 24)) + random.normal(0, 0.3, cells)
    stored = write_part(folder, "values", "", values.astype(np.float32), rows)

    # Sizes fall as 1 / rank, as in the public collections. The second largest is synthetic.
    weights = 1 / np.arange(1, datasets + 1)
    sizes = 1 + random.multinomial(parts - datasets, weights / weights.sum())
    records, listed = [], list[Part]()
    for number, size in enumerate(sizes):
        real = {"name": f"dataset_{number:04}", "domain": DOMAINS[number % len(DOMAINS)], "licence": "CC0"}
        fields = {"name": "synthetic", "origin": "synthetic"} if number == 1 else real
        records.append(Dataset.model_validate(fields | {"source": "generated"}))
        table = _rows(records[-1], rows, cells, random)
        template, shared = _encode(table), dict(stored) | kept_counts(table) | {"dataset": records[-1].name}
        for _ in range(size):
            part_id = checksum(b"%d" % len(listed))
            data = template.replace(BLANK.encode(), part_id.encode())
            listed.append(Part.model_validate(shared | {"id": part_id, "catalog_checksum": checksum(data)}))
            (out / catalog_name(listed[-1])).write_bytes(data)
            (out / "parts" / part_id).symlink_to(stored.id)
    manifest = Manifest(
        leak_status="checked",
        checked_against=(Benchmark(name="benchmark", source="generated", series=1, points=300, checksum=""),),
        tiers=TierSettings().model_dump(mode="json"),
        mixture=MixtureSettings.model_validate({}).model_dump(mode="json"),
        datasets=tuple(sorted(records, key=lambda dataset: dataset.name)),
        parts=tuple(sorted(listed, key=lambda part: part.dataset)),
    )
    return write_manifest(folder, manifest)


def _rows(dataset: Dataset, count: int, cells: int, random: np.random.Generator) -> pa.Table:
    sizes, real = random.lognormal(0, 1, count), dataset.origin == "real"
    length = 8 + random.multinomial(cells - 8 * count, sizes / sizes.sum())
    status = random.choice(list(STATUSES), count, p=list(STATUSES.values()) if real else [1, 0, 0, 0])
    score = np.where(status == "constant", np.nan, random.beta(random.uniform(1, 4), 3, count))
    tier, leak = assign_tiers(score), status == "leak"
    stretch = [random.normal(size=300).cumsum().round() if leaked else None for leaked in leak]
    names = [f"{BLANK}-{row}" for row in range(count)]
    columns = {
        "series_id": names,
        "dataset": [dataset.name] * count,
        "item_id": names,
        "origin": [dataset.origin] * count,
        "freq": [random.choice(FREQUENCIES) if real else None] * count,
        "length": length,
        "missing": random.binomial(length, 0.02 * real),
        "entropy": pa.array(1 - score, from_pandas=True),
        "predictability": pa.array(score, from_pandas=True),
        "tier": pa.array(tier, mask=tier == 0),
        "status": status,
        "matched": pa.array(np.where(leak, "benchmark/0", "dataset/0"), mask=~leak & (status != "duplicate")),
        "part": [BLANK] * count,
        "offset": length.cumsum() - length,
        "family": [None if real else "composite"] * count,
        "sentinel_count": np.zeros(count, np.int64),
        "leak_transform": pa.array(["exact"] * count, mask=~leak),
        "leak_values": stretch,
        "leak_benchmark_values": stretch,
    }
    return complete(pa.table(columns))


def _encode(rows: pa.Table) -> bytes:
    """As a build does, but the columns that hold the part's id stay uncompressed, so it can be replaced."""
    ids, sink = ("series_id", "item_id"), pa.BufferOutputStream()
    paths = [f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name for field in SCHEMA]
    pq.write_table(
        rows,
        sink,
        compression={path: "none" if path in (*ids, "part") else "zstd" for path in paths},
        column_encoding=dict.fromkeys(ids, "DELTA_BYTE_ARRAY"),
        use_dictionary=["dataset", "origin", "freq", "status", "part", "family", "tier", "length", "missing"],
        store_schema=False,
    )
    return sink.getvalue().to_pybytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--series", type=int, default=50_000_000)
    parser.add_argument("--parts", type=int, default=36_000)
    parser.add_argument("--points", type=int, default=300 * 10**9)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} already exists")
    manifest = generate(args.out, args.series, args.parts, args.points, min(200, args.parts))
    series, points = (sum(getattr(part, size) for part in manifest.parts) for size in ("series", "points"))
    print(f"{args.out}: {series:,} series, {len(manifest.parts):,} parts, {points:,} points")


if __name__ == "__main__":
    main()
