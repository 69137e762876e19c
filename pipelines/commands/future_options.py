"""`--future` and `--holidays`, shared by the commands that forecast from the end of a user's file."""

import argparse

from corpus.readers import PIECE_POINTS, ReadOptions, plan_source
from corpus.readers.future import Future
from corpus.readers.pieces import SourcePlan
from pipelines.commands.read_options import read_options
from pipelines.forecasting.models import Model

HOLIDAYS_HELP = "add this calendar as a covariate: US, DE-BY, ..."


def add_future_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--future", metavar="FILE", help="ids, stamps and known covariates over the horizon")
    parser.add_argument("--holidays", metavar="COUNTRY", help=HOLIDAYS_HELP)


def plan_with_future(args: argparse.Namespace, model: Model) -> tuple[SourcePlan, Future | None]:
    """The pieces of `args.file`, in which the future's columns are known covariates."""
    options = ReadOptions(**read_options(args), future_rows=args.horizon)
    if args.future or args.holidays or options.past_columns or options.known_columns:
        model.require_covariates()
    future = Future.read(args.future, options) if args.future else None
    plan = plan_source(
        args.file, options.model_copy(update={"future_columns": future and future.known}), PIECE_POINTS
    )
    if plan.failures:
        raise plan.failures[0]
    return plan, future
