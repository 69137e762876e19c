"""For each kind of `kairos evaluate`: its models and tasks, its report, and what else it writes."""

import argparse
import json
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from corpus.errors import UserError
from corpus.readers import ReadOptions, dataset_name, plan_source
from kairos.forecasting.outputs import Outputs
from pipelines.commands.read_options import read_options
from pipelines.evaluation import backtest, backtest_files, fev, gift_eval, reports, tslib
from pipelines.evaluation.benchmark import AnyTask, read_published
from pipelines.evaluation.runner import Task
from pipelines.evaluation.scoring import Result
from pipelines.forecasting.models import (
    BASELINE,
    ForecastSettings,
    Model,
)
from pipelines.outputs import create, csv_bytes, some
from pipelines.terminal import say

BACKTEST_PANELS = 6


class Plan(NamedTuple):
    models: list[Model]
    tasks: Sequence[Task]
    report: Callable[[list[Any]], reports.Report]
    write_more: Callable[[list[Any], dict[str, str]], None] | None = None  # given results and output paths
    metrics: dict[str, str] | None = None  # of a benchmark, to compare by: each one's name in a result
    published: pd.DataFrame | None = None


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
    outputs = Outputs.checked(args.quantiles, total=args.total)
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
        backtest.BacktestTask(piece, args.horizon, windows, args.season, args.holidays, suffix, outputs)
        for piece in source.pieces
    ]
    return Plan(
        models,
        tasks,
        partial(reports.backtest_report, models, names, tasks[0], source.notes),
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
            steps = backtest.step_table(results, names, args.horizon).reset_index()
            file.write(csv_bytes(steps.assign(step="total") if args.total else steps))
    if path := paths.get("save_forecasts"):
        with create(path, args.overwrite) as file:
            backtest_files.save_forecasts(results, names, tasks[0].keep_forecasts == "csv", file)
        say(f"wrote {path}")
    if path := paths.get("plot"):
        from pipelines.forecasting.pictures import draw_backtest

        rows, _ = backtest.merge(results, tasks[0])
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
