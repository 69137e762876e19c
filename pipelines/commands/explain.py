"""`kairos explain`: draw the patch sizes chosen for a series, and how much covariates move its forecast."""

import argparse
from collections import Counter
from itertools import zip_longest

from corpus.entropy import spectral_entropy
from corpus.errors import UserError
from corpus.packed import Packed
from corpus.readers import Piece, read_piece
from corpus.readers.future import Future
from corpus.series import Series
from kairos.forecasting.groups import covariate_members, forecast_cases, groups_of
from pipelines.commands.future_options import add_future_arguments, plan_with_future
from pipelines.commands.read_options import add_read_arguments
from pipelines.forecasting.effects import Effects, covariate_effects
from pipelines.forecasting.models import BASELINE, ForecastSettings, Model
from pipelines.forecasting.pictures import draw_explanation
from pipelines.options import positive
from pipelines.outputs import check_output, create, some
from pipelines.terminal import say

DEFAULT_HORIZON = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="pretrained, a run, a model folder or a Hub id")
    parser.add_argument("file", metavar="FILE", help="a file, folder, glob or URL of series")
    parser.add_argument("--out", metavar="FILE.png", required=True, help="the picture")
    parser.add_argument("--series", metavar="ID", help="the series to draw (default: the first)")
    parser.add_argument(
        "--horizon",
        type=positive,
        help=f"points to measure covariates over (default: the file's future rows, or {DEFAULT_HORIZON})",
    )
    add_future_arguments(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing picture")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.out, (".png",), args.overwrite, source=[args.file, args.future])
    if args.future and not args.horizon:
        raise UserError("--future needs --horizon, the number of points to forecast")
    model = Model(args.model, ForecastSettings())
    if model.forecaster is None:
        raise UserError(f"{BASELINE} has no patches to explain: give a trained model")
    plan, future = plan_with_future(args, model)
    series, members = find_series(args, model, plan.pieces)
    if not model.sees(series.values):
        raise UserError(f"{series.item_id!r} has no observed value in the model's context")
    effects = find_effects(args, model, series, members, future)
    segments = model.forecaster.patch_sizes(series.values)
    entropies = spectral_entropy(Packed.of([series.values[start:stop] for start, stop, _ in segments]))
    sizes = sorted({*model.forecaster.model.config.patch_sizes, *(size for *_, size in segments)})
    with create(args.out, args.overwrite) as file:
        draw_explanation(file, series, segments, entropies, sizes, effects)
    counts = sorted(Counter(size for *_, size in segments).items())
    chosen = ", ".join(f"{count} with patches of {size}" for size, count in counts)
    say(f"wrote {args.out}: segments of {series.item_id!r}, {chosen}")
    if effects:
        print(f"How far each covariate moves the median, on average over {len(effects.without)} points")
        print(effects.sizes.to_string(float_format="{:.4g}".format))


def find_series(args: argparse.Namespace, model: Model, pieces: list[Piece]) -> tuple[Series, list[Series]]:
    """The target to explain, and the members of its group."""
    passed = []
    for piece in pieces:
        for members in groups_of(read_piece(piece, covariates=model.uses_covariates)):
            for series in (member for member in members if member.role == "target"):
                if series.item_id == args.series or (args.series is None and model.sees(series.values)):
                    return series, members
                passed.append(series.item_id)
    wanted = "with observed values" if args.series is None else repr(args.series)
    raise UserError(f"{args.file} has no series {wanted}: it has {some(passed)}")


def find_effects(
    args: argparse.Namespace, model: Model, series: Series, members: list[Series], future: Future | None
) -> Effects | None:
    ahead = [len(member.values) - len(series.values) for member in members if member.role == "known"]
    horizon = args.horizon or min(ahead, default=0) or DEFAULT_HORIZON
    cases = forecast_cases(members, horizon, model.uses_covariates, future, args.holidays)
    case = next(case for case in cases if case.target.item_id == series.item_id)
    if case.covariates is None or not case.covariates.names:
        return None
    roles = [one.role for one in covariate_members(members) if one is not series]
    names = [
        f"{name} ({role})" for name, role in zip_longest(case.covariates.names, roles, fillvalue="known")
    ]
    return covariate_effects(model, case, names, horizon)
