"""`kairos evaluate`: score a model on GIFT-Eval, fev-bench or TSLib, or by backtest on the user's file."""

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple, cast

import pandas as pd

from corpus.errors import UserError
from corpus.readers import ReadOptions, dataset_name, plan_source
from pipelines import cluster
from pipelines.commands.future_options import HOLIDAYS_HELP
from pipelines.commands.options import positive
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.commands.terminal import say
from pipelines.evaluation import backtest, backtest_files, fev, gift_eval, reports, tslib
from pipelines.evaluation.benchmark import AnyTask, BenchmarkTask, published_by_model, read_published
from pipelines.evaluation.runner import SavedResults, Task, run_tasks
from pipelines.evaluation.scoring import Result
from pipelines.forecasting.models import (
    BASELINE,
    ForecastSettings,
    Model,
    add_model_arguments,
    forecast_settings,
)
from pipelines.outputs import check_output, create, csv_bytes, some

APPLIES_TO = {
    "tasks": ("gift_eval", "fev", "tslib"),
    "published": ("gift_eval", "fev"),
    "stride": ("tslib",),
    **dict.fromkeys(("horizon", "windows", "season", "holidays"), ("backtest",)),
    **dict.fromkeys(("save_forecasts", "save_history", "plot"), ("backtest",)),
}
OUTPUTS = {
    "out": (".csv",),
    "save_forecasts": (".csv", ".parquet"),
    "save_history": (".parquet",),
    "plot": (".png",),
}
BACKTEST_PANELS = 6


class Plan(NamedTuple):
    models: list[Model]
    tasks: Sequence[Task]
    report: Callable[[list[Any]], reports.Report]
    write_more: Callable[[list[Any], dict[str, str]], None] | None = None  # given results and output paths
    metrics: dict[str, str] | None = None  # of a benchmark, to compare by: each one's name in a result
    published: pd.DataFrame | None = None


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
    add = parser.add_argument_group("backtest").add_argument
    add("--horizon", type=positive, help="points to forecast at a time")
    add("--windows", type=positive, help="forecasts per series, end to end at its end (default: 3)")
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


def choose(tasks: list[AnyTask], patterns: list[str] | None) -> list[AnyTask]:
    for pattern in patterns or ():
        if not any(fnmatchcase(task.name, pattern) for task in tasks):
            raise UserError(f"no task matches {pattern!r}: they have names like {tasks[0].name}")
    return [task for task in tasks if any(fnmatchcase(task.name, pattern) for pattern in patterns or ["*"])]


def by_task(tasks: list[AnyTask], results: list[Any]) -> dict[AnyTask, Result]:
    return {task: Result(*result) for task, result in zip(tasks, results, strict=True)}


def plan_gift_eval(args: argparse.Namespace, model: Model) -> Plan:
    tasks, name = choose(gift_eval.find_tasks(args.gift_eval), args.tasks), args.name or model.name
    columns = gift_eval.COLUMNS | {"dataset": "task"}
    published = read_published(args.published, gift_eval.GIFT_METRICS, columns) if args.published else None

    def write_config(_: list[Any], paths: dict[str, str]) -> None:
        if out := paths.get("out"):
            with create(f"{out}.details/config.json", overwrite=True) as file:
                file.write(json.dumps(gift_eval.submission_config(model, name, tasks), indent=4).encode())

    return Plan(
        [model],
        tasks,
        lambda done: reports.gift_eval_report(model, name, by_task(tasks, done), published),
        write_config,
        {metric: metric for metric in gift_eval.GIFT_METRICS},
        published,
    )


def plan_fev(args: argparse.Namespace, model: Model) -> Plan:
    found, absent = fev.find_tasks(args.fev)
    tasks, name = choose(found, args.tasks), args.name or model.name
    columns = {"task_name": "task", "model_name": "model"}
    published = read_published(args.published, fev.FEV_METRICS, columns) if args.published else None
    return Plan(
        [model],
        tasks,
        lambda done: reports.fev_report(model, name, by_task(tasks, done), absent, published),
        metrics={metric: metric for metric in fev.FEV_METRICS},
        published=published,
    )


def plan_tslib(args: argparse.Namespace, model: Model) -> Plan:
    tasks, name = choose(tslib.find_tasks(args.tslib, args.stride or 1), args.tasks), args.name or model.name
    return Plan(
        [model],
        tasks,
        lambda done: reports.tslib_report(model, name, by_task(tasks, done)),
        metrics={"MSE": "MSSE", "MAE": "MASE"},
    )


def plan_backtest(args: argparse.Namespace, model: Model) -> Plan:
    given = {
        one.source: one for one in [model, *(Model(other, model.settings) for other in args.compare or ())]
    }
    models = [*(one for one in given.values() if one.forecaster), Model(BASELINE, ForecastSettings())]
    names = [
        args.name if args.name and one.source == model.source != BASELINE else one.name for one in models
    ]
    names = [one.source if names.count(name) > 1 else name for name, one in zip(names, models, strict=True)]
    dataset = dataset_name(args.backtest)
    for name, one in zip(names, models, strict=True):
        if any(dataset in stage.get("datasets", ()) for stage in one.lineage):
            say(
                f"warning: {name} was trained on a dataset named {dataset!r}. If that was this file, it has "
                "seen the points it is scored on: fine-tune on the output of --save-history instead"
            )
    source = plan_source(args.backtest, ReadOptions(**read_options(args), future_rows=args.horizon))
    if source.failures:
        raise source.failures[0]
    windows = args.windows or backtest.WINDOWS
    suffix = args.save_forecasts and args.save_forecasts.lower().rpartition(".")[2]
    tasks = [
        backtest.BacktestTask(piece, args.horizon, windows, args.season, args.holidays, suffix)
        for piece in source.pieces
    ]
    return Plan(
        models,
        tasks,
        partial(reports.backtest_report, models, names, tasks[0]),
        partial(write_backtest_files, args, models, names, tasks),
    )


def write_backtest_files(
    args: argparse.Namespace,
    models: list[Model],
    names: list[str],
    tasks: list[backtest.BacktestTask],
    results: list[Any],
    paths: dict[str, str],
) -> None:
    if out := paths.get("out"):
        with create(f"{out}.details/steps.csv", overwrite=True) as file:
            file.write(csv_bytes(backtest.step_table(results, names, args.horizon).reset_index()))
    if path := paths.get("save_forecasts"):
        with create(path, args.overwrite) as file:
            backtest_files.save_forecasts(results, names, tasks[0].keep_forecasts == "csv", file)
        say(f"wrote {path}")
    if path := paths.get("plot"):
        from pipelines.forecasting.pictures import draw_backtest

        rows, _ = backtest.merge(results, args.horizon)
        with create(path, args.overwrite) as file:
            draw_backtest(file, backtest.best_to_worst(tasks, models, rows, BACKTEST_PANELS), names)
        say(f"wrote {path}")
    if path := paths.get("save_history"):
        points = args.horizon * tasks[0].windows
        with create(path, args.overwrite) as file:
            short = backtest_files.save_history(
                lambda: (group for task in tasks for group in task.groups([])), points, file
            )
        say(f"wrote {path}: each series without its last {points} points")
        if short:
            say(f"warning: it lacks {len(short):,} series that are no longer than that: {some(short)}")


PLANS = {"gift_eval": plan_gift_eval, "fev": plan_fev, "tslib": plan_tslib, "backtest": plan_backtest}
