"""`kairos synth`: generated series, as a corpus or as Parquet for other tools."""

import argparse
from typing import Any

from corpus.errors import UserError
from pipelines import synthetic
from pipelines.building import build_and_report
from pipelines.commands.build import override
from pipelines.commands.options import positive
from pipelines.outputs import check_output, create
from pipelines.recipes import read_recipe
from pipelines.tasks import add_task_arguments, announce, task_runner
from synth import FAMILIES, SynthSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--series", type=positive, metavar="N", help="how many series in all")
    add("--out", metavar="DIR", help="a new folder, an earlier output, or an s3:// URL")
    add("--family", nargs="+", action="extend", metavar="F",
        help=f"equal shares of these (default: a mix of all): {', '.join(FAMILIES)}")  # fmt: skip
    add("--length", type=positive, metavar="L", help="points in a series (default 6144)")
    add("--seed", type=int, metavar="S", help="default 0")
    add("--format", choices=("zarr", "parquet"), default="zarr", help="a corpus, or GluonTS-layout Parquet")
    add("--recipe", metavar="FILE", help="a TOML file whose [synthetic] table sets shares and ranges")
    add("--preview", metavar="FILE.png", help="draw a few series of each family; needs no --out")
    add("--overwrite", action="store_true", help="replace the preview picture")
    add("--drop", choices=[synthetic.DATASET], help="allow an earlier corpus's series to be replaced")
    add_task_arguments(parser)


def run(args: argparse.Namespace) -> None:
    recipe = read_recipe(args.recipe)
    override(
        recipe, "synthetic", series=args.series, families=args.family, length=args.length, seed=args.seed
    )
    settings = SynthSettings.model_validate(recipe["synthetic"])
    if not (args.out and settings.series) and (args.out or not args.preview):
        raise UserError("give --series N and --out DIR, or --preview FILE.png")
    if args.preview:
        from synth.gallery import draw_gallery

        check_output(args.preview, (".png",), args.overwrite)
        with create(args.preview, args.overwrite) as file:
            draw_gallery(file, settings)
        print(f"preview  {args.preview}")
    if args.out and args.format == "zarr":
        tables: dict[str, Any] = {name: recipe[name] for name in ("synthetic", "mixture") if name in recipe}
        build_and_report(args.out, tables, [args.drop] if args.drop else [], args.workers, args.no_ray)
    elif args.out:
        _export(args.out, settings, args.workers, args.no_ray)


def _export(out: str, settings: SynthSettings, workers: int | None, no_ray: bool) -> None:
    blocks = synthetic.blocks(settings)
    synthetic.check_export(out, settings)
    announce(sum(block.points for block in blocks))
    with task_runner(out, workers, no_ray) as (out, map_tasks):
        reused = synthetic.export(out, settings, map_tasks)
    points = sum(count * settings.length_of(family) for family, count in settings.counts().items())
    print(f"{out}: {settings.series:,} series, {points:,} points, {len(blocks):,} files ({reused:,} reused)")
