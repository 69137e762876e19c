"""`kairos forecast`: quantiles for every series of a file, a row per series and future stamp.

Importing torch takes about as long as planning a large file. So a second process plans meanwhile, and the
modules that need torch are imported only once it has begun.
"""

from __future__ import annotations

import argparse
from contextlib import closing
from typing import TYPE_CHECKING

import pandas as pd

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.readers import ReadOptions
from pipelines.commands.future_options import add_future_arguments
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.forecasting.files import forecast_writer
from pipelines.forecasting.inputs import Inputs, plan_inputs
from pipelines.forecasting.models import Model, add_model_arguments, add_output_arguments, forecast_settings
from pipelines.forecasting.processes import processes
from pipelines.imports import importing
from pipelines.options import positive
from pipelines.outputs import check_output, create, csv_bytes, reading_lines, some, split_path
from pipelines.terminal import progress, say

if TYPE_CHECKING:
    from pipelines.forecasting.job import Job
    from pipelines.forecasting.tally import Tally

SKIPPED = ".skipped.csv"  # after the output's name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("file", metavar="FILE", help="a file, folder, glob or URL of series")
    add("--horizon", type=positive, required=True, help="points to forecast")
    add("--out", metavar="FILE.csv", required=True, help="the forecasts, as .csv or .parquet")
    add_output_arguments(parser)
    add("--mean", action="store_true", help="add a column of means, which can be summed")
    add("--plot", metavar="FILE.png", help="fan charts of the first few series")
    add("--series", metavar="ID", action="append", help="only this series (repeatable)")
    add("--season", type=positive, help="seasonal-naive's period (default: by frequency)")
    add_future_arguments(parser)
    add(
        "--skip-bad",
        action="store_true",
        help=f"go on without bad series, and list them in FILE.csv{SKIPPED}",
    )
    add("--workers", type=positive, help="run this many tasks at a time on Ray, and resume after a kill")
    add("--ray", action="store_true", help="the same, with a task for each of Ray's CPUs")
    add("--overwrite", action="store_true", help="replace existing outputs")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_outputs(args)
    on_ray = args.workers is not None or args.ray
    job, model, inputs = prepare(args, on_ray)

    from pipelines.forecasting.on_cores import forecast_on_cores
    from pipelines.forecasting.on_ray import forecast_on_ray, remove_parts
    from pipelines.forecasting.tally import FIRST, Tally

    if on_ray:
        parts = forecast_on_ray(job, model, inputs.sources, args.future, args.out, args.workers, args.device)
    else:
        parts = forecast_on_cores(job, model, inputs.sources)
    tally = Tally(reading=inputs.notes, skipped=inputs.skipped)
    job.check(tally)
    with create(args.out, args.overwrite) as file:
        with closing(parts), forecast_writer(file, job.csv, job.outputs.columns) as write:
            for rows, later in parts:
                tally.merge(later)
                job.check(tally)  # of a part that an earlier run made
                if rows:
                    write(rows)
        report(args, model, tally)
    record_skipped(args, tally)
    remove_parts(args.out)
    total = "the total of " * job.outputs.total
    say(f"wrote {args.out}: {tally.written:,} series, {total}{args.horizon:,} points each")
    if args.plot:
        from pipelines.forecasting.first_series import draw_first

        with create(args.plot, args.overwrite) as file:
            draw_first(file, job, model, inputs.sources, tally.first_written)
        others = f": the first {FIRST} series; choose others with --series"
        say(f"wrote {args.plot}" + others * (tally.written > FIRST))


def check_outputs(args: argparse.Namespace) -> None:
    read = [args.file, args.future]
    check_output(args.out, (".csv", ".parquet"), args.overwrite, read)
    if args.plot:
        check_output(args.plot, (".png",), args.overwrite, read)
    if args.skip_bad:
        check_output(args.out + SKIPPED, (".csv",), args.overwrite, read)


def prepare(args: argparse.Namespace, on_ray: bool) -> tuple[Job, Model, Inputs]:
    options = ReadOptions(**read_options(args), future_rows=args.horizon)
    with processes(1) as submit, progress("planning", None):
        planned = submit(plan_inputs, args.file, args.future, options)
        with importing():
            from kairos.forecasting.outputs import MAX_HORIZON, Outputs
            from pipelines.forecasting.job import Job

        if args.horizon > MAX_HORIZON:
            raise UserError(f"the horizon can be at most {MAX_HORIZON:,}, not {args.horizon:,}")
        outputs = Outputs.checked(args.quantiles, args.mean, args.total)
        device = "cpu" if on_ray else args.device  # on Ray, only the tasks need the GPU
        model = Model(args.model, forecast_settings(args).model_copy(update={"device": device}))
        if args.season and model.forecaster:
            raise UserError("--season goes with seasonal-naive: a trained model finds seasons by itself")
        if args.future or args.holidays or options.past_columns or options.known_columns:
            model.require_covariates()
        inputs: Inputs = planned.result()
    csv, series = args.out.lower().endswith(".csv"), tuple(args.series or ())
    job = Job(args.horizon, outputs, csv, args.season, args.holidays, series, args.skip_bad, inputs.future)
    return job, model, inputs


def report(args: argparse.Namespace, model: Model, tally: Tally) -> None:
    """Say what became of the series. An error here still keeps the output from appearing."""
    for line in reading_lines(tally.reading):
        say(line)
    if absent := sorted(set(args.series or ()) - tally.named - dict(tally.skipped).keys()):
        raise UserError(
            f"{args.file} has no series {some(absent)}: its ids are like {some(tally.first_read[:3])}"
        )
    if not tally.written and tally.skipped:
        raise UserError("nothing to forecast: every series is bad, as is {!r}: {}".format(*tally.skipped[0]))
    if not tally.written:
        raise UserError(f"nothing to forecast: no observed value in {some(tally.empty) or args.file}")
    for line in tally.notes.lines():
        say(f"note: {line}")
    if unused := [key for key in tally.future_ids if key not in tally.history_ids]:
        say(f"warning: no history, and so no forecast, for these ids of {args.future}: {some(unused)}")
    recent = f" in their last {model.forecaster.model.config.context} points" if model.forecaster else ""
    if tally.empty:
        say(
            f"warning: skipped {len(tally.empty):,} series with no observed value{recent}: "
            + some(tally.empty, 20)
        )
    if tally.skipped:
        ids = [item_id for item_id, _ in tally.skipped]
        say(f"warning: skipped {len(ids):,} bad series or files: {some(ids)}; see {args.out}{SKIPPED}")


def record_skipped(args: argparse.Namespace, tally: Tally) -> None:
    """The list goes with the output, so that of an output that was replaced does not stay."""
    path = args.out + SKIPPED
    if args.skip_bad:
        rows = tally.skipped + [
            (item_id, "no observed value that the model reads") for item_id in tally.empty
        ]
        with create(path, args.overwrite) as file:
            file.write(csv_bytes(pd.DataFrame(rows, columns=["item_id", "reason"])))
    elif args.overwrite and Folder(path).kind() == "file":
        folder, name = split_path(path)
        folder.remove(name)
