"""`kairos explain`: draw a series with the patch size chosen for each segment, and its spectral entropy."""

import argparse
from collections import Counter

from corpus.entropy import spectral_entropy
from corpus.errors import UserError
from corpus.packed import Packed
from corpus.readers import read_series
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.commands.terminal import say
from pipelines.forecasting.models import BASELINE, ForecastSettings, Model
from pipelines.forecasting.pictures import draw_patch_sizes
from pipelines.outputs import check_output, create, some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model folder or a Hub id")
    parser.add_argument("file", metavar="FILE", help="a file, folder, glob or URL of series")
    parser.add_argument("--out", metavar="FILE.png", required=True, help="the picture")
    parser.add_argument("--series", metavar="ID", help="the series to draw (default: the first)")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing picture")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.out, (".png",), args.overwrite, source=args.file)
    model = Model(args.model, ForecastSettings())
    if model.forecaster is None:
        raise UserError(f"{BASELINE} has no patches to explain: give a trained model")
    passed = []
    for series in read_series(args.file, **read_options(args)):
        if series.item_id == args.series or (args.series is None and model.sees(series.values)):
            break
        passed.append(series.item_id)
    else:
        wanted = "with observed values" if args.series is None else repr(args.series)
        raise UserError(f"{args.file} has no series {wanted}: it has {some(passed)}")
    if not model.sees(series.values):
        raise UserError(f"{series.item_id!r} has no observed value in the model's context")
    segments = model.forecaster.patch_sizes(series.values)
    entropies = spectral_entropy(Packed.of([series.values[start:stop] for start, stop, _ in segments]))
    with create(args.out, args.overwrite) as file:
        draw_patch_sizes(file, series, segments, entropies, model.forecaster.model.config.patch_sizes)
    counts = sorted(Counter(size for *_, size in segments).items())
    chosen = ", ".join(f"{count} with patches of {size}" for size, count in counts)
    say(f"wrote {args.out}: segments of {series.item_id!r}, {chosen}")
