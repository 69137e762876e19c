"""`kairos synth`: generated series, as a corpus or as Parquet for other tools."""

import argparse
from typing import Any

from corpus.errors import UserError
from pipelines import synthetic
from pipelines.building import build_and_report
from pipelines.commands.build import override
from pipelines.options import positive
from pipelines.outputs import check_output, create
from pipelines.recipes import read_recipe
from pipelines.tasks import add_task_arguments, announce, task_runner
from synth import FAMILIES, SynthSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--series", type=positive, metavar="N", help="how many series in all")
    add("--groups", type=int, metavar="N",
        help="targets with covariates (default: one for 40 series of the default mix)")  # fmt: skip
    add("--out", metavar="DIR", help="a new folder, an earlier output, or an s3:// URL")
    add("--family", nargs="+", action="extend", metavar="F",
        help=f"equal shares of these (default: a mix of all): {', '.join(FAMILIES)}")  # fmt: skip
    add("--length", type=positive, metavar="L", help="points in a series (default 24,576)")
    add("--seed", type=int, metavar="S", help="default 0")
    add("--format", choices=("zarr", "parquet"), default="zarr", help="a corpus, or GluonTS-layout Parquet")
    add("--recipe", metavar="FILE", help="a TOML file whose [synthetic] table sets shares and ranges")
    add("--preview", metavar="FILE.png", help="draw a few series of each family; needs no --out")
    add("--preview-groups", metavar="FILE.png", help="draw the first groups; needs no --out")
    add("--overwrite", action="store_true", help="replace the preview pictures")
    add("--drop", choices=[synthetic.DATASET], help="allow an earlier corpus's series to be replaced")
    add_task_arguments(parser)


def run(args: argparse.Namespace) -> None:
    recipe = read_recipe(args.recipe)
    override(recipe, "synthetic", series=args.series, groups=args.groups, families=args.family)
    override(recipe, "synthetic", length=args.length, seed=args.seed)
    settings = SynthSettings.model_validate(recipe["synthetic"])
    previews = args.preview or args.preview_groups
    if not (settings.series or settings.group_count if args.out else previews):
        raise UserError("give --series N or --groups N, and --out DIR; or --preview FILE.png")
    if previews:
        _preview(args, settings)
    if args.out and args.format == "zarr":
        tables: dict[str, Any] = {name: recipe[name] for name in ("synthetic", "mixture") if name in recipe}
        build_and_report(args.out, tables, [args.drop] if args.drop else [], args.workers, args.no_ray)
    elif args.out:
        _export(args.out, settings, args.workers, args.no_ray)


def _preview(args: argparse.Namespace, settings: SynthSettings) -> None:
    from synth.gallery import draw_gallery, draw_group_gallery

    for path, draw in ((args.preview, draw_gallery), (args.preview_groups, draw_group_gallery)):
        if path:
            check_output(path, (".png",), args.overwrite)
            with create(path, args.overwrite) as file:
                draw(file, settings)
            print(f"preview  {path}")


def _export(out: str, settings: SynthSettings, workers: int | None, no_ray: bool) -> None:
    blocks = synthetic.blocks(settings)
    synthetic.check_export(out, settings)
    announce(sum(block.points for block in blocks))
    with task_runner(out, workers, no_ray) as (out, map_tasks):
        reused = synthetic.export(out, settings, map_tasks)
    points = sum(count * settings.length_of(family) for family, count in settings.counts().items())
    groups = f" and {settings.group_count:,} groups" if settings.group_count else ""
    written = f"{settings.series:,} series, {points:,} points{groups}"
    print(f"{out}: {written}, {len(blocks):,} files ({reused:,} reused)")
