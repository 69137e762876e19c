"""Print the corpus recipe behind docs/figures.md, from the table that describes the public datasets.

python -m benchmarks.corpus.recipe DATA [--pretrained] > corpus.toml
"""

import argparse
import csv
import json
from pathlib import Path

SYNTHETIC = "[synthetic]\nseries = 50_000"
PRETRAINED = Path(__file__).parents[2] / "recipes/pretrained-corpus.toml"
HALF = "[mixture]\nsynthetic_share = 0.5"  # either kind alone trains about as good a model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has train/, train.csv and the benchmarks")
    parser.add_argument("--pretrained", action="store_true", help="with that model's generated series")
    args = parser.parse_args()
    data = args.data.resolve()
    print(f"exclude = {json.dumps([str(data / name) for name in ('gift_eval', 'fev', 'tslib')])}")
    print(PRETRAINED.read_text() + HALF if args.pretrained else SYNTHETIC)
    with (data / "train.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            fields = {"source": str(data / "train" / row["dataset"]), "domain": row["domain"]}
            if not row["licence"].startswith("not stated"):
                fields["licence"] = row["licence"]
            for option in ("value_columns", "ignore_columns"):
                if row["layout"] in ("wide", "long") and row[option] not in ("", "*"):
                    fields[f"options.{option}"] = row[option].split("|")
            print(
                "[[datasets]]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items()), sep="\n"
            )


if __name__ == "__main__":
    main()
