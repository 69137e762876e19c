"""`kairos export`: a corpus's kept series as Parquet or Arrow files for other tools."""

import argparse

from corpus import Corpus
from corpus.export import check_export, plan_export, run_export
from pipelines import cluster
from pipelines.building import report_leak_check
from pipelines.tasks import BYTES_A_POINT, add_task_arguments, announce, task_runner
from pipelines.terminal import progress, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS")
    add("--out", required=True, metavar="DIR", help="a new folder, an unfinished export, or an s3:// URL")
    add("--where", metavar="CONDITION", help='only the kept series that this SQL selects, as "tier <= 2"')
    add("--format", choices=("parquet", "arrow"), default="parquet", help="default parquet")
    add("--float32", action="store_true", help="round to float32, even if some series are stored as float64")
    add_task_arguments(parser)


def run(args: argparse.Namespace) -> None:
    corpus = Corpus.open(args.corpus)
    with progress("planning", None):
        export = plan_export(corpus, args.where, args.format, args.float32)
        check_export(args.out, export)
    if export.dtype == "float64":
        say("values  float64, because some series need it (see --float32)")
    announce(export.points, export.dtype.itemsize if args.format == "arrow" else BYTES_A_POINT)
    with task_runner(args.out, args.workers, args.no_ray) as (out, map_tasks):
        if not args.no_ray:
            cluster.check_shared(corpus.path)
        reused = run_export(out, export, map_tasks)
    say(f"series  {export.selection.series:,} ({export.points:,} points)")
    say(f"files   {len(export.parts) - reused:,} written, {reused:,} reused")
    report_leak_check(corpus.manifest)
    print(f"export  {out}")
