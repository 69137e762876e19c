"""`kairos forecast`: quantiles for every series of a file, a row per series and future stamp."""

import argparse
from collections.abc import Iterator

import numpy as np

from corpus.errors import UserError
from corpus.readers import ReadOptions, plan_source, read_piece
from corpus.series import Series
from kairos import QUANTILES
from kairos.forecasting.forecaster import MAX_HORIZON
from pipelines.commands.options import positive
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.commands.terminal import progress, say
from pipelines.evaluation.scoring import BATCH_POINTS, batches
from pipelines.forecasting.files import forecast_writer
from pipelines.forecasting.models import Model, add_model_arguments, baseline_season, forecast_settings
from pipelines.outputs import check_output, create, some

BATCH_SERIES = 1024
PIECE_POINTS = 8_000_000
PANELS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("file", metavar="FILE", help="a file, folder, glob or URL of series")
    parser.add_argument("--horizon", type=positive, required=True, help="points to forecast")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the forecasts, as .csv or .parquet")
    parser.add_argument("--plot", metavar="FILE.png", help=f"fan charts of the first {PANELS} series")
    parser.add_argument("--series", metavar="ID", action="append", help="only this series (repeatable)")
    parser.add_argument("--season", type=positive, help="seasonal-naive's period (default: by frequency)")
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.horizon > MAX_HORIZON:
        raise UserError(f"the horizon can be at most {MAX_HORIZON:,}, not {args.horizon:,}")
    check_output(args.out, (".csv", ".parquet"), args.overwrite, source=args.file)
    if args.plot:
        check_output(args.plot, (".png",), args.overwrite, source=args.file)
    model = Model(args.model, forecast_settings(args))
    if args.season and model.forecaster:
        raise UserError("--season goes with seasonal-naive: a trained model finds seasons by itself")
    count, empty, drawn = 0, list[str](), list[tuple[Series, np.ndarray]]()
    with (
        create(args.out, args.overwrite) as file,
        forecast_writer(file, args.out.lower().endswith(".csv")) as write,
    ):
        for batch in read_batches(args):
            empty += [series.item_id for series in batch if not model.sees(series.values)]
            if batch := [series for series in batch if model.sees(series.values)]:
                forecasts = forecast_batch(model, batch, args.horizon, args.season)
                write(batch, forecasts)
                drawn += list(zip(batch, forecasts, strict=True))[: PANELS - len(drawn)]
                count += len(batch)
        if not count:
            raise UserError(f"nothing to forecast: no observed value in {some(empty) or args.file}")
    if empty:
        recent = f" in their last {model.forecaster.model.config.context} points" if model.forecaster else ""
        say(f"warning: skipped {len(empty):,} series with no observed value{recent}: {some(empty, 20)}")
    say(f"wrote {args.out}: {count:,} series, {args.horizon:,} points each")
    if args.plot:
        from pipelines.forecasting.pictures import draw_forecasts

        with create(args.plot, args.overwrite) as file:
            draw_forecasts(file, drawn)
        say(
            f"wrote {args.plot}"
            + f": the first {PANELS} series; choose others with --series" * (count > PANELS)
        )


def read_batches(args: argparse.Namespace) -> Iterator[list[Series]]:
    """The wanted series, with one piece of the source in memory at a time. Moves the progress bar."""
    plan = plan_source(args.file, ReadOptions(**read_options(args)), PIECE_POINTS)
    if plan.failures:
        raise plan.failures[0]
    size = min(BATCH_SERIES, max(BATCH_POINTS // args.horizon, 1))
    wanted, absent, ids = set(args.series or ()), set(args.series or ()), list[str]()
    # The number of series is unknown until the end, so progress is by the pieces' sizes.
    shares = np.array([piece.points + 1 for piece in plan.pieces], float)
    percent, count = 0.0, 0
    with progress("forecasting, %", 100) as bar:
        for piece, share in zip(plan.pieces, 100 * shares / shares.sum(), strict=True):
            found = list(read_piece(piece, plan.notes))
            ids += [series.item_id for series in found[: 3 - len(ids)]]
            found = [series for series in found if not wanted or series.item_id in wanted]
            absent -= {series.item_id for series in found}
            for batch in batches(found, size):
                yield batch
                percent, count = percent + share * len(batch) / len(found), count + len(batch)
                bar.update(round(percent), f"{count:,} series")
            del found
    for note in plan.notes[:10]:
        say(f"read: {note}")
    if absent:
        raise UserError(f"{args.file} has no series {some(sorted(absent))}: its ids are like {some(ids)}")


def forecast_batch(model: Model, batch: list[Series], horizon: int, season: int | None) -> np.ndarray:
    seasons = np.array([season or baseline_season(series.freq) for series in batch])
    forecasts = np.empty((len(batch), len(QUANTILES), horizon))
    for each in set(seasons.tolist()):
        rows = np.flatnonzero(seasons == each)
        forecasts[rows] = model.predict([batch[row].values for row in rows], horizon, each)
    return forecasts
