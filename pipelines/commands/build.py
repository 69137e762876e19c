"""`kairos build`: time-series files to a corpus. Options override the recipe's tables."""

import argparse
from typing import Any

from corpus.errors import UserError
from pipelines.building import build_and_report
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.recipes import read_recipe
from pipelines.tasks import add_task_arguments


def assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write DATASET=NUMBER, not {text!r}")
    return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="*", metavar="SOURCE", help="a file, folder, glob or URL: one dataset each")
    add("--out", required=True, metavar="CORPUS", help="a new folder, an earlier corpus, or an s3:// URL")
    add(
        "--exclude", nargs="+", action="extend", default=[], metavar="PATH", help="benchmark data to keep out"
    )
    add("--synthetic", type=int, metavar="N", help="add N generated series")
    add("--seed", type=int, help="of the generated series (default 0)")
    add("--recipe", metavar="FILE", help="a TOML file of datasets and settings")
    add("--licence", "--license", help="recorded for each SOURCE")
    add("--domain", help="recorded for each SOURCE, such as energy")
    per_dataset: dict[str, Any] = {"type": assignment, "action": "append", "default": []}
    add("--tier", **per_dataset, metavar="DATASET=TIER", help="pin a dataset's tier, 1 to 5")
    add("--weight", **per_dataset, metavar="DATASET=FACTOR", help="multiply a dataset's share of the draws")
    add("--thresholds", nargs=4, type=float, metavar="P", help="the lowest predictability of tiers 1 to 4")
    add("--skip-bad-files", action="store_true", help="record a file that cannot be read, and go on")
    add("--keep-sentinels", action="store_true", help="store codes such as -9999 as values, not as gaps")
    add("--drop", nargs="+", action="extend", default=[], metavar="NAME",
        help="allow an earlier corpus to lose or replace this dataset or leak check")  # fmt: skip
    add_task_arguments(parser)
    add_read_arguments(parser)


def override(recipe: dict[str, Any], table: str, **values: Any) -> None:
    """Set the values that were given in one of the recipe's tables."""
    if not isinstance(recipe.setdefault(table, {}), dict):
        raise UserError(f"the recipe's `{table}` must be a table: write [{table}]")
    recipe[table] |= {key: value for key, value in values.items() if value is not None}


def run(args: argparse.Namespace) -> None:
    recipe = read_recipe(args.recipe)
    own = {"options": read_options(args), "licence": args.licence, "domain": args.domain}
    if any(own.values()) and not args.sources:
        raise UserError("reading options, --licence and --domain apply to a SOURCE, and none is given")
    for key, added in (("datasets", [{"source": s} | own for s in args.sources]), ("exclude", args.exclude)):
        if not isinstance(recipe.setdefault(key, []), list):
            raise UserError(f"the recipe's `{key}` must be a list: write [[{key}]] above each entry")
        recipe[key] += added
    override(recipe, "synthetic", series=args.synthetic, seed=args.seed)
    override(recipe, "tiers", thresholds=args.thresholds)
    override(recipe["tiers"], "pinned")
    override(recipe, "weights")
    recipe["tiers"]["pinned"] |= dict(args.tier)
    recipe["weights"] |= dict(args.weight)
    recipe |= {name: True for name in ("skip_bad_files", "keep_sentinels") if getattr(args, name)}
    build_and_report(args.out, recipe, args.drop, args.workers, args.no_ray)
