"""`kairos demo`: the other commands in order, on bundled series. Run again, it continues."""

import argparse
import shlex
from pathlib import Path

from corpus import read_series
from corpus.sampling.default_run import BATCH_SIZE
from kairos import Forecaster
from pipelines import cluster, demo
from pipelines.cli import run_command
from pipelines.evaluation.scoring import Result, aggregate, score_last_points
from pipelines.options import add_device_argument, positive
from pipelines.terminal import say

DEMO_STEPS = 450


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=demo.FOLDER, help=f"default {demo.FOLDER}")
    parser.add_argument(
        "--steps", type=positive, default=DEMO_STEPS, help=f"of training (default {DEMO_STEPS})"
    )
    add_device_argument(parser)


def _command(name: str, *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    say(f"\n$ {shlex.join(['kairos', name, *words])}")
    if status := run_command(name, words):
        raise SystemExit(status)


def run(args: argparse.Namespace) -> None:
    out, held_out = args.out, args.out / "data" / "held_out"
    run_size = ("--steps", args.steps, "--batch-size", BATCH_SIZE)
    device = ("--device", args.device) * (args.device != "auto")
    with cluster.connect():
        _command("build", *demo.build_arguments(out))
        _command("audit", out / "corpus", "--html", out / "report.html", "--overwrite", *run_size)
        _command("pretrain", out / "corpus", "--out", out / "run", *run_size, *device)
    monthly, options = held_out / "monthly.parquet", ("--horizon", 18, "--overwrite", *device)
    _command("forecast", out / "run", monthly, *options, "--out", out / "forecast.csv")
    _command(
        "evaluate",
        out / "run",
        "--backtest",
        monthly,
        *options,
        "--windows",
        1,
        "--plot",
        out / "forecast.png",
    )

    forecaster, results = Forecaster.load(out / "run", args.device), list[Result]()
    print(f"\n{'Held-out series':18}{'MASE':>8}{'naive':>8}{'CRPS':>8}{'naive':>8}")
    for kind, (_, season, horizon) in demo.FREQUENCIES.items():
        series = [one.values for one in read_series(held_out / f"{kind}.parquet")]
        results.append(result := score_last_points(forecaster.predict, series, horizon, season))
        figures = "".join(f"{metrics[name]:8.3f}" for name in ("MASE", "CRPS") for metrics in result)
        print(f"{len(series):4} {kind:13}{figures}")
    overall = aggregate(results)
    print(
        f"Over seasonal naive's, so lower is better: MASE {overall['MASE']:.3f}, CRPS {overall['CRPS']:.3f}"
    )
    print(f"Look at {out / 'forecast.png'}, {out / 'report.html'} and {out / 'run' / 'curves.png'}")
