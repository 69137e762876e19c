"""Print the corpus recipe behind docs/figures.md, from the table that describes the public datasets.

python -m benchmarks.corpus_recipe DATA > corpus.toml      # DATA has train/, train.csv and the benchmarks
"""

import csv
import json
import sys
from pathlib import Path

SYNTHETIC = 50_000


def main() -> None:
    data = Path(sys.argv[1]).resolve()
    print(f"exclude = {json.dumps([str(data / name) for name in ('gift_eval', 'fev', 'tslib')])}")
    print(f"[synthetic]\nseries = {SYNTHETIC}")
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
