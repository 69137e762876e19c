"""`kairos forecast` on a shop's daily sales, by the clock: beside another checkout, Chronos-2 and AutoETS.

    python -m benchmarks.model.nightly [--against OLD] [--chronos PYTHON] [--ets PYTHON] [--series 20000 ...]

The command is timed whole, from CSV to CSV, after a small run that fills its caches. Checkouts take turns,
and the median counts. Memory is the peak of all its processes together, with shared pages counted once.
Each peer runs in the environment of the given Python, on the first series only, and is timed without its
imports or files. CRPS is that of those first series, over the days that follow the history. Linux only.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv

from kairos import QUANTILES
from kairos.forecasting.metrics import Errors
from pipelines.forecasting.processes import usable_cores

HERE = Path(__file__).parents[2]
DAYS, HORIZON = 730, 28
AT_A_TIME = 1000  # series that are generated
SAMPLE_EVERY = 0.5  # seconds; reading the memory of three processes takes a few milliseconds


class Run(NamedTuple):
    seconds: float
    megabytes: float = np.nan


def sales(first: int, count: int, covariates: bool) -> dict[str, np.ndarray]:
    """Each column as [count, days]. A promotion adds half, and the price has an elasticity of -1.5."""
    promo, price, level, noise = np.random.default_rng(first).spawn(4)
    days = np.arange(DAYS + HORIZON)
    columns = {
        "promo": (promo.random((count, len(days))) < 0.1).astype(np.int8),
        "price": price.lognormal(np.log(10), 0.1, (count, len(days)))[:, days // 14].round(2),
    }
    seasons = (1 + 0.3 * np.sin(2 * np.pi * days / 7)) * (1 + 0.2 * np.sin(2 * np.pi * days / 365))
    effects = (1 + 0.5 * columns["promo"]) * (columns["price"] / 10) ** -1.5
    return {"y": noise.poisson(level.lognormal(3, 1, (count, 1)) * seasons * effects)} | (
        columns if covariates else {}
    )


def write_inputs(folder: Path, count: int, covariates: bool) -> list[Path]:
    """The history as a long table and, with covariates, their future."""
    folder.mkdir()
    spans = {folder / "history.csv": range(DAYS)}
    spans |= {folder / "future.csv": range(DAYS, DAYS + HORIZON)} if covariates else {}
    for path, days in spans.items():
        with ExitStack() as stack:
            writer, dates = None, np.datetime64("2023-01-01") + np.array(days)
            for first in range(0, count, AT_A_TIME):
                size = min(AT_A_TIME, count - first)
                ids = pa.array([f"s{number:07}" for number in range(first, first + size)])
                columns = {
                    "unique_id": ids.take(np.arange(size).repeat(len(days))),
                    "ds": np.tile(dates, size),
                }
                columns |= {
                    name: each[:, days].ravel() for name, each in sales(first, size, covariates).items()
                }
                table = pa.table(columns).drop_columns(["y"] if days.start else [])
                options = pyarrow.csv.WriteOptions(quoting_style="none")
                writer = writer or stack.enter_context(
                    pyarrow.csv.CSVWriter(path, table.schema, write_options=options)
                )
                writer.write_table(table)
    return list(spans)


def run_command(checkout: Path, model: str, inputs: list[Path], out: Path) -> Run:
    options = [
        model,
        inputs[0],
        f"--horizon={HORIZON}",
        f"--out={out}",
        *(f"--future={one}" for one in inputs[1:]),
    ]
    out.unlink(missing_ok=True)
    started, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, "-m", "pipelines", "forecast", *options],
        cwd=checkout,
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        while command.returncode is None:
            try:
                said = command.communicate(timeout=SAMPLE_EVERY)[1]
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    peak = max(
                        peak, sum(one.memory_full_info().pss for one in (command, *command.children()))
                    )
    if command.returncode:
        raise SystemExit(f"the forecast failed in {checkout}:\n{said}")
    return Run(time.perf_counter() - started, peak / 1e6)


def run_peer(python: str, peer: str, inputs: list[Path], out: Path) -> Run:
    script = Path(__file__).with_name("nightly_peers.py")
    printed = subprocess.check_output([python, "-P", script, peer, str(HORIZON), out, *inputs])
    return Run(float(printed.split()[-1]))


def crps(out: Path, count: int) -> float:
    forecasts = pd.read_csv(out, nrows=count * HORIZON)[list(map(str, QUANTILES))].to_numpy()
    errors = Errors()
    errors.add(
        forecasts.reshape(count, HORIZON, -1).swapaxes(1, 2),
        sales(0, count, False)["y"][:, DAYS:],
        np.ones(count),
    )
    return errors.metrics()["CRPS"]


def measure(args: argparse.Namespace, folder: Path, count: int, covariates: bool) -> pd.DataFrame:
    few = min(args.peer_series, count, AT_A_TIME)
    inputs, sample = (
        write_inputs(folder / name, n, covariates) for name, n in (("all", count), ("few", few))
    )
    checkouts = {"this checkout": HERE} | ({str(args.against): args.against} if args.against else {})
    out, runs, rows = folder / "out.csv", {name: list[Run]() for name in checkouts}, {}
    for checkout in checkouts.values():
        run_command(checkout, args.model, sample, out)
    for _ in range(args.repeats):
        for name, checkout in checkouts.items():
            runs[name].append(run_command(checkout, args.model, inputs, out))
            rows[name] = [count, *map(statistics.median, zip(*runs[name], strict=True)), crps(out, few)]
    for peer, python in {"Chronos-2": args.chronos, "AutoETS": args.ets}.items():
        if python:
            label = peer + ", which takes no covariates" * (covariates and peer == "AutoETS")
            rows[label] = [few, *run_peer(python, peer, sample, out), crps(out, few)]
    table = pd.DataFrame.from_dict(rows, "index", columns=["series", "seconds", "peak MB", "CRPS"])
    rates = table.series / table.seconds
    return table.assign(**{"series a second": rates, "our rate over it": rates.iloc[0] / rates})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model", default="pretrained", help="each checkout's own by default; else a full path"
    )
    parser.add_argument("--against", type=Path, metavar="OLD", help="another checkout")
    parser.add_argument("--chronos", metavar="PYTHON", help="of an environment with chronos-forecasting")
    parser.add_argument("--ets", metavar="PYTHON", help="of an environment with statsforecast")
    parser.add_argument("--series", type=int, nargs="+", default=[20_000])
    parser.add_argument("--peer-series", type=int, default=200)
    parser.add_argument("--covariates", type=int, nargs="+", choices=(2, 0), default=[2, 0])
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    digits = {"seconds": 1, "peak MB": 0, "CRPS": 4, "series a second": 1, "our rate over it": 2}
    for count in args.series:
        for covariates in args.covariates:
            with tempfile.TemporaryDirectory() as folder:
                table = measure(args, Path(folder), count, bool(covariates))
            print(f"{DAYS} days, horizon {HORIZON}, {covariates} known covariates, {usable_cores()} cores")
            print(table.round(digits).to_string(na_rep=""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
