"""`kairos evaluate`: score a model on GIFT-Eval, fev-bench or TSLib, or by backtest on the user's file."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, cast

import pandas as pd

from corpus.errors import UserError
from pipelines import cluster
from pipelines.commands.evaluate_plans import PLANS, Plan, by_task
from pipelines.commands.future_options import HOLIDAYS_HELP
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.evaluation import reports
from pipelines.evaluation.benchmark import BenchmarkTask, published_by_model
from pipelines.evaluation.runner import SavedResults, run_tasks
from pipelines.forecasting.models import (
    ForecastSettings,
    Model,
    add_model_arguments,
    add_output_arguments,
    forecast_settings,
)
from pipelines.options import positive
from pipelines.outputs import check_output, create, csv_bytes, some
from pipelines.terminal import say

APPLIES_TO = {
    "tasks": ("gift_eval", "fev", "tslib"),
    "published": ("gift_eval", "fev"),
    "stride": ("tslib",),
    **dict.fromkeys(("horizon", "windows", "season", "holidays", "quantiles", "total"), ("backtest",)),
    **dict.fromkeys(("save_forecasts", "save_history", "plot"), ("backtest",)),
}
OUTPUTS = {
    "out": (".csv",),
    "save_forecasts": (".csv", ".parquet"),
    "save_history": (".parquet",),
    "plot": (".png",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    data = parser.add_argument_group("what to score it on").add_mutually_exclusive_group(required=True)
    data.add_argument("--gift-eval", metavar="DIR", help="a GIFT-Eval download, whole or in part")
    data.add_argument("--fev", metavar="DIR", help="fev-bench's datasets, with its tasks.yaml beside them")
    data.add_argument("--tslib", metavar="DIR", nargs="+", help="folders with TSLib's or GIFT-Eval's files")
    data.add_argument("--backtest", metavar="FILE", help="your own series: a file, folder, glob or URL")
    parser.add_argument("--out", metavar="FILE.csv", help="detailed scores; with it, a stopped run resumes")
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    parser.add_argument("--name", help="the model's name in the results (default: its folder's)")
    parser.add_argument(
        "--compare",
        metavar="MODEL",
        nargs="+",
        action="extend",
        help="other models, on the same windows; on a benchmark, also names in --published",
    )
    parser.add_argument("--workers", type=positive, help="run this many tasks at a time on Ray")
    add = parser.add_argument_group("benchmarks").add_argument
    add("--tasks", metavar="PATTERN", nargs="+", help="only tasks that match, such as 'ett1/*/short'")
    add("--published", metavar="FILE.csv", help="other models' scores, to show beside this one's")
    add("--stride", type=positive, help="TSLib: points between forecast origins (default: 1)")
    add = (backtest := parser.add_argument_group("backtest")).add_argument
    add("--horizon", type=positive, help="points to forecast at a time")
    add("--windows", type=positive, help="forecasts per series, end to end at its end (default: 3)")
    add_output_arguments(backtest)
    add("--season", type=positive, help="the baseline's period in points (default: by frequency)")
    add("--holidays", metavar="COUNTRY", help=HOLIDAYS_HELP)
    add(
        "--plot",
        metavar="FILE.png",
        help="forecasts over what happened, from the best series to the worst",
    )
    add("--save-forecasts", metavar="FILE.csv", help="write every forecast and actual value, or as .parquet")
    add("--save-history", metavar="FILE.parquet", help="write the points before the windows, to fine-tune on")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    kind = next(name for name in PLANS if getattr(args, name) is not None)
    check_options(args, kind)
    on_ray = args.workers is not None or not cluster.is_private()
    settings = forecast_settings(args).model_copy(update={"device": "cpu" if on_ray else args.device})
    plan = PLANS[kind](args, Model(args.model, settings))  # on Ray, only the tasks need the GPU
    rivals = find_rivals(args.compare or (), plan, settings) if plan.metrics else {}
    with cluster.connect() if on_ray else nullcontext():
        paths = {
            option: cluster.shared_output(path) if on_ray else path for option, path in outputs(args).items()
        }
        out = paths.get("out")

        def saved_for(models: list[Model]) -> SavedResults | None:
            return SavedResults(f"{out}.details/tasks", models) if out else None

        def score(models: list[Model]) -> list[Any]:
            return run_tasks(plan.tasks, models, saved_for(models), on_ray, args.workers, args.device)

        saved = saved_for(plan.models)
        # A finished evaluation can be run again, to see its summary; it then finds its own outputs.
        if not saved or not all(map(saved.get, plan.tasks)):
            for option in paths.keys() - {"save_history"}:  # which is the same for every model
                check_output(paths[option], OUTPUTS[option], args.overwrite)
        results = score(plan.models)
        others = {name: score([one]) if isinstance(one, Model) else one for name, one in rivals.items()}
    report = plan.report(results)
    if others:
        report.sections.extend(comparison(plan, args.name or plan.models[0].name, results, others))
    if out:
        write_report(report, out, args.overwrite)
    if plan.write_more:
        plan.write_more(results, paths)
    print(report.text, end="")


def find_rivals(
    sources: Sequence[str], plan: Plan, settings: ForecastSettings
) -> dict[str, Model | pd.DataFrame]:
    """For each of --compare, its published scores [task, metric] or else the model."""
    rivals: dict[str, Model | pd.DataFrame] = {}
    published = published_by_model(plan.published, [task.name for task in plan.tasks])
    for source in sources:
        if (scores := published.get(source)) is None:
            rivals[source] = Model(source, settings)
            continue
        if lacking := scores.index[scores.isna().any(axis=1)].tolist():
            raise UserError(
                f"{source} has no published score on {some(lacking)}: leave those out with --tasks"
            )
        rivals[source] = scores
    return rivals


def comparison(plan: Plan, name: str, results: list[Any], others: dict[str, Any]) -> list[str]:
    """`others` are results like the model's, or published scores."""
    from pipelines.evaluation import significance  # scipy.stats takes half a second to import

    def scores(found: Any) -> pd.DataFrame:
        assert plan.metrics
        return (
            significance.scores_of(by_task(tasks, found), plan.metrics) if isinstance(found, list) else found
        )

    tasks = cast(list[BenchmarkTask], plan.tasks)
    rivals = {rival: scores(found) for rival, found in others.items()}
    ratios = significance.ratios_by_source(tasks, scores(results), rivals)
    return reports.comparison_sections(name, ratios, significance.paired_tests(ratios))


def outputs(args: argparse.Namespace) -> dict[str, str]:
    return {option: path for option in OUTPUTS if (path := getattr(args, option))}


def check_options(args: argparse.Namespace, kind: str) -> None:
    def flag(name: str) -> str:
        return "--" + name.replace("_", "-")

    for option, kinds in APPLIES_TO.items():
        if getattr(args, option) is not None and kind not in kinds:
            raise UserError(f"{flag(option)} goes with {' or '.join(map(flag, kinds))}, not {flag(kind)}")
    if kind != "backtest" and read_options(args):
        raise UserError(f"options for reading a file go with --backtest, not {flag(kind)}")
    if kind == "backtest" and args.horizon is None:
        raise UserError("--backtest needs --horizon, the number of points to forecast at a time")
    inputs, paths = (
        [args.backtest, args.published, args.gift_eval, args.fev, *(args.tslib or ())],
        outputs(args),
    )
    for option, path in paths.items():
        others = [other for name, other in paths.items() if name != option]
        if path in others:
            raise UserError(f"{path} is named for two outputs: give each its own file")
        check_output(path, OUTPUTS[option], overwrite=True, source=inputs)


def write_report(report: reports.Report, out: str, overwrite: bool) -> None:
    with create(out, overwrite) as file:
        file.write(csv_bytes(report.table))
    with create(f"{out}.details/summary.txt", overwrite=True) as file:
        file.write(report.text.encode())
    say(f"wrote {out}")
