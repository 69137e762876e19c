"""What an export costs beside a plain copy, and whether other libraries load it.

    python -m benchmarks.corpus.export speed CORPUS
    python benchmarks/corpus/export.py load DIR  # needs `datasets` or `gluonts`, and nothing of this project

The copy reads each part with TensorStore and writes all its series with pyarrow, in the same encoding.
"""

import argparse
import importlib.util
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq


def plain_copy(corpus: Path, out: Path, form: str) -> None:
    import tensorstore as ts

    out.mkdir()
    for catalog in sorted((corpus / "catalog").iterdir()):
        part = catalog.name.partition("-")[0]
        values = (
            ts.open({"driver": "zarr3", "kvstore": f"file://{corpus}/parts/{part}"}).result().read().result()
        )
        rows = pq.read_table(catalog, columns=["item_id", "start", "offset"])
        target = pa.ListArray.from_arrays(np.r_[rows["offset"].to_numpy(), len(values)], values)
        table = rows.append_column("target", target)
        if form == "parquet":
            options = {"use_dictionary": False, "use_byte_stream_split": ["target.list.element"]}
            pq.write_table(table, out / part, compression="zstd", write_statistics=False, **options)
        else:
            with pa.ipc.new_file(out / part, table.schema) as writer:
                writer.write_table(table)


def speed(corpus: Path, scratch: Path, repeats: int) -> None:
    from corpus import Corpus
    from corpus.export import plan_export, run_export

    out = scratch / "out"
    ways = {
        "export": lambda form: run_export(str(out), plan_export(Corpus.open(corpus), format=form)),
        "copy": lambda form: plain_copy(corpus, out, form),
    }
    for form in ("parquet", "arrow"):
        seconds, sizes = {name: [] for name in ways}, {}
        for name in [*ways] * repeats:
            started = time.process_time()
            ways[name](form)
            seconds[name].append(time.process_time() - started)
            sizes[name] = sum(path.stat().st_size for path in out.iterdir())
            shutil.rmtree(out)
        for name in ways:
            print(f"{form:8}{name:7}{min(seconds[name]):6.1f} CPU-s  {sizes[name] / 1e9:.2f} GB")
        print(f"{form:8}{min(seconds['export']) / min(seconds['copy']):.2f}x, best of {repeats}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def load(folder: Path, scratch: Path) -> None:
    """Each library that is installed must give the targets and covariates that pyarrow reads."""
    table = ds.dataset(folder, format=next(folder.glob("data-*")).suffix[1:]).to_table()
    expected = {row["series_id"]: row for row in table.to_pylist()}
    loaded = {}
    if importlib.util.find_spec("datasets"):
        from datasets import load_dataset

        loaded["datasets"] = load_dataset(str(folder), split="train", cache_dir=str(scratch))
        loaded["datasets, streaming"] = load_dataset(str(folder), split="train", streaming=True)
    if importlib.util.find_spec("gluonts"):
        from gluonts.dataset.common import FileDataset

        loaded["gluonts"] = FileDataset(folder, freq="h")
    for library, dataset in loaded.items():
        rows = list(dataset)
        assert sorted(row["series_id"] for row in rows) == sorted(expected)
        for row in rows:
            for name in {"target", "feat_dynamic_real", "past_feat_dynamic_real"} & row.keys():
                np.testing.assert_array_equal(
                    np.float32(row[name]), np.float32(expected[row["series_id"]][name])
                )
        print(f"{library}: {len(rows):,} rows agree")
    if not loaded:
        raise SystemExit("install datasets or gluonts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=("speed", "load"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if args.mode == "speed":
            speed(args.folder.resolve(), Path(temporary), args.repeats)
        else:
            load(args.folder, Path(temporary))
