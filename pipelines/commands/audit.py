"""`kairos audit`: the summary, queries, a comparison and the report."""

import argparse
import sys
from contextlib import closing

from corpus import Corpus
from corpus.audit import (
    FINDING_KINDS,
    QUERIES,
    Audit,
    comparison,
    findings,
    formats,
    report_html,
    summary,
    views,
)
from corpus.audit.text import printable
from corpus.errors import UserError
from corpus.sampling.default_run import BATCH_SIZE, STEPS
from pipelines import outputs
from pipelines.options import positive
from pipelines.recipes import read_recipe
from pipelines.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a folder or s3:// URL")
    ask = parser.add_mutually_exclusive_group()
    ask.add_argument("--query", choices=QUERIES, metavar="NAME", help=f"one of {', '.join(QUERIES)}")
    ask.add_argument(
        "--sql",
        help="a query over series, datasets, tiers, mixture, groups, rejections, duplicates and leaks",
    )
    ask.add_argument("--views", action="store_true", help="print SQL that creates the views in any DuckDB")
    parser.add_argument(
        "--format", choices=("table", "csv", "json"), default="table", help="of a query's rows"
    )
    parser.add_argument("--compare", metavar="OLD", help="show what changed since this other corpus")
    parser.add_argument("--html", metavar="FILE", help="also write the report, as one offline page")
    parser.add_argument("--overwrite", action="store_true", help="replace the report if it exists")
    parser.add_argument("--recipe", metavar="FILE", help="show the mix of a run with this training recipe")
    parser.add_argument("--where", metavar="CONDITION", help="show the mix of a run on these series")
    run = "of the run whose repeats are counted (default: the recipe's, or {})"
    parser.add_argument("--steps", type=positive, metavar="N", help=run.format(STEPS))
    parser.add_argument("--batch-size", type=positive, metavar="B", help=run.format(BATCH_SIZE))
    parser.add_argument("--strict", action="store_true", help="exit with status 3 if there are findings")
    parser.add_argument(
        "--allow",
        nargs="+",
        action="extend",
        default=[],
        choices=FINDING_KINDS,
        metavar="KIND",
        help=f"findings that --strict lets pass: {', '.join(FINDING_KINDS)}",
    )


def run(args: argparse.Namespace) -> int:
    query = QUERIES[args.query] if args.query else args.sql
    if args.format != "table" and query is None:
        raise UserError(f"--format {args.format} needs --query or --sql, such as --query datasets")
    if args.query == "changes" and not args.compare:
        raise UserError("--query changes needs --compare OLD")
    if args.views and args.compare:
        raise UserError("--views describes one corpus: leave out --compare")
    corpus, old = Corpus.open(args.corpus), Corpus.open(args.compare) if args.compare else None
    if args.html:
        outputs.check_output(
            args.html, (".html", ".htm"), args.overwrite, [args.corpus, args.compare, args.recipe]
        )

    audit = _audit(args, corpus, old)
    if args.views:
        print(
            views.script(corpus.path, corpus.manifest, audit.steps, audit.batch_size, mix=audit.mix), end=""
        )
    elif query is not None:
        _print_rows(audit, query, args.format)
    else:
        print(comparison(audit) if old else summary(audit), flush=True)
    if args.html:
        write_html(audit, args.html, args.overwrite)
        say(f"report  {args.html}")
    if args.strict and (failing := [f.kind for f in findings(audit) if f.kind not in args.allow]):
        say(f"error: the audit has findings: {', '.join(failing)} (--allow KIND lets one pass)")
        return 3
    return 0


def _audit(args: argparse.Namespace, corpus: Corpus, old: Corpus | None) -> Audit:
    if args.recipe is None and args.where is None:
        return Audit(corpus, args.steps or STEPS, args.batch_size or BATCH_SIZE, old)
    from pipelines.training.recipe import resolve_recipe  # here, because it loads torch and numba

    where = {"mixture": {} if args.where is None else {"where": args.where}}
    recipe = resolve_recipe(
        read_recipe(args.recipe), where, corpus_mixture=corpus.manifest.mixture, init=None
    )
    steps, batch_size = args.steps or recipe.train.steps, args.batch_size or recipe.train.batch_size
    return Audit(corpus, steps, batch_size, old, recipe.drawn_mixture(), recipe.stream.held_out)


def write_html(audit: Audit, path: str, overwrite: bool = False) -> None:
    page = report_html(audit).encode()
    with outputs.create(path, overwrite) as file:
        file.write(page)


def _print_rows(audit: Audit, query: str, style: str) -> None:
    with closing(audit.batches(query)) as batches:
        names, rows = formats.unpacked(batches)
        if style == "csv":
            shown = printable if sys.stdout.isatty() else str
            formats.write_csv(names, rows, sys.stdout, lambda cell: shown(outputs.as_text(cell)))
        else:
            (formats.write_json if style == "json" else formats.write_table)(names, rows, sys.stdout)
