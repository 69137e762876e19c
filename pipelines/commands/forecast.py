"""`kairos forecast`: quantiles for every series of a file, a row per series and future stamp."""

import argparse
from collections.abc import Iterator

import numpy as np

from corpus.errors import UserError
from corpus.readers import Piece, read_piece
from corpus.series import Series
from kairos.forecasting.groups import Case, case_batches, forecast_cases, groups_of
from kairos.forecasting.outputs import DECILES_ONLY, MAX_HORIZON, Outputs
from pipelines.commands.future_options import add_future_arguments, plan_with_future
from pipelines.commands.read_options import add_read_arguments
from pipelines.evaluation.scoring import BATCH_POINTS
from pipelines.forecasting.files import forecast_writer
from pipelines.forecasting.models import Model, add_model_arguments, baseline_season, forecast_settings
from pipelines.options import positive
from pipelines.outputs import check_output, create, some
from pipelines.terminal import progress, say

BATCH_SERIES = 1024
PANELS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("file", metavar="FILE", help="a file, folder, glob or URL of series")
    parser.add_argument("--horizon", type=positive, required=True, help="points to forecast")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the forecasts, as .csv or .parquet")
    parser.add_argument(
        "--quantiles",
        metavar="Q",
        type=float,
        nargs="+",
        help="levels from 0.01 to 0.99 (default: 0.1 to 0.9)",
    )
    parser.add_argument("--mean", action="store_true", help="add a column of means, which can be summed")
    parser.add_argument("--total", action="store_true", help="a row per series, for its sum over the horizon")
    parser.add_argument("--plot", metavar="FILE.png", help=f"fan charts of the first {PANELS} series")
    parser.add_argument("--series", metavar="ID", action="append", help="only this series (repeatable)")
    parser.add_argument("--season", type=positive, help="seasonal-naive's period (default: by frequency)")
    add_future_arguments(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.horizon > MAX_HORIZON:
        raise UserError(f"the horizon can be at most {MAX_HORIZON:,}, not {args.horizon:,}")
    outputs = Outputs.checked(args.quantiles, args.mean, args.total)
    check_output(args.out, (".csv", ".parquet"), args.overwrite, source=[args.file, args.future])
    if args.plot:
        check_output(args.plot, (".png",), args.overwrite, source=[args.file, args.future])
    model = Model(args.model, forecast_settings(args))
    if args.season and model.forecaster:
        raise UserError("--season goes with seasonal-naive: a trained model finds seasons by itself")
    count, empty, drawn = 0, list[str](), list[Case]()
    with (
        create(args.out, args.overwrite) as file,
        forecast_writer(file, args.out.lower().endswith(".csv"), args.horizon, outputs.columns) as write,
    ):
        for cases in read_batches(args, model):
            empty += [case.target.item_id for case in cases if not model.sees(case.target.values)]
            if cases := [case for case in cases if model.sees(case.target.values)]:
                forecasts = forecast_batch(model, cases, args.horizon, args.season, outputs)
                write([case.target for case in cases], forecasts)
                drawn += cases[: PANELS - len(drawn)]
                count += len(cases)
        if not count:
            raise UserError(f"nothing to forecast: no observed value in {some(empty) or args.file}")
    if empty:
        recent = f" in their last {model.forecaster.model.config.context} points" if model.forecaster else ""
        say(f"warning: skipped {len(empty):,} series with no observed value{recent}: {some(empty, 20)}")
    say(f"wrote {args.out}: {count:,} series, {'the total of ' * args.total}{args.horizon:,} points each")
    if args.plot:
        from pipelines.forecasting.pictures import draw_forecasts

        fans = forecast_batch(model, drawn, args.horizon, args.season, DECILES_ONLY)
        with create(args.plot, args.overwrite) as file:
            draw_forecasts(file, [(case.target, fan) for case, fan in zip(drawn, fans, strict=True)])
        say(
            f"wrote {args.plot}"
            + f": the first {PANELS} series; choose others with --series" * (count > PANELS)
        )


def read_batches(args: argparse.Namespace, model: Model) -> Iterator[list[Case]]:
    """The wanted series, with one piece of the source in memory at a time. Moves the progress bar."""
    plan, future = plan_with_future(args, model)
    size = min(BATCH_SERIES, max(BATCH_POINTS // args.horizon, 1))
    absent, ids = set(args.series or ()), list[str]()

    def wanted(piece: Piece) -> Iterator[Series]:
        """Whole groups, since the targets that were not asked for still inform the others."""
        for members in groups_of(read_piece(piece, plan.notes, covariates=model.uses_covariates)):
            ids.extend(series.item_id for series in members[: len(ids) < 3])
            if not args.series or any(series.item_id in args.series for series in members):
                yield from members

    # The number of series is unknown until the end, so progress is by points.
    total, done, count = sum(piece.points for piece in plan.pieces) + 1, 0, 0
    with progress("forecasting, %", 100) as bar:
        for piece in plan.pieces:
            cases = forecast_cases(wanted(piece), args.horizon, model.uses_covariates, future, args.holidays)
            points = 0
            for batch in case_batches(
                (case for case in cases if not args.series or case.target.item_id in args.series), size
            ):
                yield batch
                absent -= {case.target.item_id for case in batch}
                points, count = points + sum(len(case.target.values) for case in batch), count + len(batch)
                bar.update(100 * (done + min(points, piece.points)) // total, f"{count:,} series")
            done += piece.points
    for note in plan.notes[:10]:
        say(f"read: {note}")
    if absent:
        raise UserError(f"{args.file} has no series {some(sorted(absent))}: its ids are like {some(ids)}")


def forecast_batch(
    model: Model, cases: list[Case], horizon: int, season: int | None, outputs: Outputs
) -> np.ndarray:
    seasons = np.array(
        [season or baseline_season(one.freq, len(one.values), one.calendar) for one, _ in cases]
    )
    forecasts = outputs.empty(len(cases), horizon)
    for each in set(seasons.tolist()):
        rows = np.flatnonzero(seasons == each)
        histories, covariates = (
            [cases[row].target.values for row in rows],
            [cases[row].covariates for row in rows],
        )
        forecasts[rows] = model.predict(histories, horizon, each, covariates, outputs)
    return forecasts
