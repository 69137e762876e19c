"""Every command and Python entry point, on a small and a large input.

    python -m benchmarks.model.commands [--only forecast predict]  # starts a private Ray instance for `demo`

The small input is one daily series of two years, and the large one has 5,000 of them; corpora add 2,000
generated series. Each job runs in a new process and is timed by the clock, so use a quiet machine.
"Over imports" divides its seconds by those of a process that only imports torch, pandas and pyarrow.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import synth

DAYS, SIZES = 730, {"small": 1, "large": 5000}
FLOOR = "import torch, pandas, pyarrow"
# In order, as later ones read what earlier ones wrote. Training is cut short: its rate has its own benchmark.
COMMANDS = {
    "synth": "synth --series {series} --out generated --no-ray",
    "build": "build sales.csv --synthetic 2000 --out corpus --no-ray",
    "verify": "verify corpus",
    "audit": "audit corpus --html report.html",
    "export": "export corpus --out export --no-ray",
    "pretrain": "pretrain corpus --out run --steps 7 --no-ray",
    "compare": "compare run run",
    "mix": "mix corpus --target sales.csv --model run --rounds 2 --batch-size 16 --out mix.toml --no-ray",
    "forecast": "forecast pretrained sales.csv --horizon 28 --out forecast.csv",
    "evaluate": "evaluate pretrained --backtest sales.csv --horizon 28",
    "explain": "explain pretrained sales.csv --out patches.png",
    "finetune": "finetune pretrained sales.csv --horizon 28 --steps 20 --out tuned",
    "demo": "demo --steps 7 --out demo",
}
NEEDS = {"build": "verify audit export pretrain compare mix Corpus WindowDataset", "pretrain": "compare mix"}
LOAD = "import numpy, pandas, kairos; model = kairos.Forecaster.load('pretrained'); "
PYTHON = {
    "generate": "import synth; synth.generate('calendar', {series}, 730, seed=0)",
    "read_series": "import corpus; list(corpus.read_series('sales.csv'))",
    "Corpus": "import corpus; c = corpus.Corpus.open('corpus'); c.series(min(c.parts) + '-0')",
    "WindowDataset": "from pipelines.dataset import WindowDataset as W\n"
    "list(W('corpus', 512, 48, 256, steps=8))",
    "predict": LOAD + "model.predict(numpy.load('sales.npy'), 28)",
    "predict_df": LOAD + "model.predict_df(pandas.read_parquet('sales.parquet'), 28)",
    "embed": LOAD + "model.embed(numpy.load('sales.npy'))",
}


def write_input(folder: Path, series: int) -> None:
    values = synth.generate("calendar", series, DAYS, seed=1, ranges={"periods": 1}).round(3)
    frame = pd.DataFrame(
        {
            "item_id": np.repeat([f"shop {number}" for number in range(series)], DAYS),
            "timestamp": np.tile(pd.date_range("2024-01-01", periods=DAYS), series),
            "target": values.ravel(),
        }
    )
    np.save(folder / "sales.npy", values)
    frame.to_csv(folder / "sales.csv", index=False)
    frame.to_parquet(folder / "sales.parquet")


def seconds(words: list[str], folder: Path) -> float:
    before = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"error: {shlex.join(words)} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - before


def main() -> None:
    jobs = {name: ["-m", "pipelines", *line.split()] for name, line in COMMANDS.items()}
    jobs |= {name: ["-c", code] for name, code in PYTHON.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    only = set(parser.parse_args().only)
    only |= {needed for needed, users in NEEDS.items() if only & set(users.split())}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {Path(scratch, size): series for size, series in SIZES.items()}
        for folder, series in folders.items():
            folder.mkdir()
            write_input(folder, series)
        floor = min(seconds(["-c", FLOOR], Path(scratch)) for _ in range(2))
        print(f"imports alone: {floor:.1f} s\n{'':14}{'small':>8}{'over imports':>14}{'large':>8}")
        for name in (name for name in jobs if name in only):
            inputs = list(folders.items())[: 1 if name == "demo" else None]  # which brings its own
            small, *large = (seconds([w.format(series=n) for w in jobs[name]], at) for at, n in inputs)
            print(f"{name:14}{small:8.1f}{small / floor:13.1f}x", *(f"{x:7.1f}" for x in large), flush=True)


if __name__ == "__main__":
    main()
